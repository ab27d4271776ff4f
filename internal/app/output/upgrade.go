package output

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/siem/sink"
	"github.com/mqttwarden/mqttwarden/internal/siem/spool"
	"github.com/mqttwarden/mqttwarden/rules"
)

// This file has an Output's part in an upgrade. One process has the spool, so the others send it all they find.

// upgradeBytes replaces dispatchBytes while no sink's queue takes the findings. It adds what one holds by default.
// It stays for catchUpTime after the spool has come.
const upgradeBytes, catchUpTime = dispatchBytes + 64<<20, time.Minute

// Successor takes a finding or an activity in place of the destinations, and may block. What it reports as
// not taken goes to them after all.
type Successor func(*rules.Finding, *rules.Activity) (taken bool)

// Divert sends all findings and activity to the process that has taken over. It is not for a lossless Output.
func (o *Output) Divert(to Successor) {
	o.dispatcher.setBound(upgradeBytes)
	o.successor.Store(&to)
}

// route is where the dispatcher delivers. While it waits, the dispatcher's bound holds.
func (o *Output) route(it item) {
	if to := o.successor.Load(); to != nil && (*to)(it.finding, it.activity) {
		return
	}
	<-o.spoolTaken
	o.offer(it)
}

// Inherited takes an activity of the process before an upgrade. Its findings go to Report.
func (o *Output) Inherited(a rules.Activity) { (*observer)(o).Activity(a) }

// Undelivered reports whether findings wait for the successor or for a sink.
func (o *Output) Undelivered() bool {
	return o.dispatcher.hasFindings() || slices.ContainsFunc(o.sinks.current().Stats(), func(s sink.Stats) bool { return s.Queued > 0 })
}

// DefaultSpool returns the folder of the default spool, or "" if that is not in use.
func (o *Output) DefaultSpool() string {
	o.sinks.changing.Lock()
	defer o.sinks.changing.Unlock()
	return o.sinks.defaultSpool
}

// movedSpool returns where the inherited spool belongs if the first listener has changed, or else "".
func (s *sinks) movedSpool() string {
	// Opening the spool tells of an error.
	if dirs, _ := s.options.Config.DefaultSpools(); len(dirs) == 1 && config.ShouldMove(s.options.InheritedSpool, dirs[0]) {
		return dirs[0]
	}
	return ""
}

// AwaitsSpool reports whether TakeSpool has one to take.
func (o *Output) AwaitsSpool() bool {
	o.sinks.changing.Lock()
	defer o.sinks.changing.Unlock()
	return o.sinks.spoolElsewhere
}

// LeaveSpool unlocks the spool, with all that is undelivered in it. The sinks of cfg go on without one, in case
// the successor ends first. wanted says that the successor AwaitsSpool.
func (o *Output) LeaveSpool(cfg *config.Config, wanted bool) error {
	s := o.sinks
	s.changing.Lock()
	defer s.changing.Unlock()
	if s.spoolElsewhere = true; !s.spooled {
		return nil
	}
	s.spooled = false
	next, err := s.openUnspooled(cfg)
	if err != nil {
		next, _ = sink.Open(sink.Options{}) // with no sink and no spool nothing can fail
	}
	// The new process's findings wait meanwhile, so this is just enough for a batch that is under way.
	const patience = 500 * time.Millisecond
	s.current().Unhurried()
	return errors.Join(err, s.replace(next, patience, func(err error) {
		if wanted {
			o.options.Log.Warn().Err(err).Msg("the new process sends what is left in the spool")
			return
		}
		o.options.Log.Error().Err(err).Str("folder", cmp.Or(s.defaultSpool, o.options.Config.Spool.Dir)).
			Msg("the new process does not use this spool, so what is left in it waits for a proxy that does")
	}))
}

// TakeSpool opens the spool that the process before an upgrade has left. On an error the sinks go on without it.
func (o *Output) TakeSpool(cfg *config.Config) error {
	defer o.endWait()
	s := o.sinks
	s.changing.Lock()
	defer s.changing.Unlock()
	if !s.spoolElsewhere {
		return nil
	}
	s.spoolElsewhere = false
	time.AfterFunc(catchUpTime, func() {
		if o.successor.Load() == nil {
			o.dispatcher.setBound(dispatchBytes)
		}
	})
	if to := s.movedSpool(); to != "" {
		if err := spool.Move(s.options.InheritedSpool, to); err != nil {
			o.options.Log.Error().Err(err).Msg("cannot move the spool to the folder of the new first listener, so its findings stay behind")
		}
	}
	next, err := s.open(cfg)
	if err != nil {
		s.spoolDue = false // or each reload would fail, an emergency stop too
		return err
	}
	return s.replace(next, handOverTime, s.logError("some findings from during the upgrade were not delivered"))
}
