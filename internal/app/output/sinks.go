package output

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/siem/sink"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/rules"
)

// handOverTime is how long the file sinks that ran without a spool have to finish.
const handOverTime = time.Second

// sinks is a sink.Set that gains the default spool with its first network sink. A Set keeps the spool
// that it was opened with, so a new one then takes over.
type sinks struct {
	options *Options
	// spoolDue says that the default spool has not been tried yet. Only open and reload use it.
	spoolDue bool

	mu     sync.RWMutex
	set    *sink.Set
	closed bool
}

func openSinks(options *Options) (s *sinks, err error) {
	s = &sinks{options: options, spoolDue: options.DefaultSpool}
	if s.set, err = s.openSpooled(options.Config); s.set == nil && err == nil {
		s.set, err = sink.Open(options.Config.SinkOptions(options.Version, options.Log))
	}
	return s, err
}

// openSpooled opens the sinks of cfg on the default spool. It returns nil if they need none, or must do
// without. The folder follows the settings of the start, which no reload changes.
func (s *sinks) openSpooled(cfg *config.Config) (*sink.Set, error) {
	if !s.spoolDue || !cfg.HasNetworkSink() {
		return nil, nil
	}
	initial, log := s.options.Config, s.options.Log
	options := initial.SinkOptions(s.options.Version, log)
	options.Sinks, options.Fold = cfg.Sinks, cfg.Fold
	var set *sink.Set
	dirs, err := initial.DefaultSpools()
	for _, options.SpoolDir = range dirs {
		if set, err = sink.Open(options); err == nil {
			break
		}
		if !strings.Contains(err.Error(), options.SpoolDir) {
			return nil, err // a sink is at fault, and not the folder
		}
	}
	switch {
	case set != nil:
		log.Info().Str("folder", options.SpoolDir).Msg("undelivered findings are kept in the spool")
	case err == nil:
	case initial.Data != "":
		return nil, hint.With(fmt.Errorf("cannot use the data folder: %w", err), `give --data another folder, or "off" to store nothing`)
	default:
		log.Warn().Err(err).Msg("cannot use the default data folder, so findings that are undelivered at the exit are lost; see --data")
	}
	s.spoolDue = false
	return set, nil
}

func (s *sinks) reload(cfg *config.Config) error {
	next, err := s.openSpooled(cfg)
	if err != nil {
		return err
	}
	if next == nil {
		return s.current().Reload(cfg.Sinks, cfg.Fold)
	}
	ctx, cancel := context.WithTimeout(context.Background(), handOverTime)
	defer cancel()
	s.mu.Lock()
	old, closed := s.set, s.closed
	if !closed {
		s.set = next
	}
	s.mu.Unlock()
	if closed {
		return errors.Join(errors.New("the sinks are closed"), next.Close(ctx))
	}
	if err := old.Close(ctx); err != nil {
		s.options.Log.Error().Err(err).Msg("some findings from before the reload were not delivered")
	}
	return nil
}

func (s *sinks) current() *sink.Set {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.set
}

// offer holds the lock, so that no finding goes to a Set that has been replaced and closed.
func (s *sinks) offer(finding *rules.Finding) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	s.set.Offer(*finding)
}

func (s *sinks) close(ctx context.Context) error {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	return s.current().Close(ctx)
}
