package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/siem/fold"
	"github.com/mqttwarden/mqttwarden/internal/siem/format"
	"github.com/mqttwarden/mqttwarden/internal/siem/spool"
	"github.com/mqttwarden/mqttwarden/internal/text/scalar"
)

// removalTimeout is how long a sink that a reload removes may go on delivering.
const removalTimeout = time.Second

// Reload replaces the sinks, and reads their secrets and certificates again. On an error nothing
// changes. Undelivered findings follow their destination, or failing that the name of their sink.
func (s *Set) Reload(configs []Config, folding fold.Config) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	if s.closed {
		return errors.New("the sinks are closed")
	}
	if err := folding.Validate(); err != nil {
		return err
	}
	endpoints, err := openEndpoints(configs, s.options)
	if err != nil {
		return err
	}
	assignments, err := s.assignBacklogs(endpoints)
	if err != nil {
		return err
	}
	old := *s.sinks.Load()
	sinks := s.install(endpoints, assignments, folding)
	s.closeRemoved(slices.DeleteFunc(slices.Clone(old), func(each *sink) bool { return slices.Contains(sinks, each) }))
	s.pruneUnclaimed()
	return nil
}

func openEndpoints(configs []Config, options *Options) ([]*endpoint, error) {
	targets, err := resolveAll(configs, options)
	if err != nil {
		return nil, err
	}
	endpoints := make([]*endpoint, len(targets))
	for i, t := range targets {
		transport, err := t.scheme.open(t)
		if err != nil {
			return nil, t.wrap(err)
		}
		endpoints[i] = &endpoint{t, transport}
	}
	return endpoints, nil
}

// resolveAll checks the configs together, and makes their display names unique.
func resolveAll(configs []Config, options *Options) ([]*target, error) {
	var targets []*target
	for _, config := range configs {
		t, err := resolve(config)
		if err != nil {
			return nil, err
		}
		t.encoder, t.host = format.Encoder{Format: t.Format, Version: options.Version}, options.Sensor
		if err := t.checkUnique(targets); err != nil {
			return nil, t.wrap(err)
		}
		taken := func(other *target) bool { return other.displayName == t.displayName }
		for n, base := 2, t.displayName; slices.ContainsFunc(targets, taken); n++ {
			t.displayName = fmt.Sprintf("%s#%d", base, n)
		}
		targets = append(targets, t)
	}
	return targets, nil
}

func (t *target) checkUnique(others []*target) error {
	id := t.identity()
	for _, other := range others {
		switch otherID := other.identity(); {
		case t.Name != "" && t.Name == other.Name:
			return errors.New("another sink has this name")
		case t.scheme.protocol == fileProtocol && id.Destination == otherID.Destination:
			return errors.New("another sink writes this file")
		case id.sameSettings(otherID):
			return errors.New("it is listed twice")
		}
	}
	return nil
}

// assignment is the backlog that an endpoint takes over: a running sink's, a queue of the spool, or neither.
type assignment struct {
	sink *sink
	disk *spool.Queue
}

// assignBacklogs finds or creates each endpoint's backlog. No later step of a reload can fail.
func (s *Set) assignBacklogs(endpoints []*endpoint) ([]assignment, error) {
	var known []assignment
	var owners, wanted []identity
	for _, running := range *s.sinks.Load() {
		known, owners = append(known, assignment{running, running.findings.backlog.disk}), append(owners, running.endpoint.Load().identity())
	}
	for _, disk := range s.unclaimed {
		known, owners = append(known, assignment{disk: disk}), append(owners, parseLabel(disk.Label(), disk.Path()))
	}
	for _, e := range endpoints {
		wanted = append(wanted, e.identity())
	}
	assignments := make([]assignment, len(endpoints))
	for i, owner := range matchBacklogs(wanted, owners) {
		if owner >= 0 {
			assignments[i] = known[owner]
		} else if s.spool != nil {
			disk, err := s.spool.Create()
			if err != nil {
				return nil, err
			}
			assignments[i].disk, s.unclaimed = disk, append(s.unclaimed, disk)
		}
	}
	for i, a := range assignments {
		if a.disk != nil {
			if err := a.disk.SetLabel(wanted[i].label()); err != nil {
				return nil, err
			}
		}
	}
	return assignments, nil
}

// install starts the new sinks, and swaps all endpoints in under the lock that orders the findings.
func (s *Set) install(endpoints []*endpoint, assignments []assignment, folding fold.Config) []*sink {
	sinks := make([]*sink, len(endpoints))
	for i, a := range assignments {
		if sinks[i] = a.sink; a.sink == nil {
			sinks[i] = startSink(endpoints[i], a.disk, s.options)
			s.unclaimed = slices.DeleteFunc(s.unclaimed, func(disk *spool.Queue) bool { return disk == a.disk })
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.enqueue = (*sink).offer
	s.folder.Configure(folding)
	if !s.sameSelection(sinks, endpoints) {
		// The open counts belong to the old sinks and their filters.
		s.folder.Flush()
	}
	for i, each := range sinks {
		each.endpoint.Store(endpoints[i])
		for _, l := range each.lanes() {
			l.backlog.setLimits(endpoints[i].Queue, s.options.SpoolSize/scalar.Size(len(sinks)))
		}
		if assignments[i].sink != nil {
			each.retryNow.notify()
			each.toDeliver.notify()
		}
	}
	s.sinks.Store(&sinks)
	return sinks
}

// sameSelection reports whether the same sinks will get the same findings.
func (s *Set) sameSelection(sinks []*sink, endpoints []*endpoint) bool {
	old := *s.sinks.Load()
	for i, each := range sinks {
		if !slices.Contains(old, each) || each.endpoint.Load().identity().Selection != endpoints[i].identity().Selection {
			return false
		}
	}
	return len(sinks) == len(old)
}

func (s *Set) closeRemoved(sinks []*sink) {
	ctx, cancel := context.WithTimeout(context.Background(), removalTimeout)
	defer cancel()
	if err := closeAll(ctx, sinks); err != nil {
		s.options.Log.Error().Err(err).Msg("a sink was removed with findings undelivered")
	}
	for _, each := range sinks {
		if disk := each.findings.backlog.disk; disk != nil {
			s.unclaimed = append(s.unclaimed, disk)
		}
	}
}

// pruneUnclaimed deletes the empty queues that no sink serves, and warns of the others.
func (s *Set) pruneUnclaimed() {
	s.unclaimed = slices.DeleteFunc(s.unclaimed, func(disk *spool.Queue) bool {
		waiting := disk.Len() + disk.Activity().Len()
		if waiting == 0 && disk.Lost() == 0 {
			return disk.Remove() == nil
		}
		s.options.Log.Warn().Str("sink", parseLabel(disk.Label(), disk.Path()).Name).Int64("events", waiting).Str("folder", disk.Path()).
			Msg("the spool holds findings for a sink that is not configured; give a sink this name to deliver them, or delete the folder")
		return false
	})
}
