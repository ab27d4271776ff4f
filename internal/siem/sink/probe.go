package sink

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
	"github.com/mqttwarden/mqttwarden/rules"
)

// Result says what became of the test event for one sink.
type Result struct {
	Sink    string
	Format  format.Format
	EventID string
	// Err is nil if the event went out.
	Err error
	// Confirmed says that the receiver acknowledged it, which syslog never does.
	Confirmed bool
	Took      time.Duration
}

// Check reports what Open would refuse in the sinks. It creates no file and dials nothing.
func Check(options Options) error {
	targets, err := resolveAll(options.Sinks, options.withDefaults())
	for _, t := range targets {
		if t.scheme.protocol != fileProtocol {
			_, err = t.scheme.open(t)
		} else if _, err = os.Stat(filepath.Dir(t.address.Path) + "/."); err != nil {
			err = fmt.Errorf("its folder is missing: %w", err)
		}
		if err != nil {
			return t.wrap(err)
		}
	}
	return cmp.Or(err, options.Fold.Validate())
}

// Probe sends a marked test event to each sink, once, whatever its filter. It leaves the spool
// alone, so it can run beside a proxy. Its own error is a mistake in the settings.
func Probe(ctx context.Context, options Options) ([]Result, error) {
	filled := options.withDefaults()
	targets, err := resolveAll(options.Sinks, filled)
	if err != nil {
		return nil, err
	}
	results := make([]Result, len(targets))
	var probing sync.WaitGroup
	for i, t := range targets {
		probing.Go(func() {
			event := notice(format.Test, "test-sink", filled.Sensor, rules.Low)
			event.Message = "This is a test event from mqttwarden test-sink. No device is at fault."
			err := t.probe(ctx, event)
			results[i] = Result{
				Sink: t.displayName, Format: t.Format, EventID: event.ID, Err: err,
				Confirmed: err == nil && t.scheme.protocol != syslogProtocol, Took: time.Since(event.Time),
			}
		})
	}
	probing.Wait()
	return results, nil
}

func (t *target) probe(ctx context.Context, event *format.Event) error {
	transport, err := t.scheme.open(t)
	if err != nil {
		return err
	}
	defer transport.close()
	for e := (&endpoint{t, transport}); ; {
		// A file that had to be rotated first asks for the event again.
		a := e.try(ctx, []*format.Event{event})
		if a.receipt != nil {
			return e.awaitAck(ctx, a.receipt)
		}
		if err := cmp.Or(a.err, a.refusal); err != nil || len(a.retry) == 0 {
			return err
		}
	}
}

func (e *endpoint) awaitAck(ctx context.Context, r *receipt) error {
	for due, pause := time.Now().Add(e.AckTimeout), 50*time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
		if stored, err := e.fetchAcks(ctx, r.channel, []uint64{r.id}); err != nil || stored[r.id] {
			return err
		}
		if time.Now().After(due) {
			return fmt.Errorf("the receiver accepted the event and did not acknowledge it within %s; if it is slow, raise ack_timeout", e.AckTimeout)
		}
	}
}
