package sink

import (
	"context"
	"sync/atomic"

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
	"github.com/mqttwarden/mqttwarden/rules"
)

// A sink has two lanes, so that activity is counted apart, and costs a finding neither room nor time. Findings
// have the queue and the spool as if they were alone, and are sent first. Activity has the room that they
// leave, and gives it back when they need it.

// lane is the events of one sort on their way to a sink.
type lane struct {
	sort    *eventSort
	backlog backlog
	losses  losses

	delivered atomic.Uint64
	// doneInFlight counts the events that are delivered or refused, but whose batch is still in the backlog.
	doneInFlight atomic.Int64
}

// eventSort is how a lane's losses are told.
type eventSort struct {
	plural, noun string
	// lossRule and lossSeverity are those of the notice to the receiver.
	lossRule     string
	lossSeverity rules.Severity
}

var (
	findingSort  = &eventSort{"findings", "event", "findings-dropped", rules.High}
	activitySort = &eventSort{"activity events", "activity event", "activity-dropped", rules.Low}
)

// LaneStats counts the activity events of a sink, as Stats does its findings.
type LaneStats struct{ Queued, QueuedBytes, Delivered, Dropped uint64 }

func (l *lane) stats() LaneStats {
	inMemory, onDisk, bytes := l.backlog.usage()
	return LaneStats{
		Queued: uint64(max(inMemory+onDisk-l.doneInFlight.Load(), 0)), QueuedBytes: uint64(bytes),
		Delivered: l.delivered.Load(), Dropped: uint64(l.losses.total()),
	}
}

func (l *lane) idle() bool { return l.backlog.empty() && l.losses.pending() == 0 }

// lanes lists the more urgent first.
func (s *sink) lanes() [2]*lane { return [2]*lane{&s.findings, &s.activity} }

func (s *sink) laneOf(r record) *lane {
	if r.activity {
		return &s.activity
	}
	return &s.findings
}

const pushedOut = "findings needed their room"

// OfferActivity queues a live activity for the sinks that want it, and never blocks. It is not folded, and no
// filter of findings applies.
func (s *Set) OfferActivity(a *rules.Activity) { s.addActivity(a, (*sink).offer) }

// SendActivity is OfferActivity for a capture, and waits as Send does.
func (s *Set) SendActivity(ctx context.Context, a *rules.Activity) {
	s.addActivity(a, waitForRoom(ctx))
}

func (s *Set) addActivity(a *rules.Activity, enqueue enqueueFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var r record
	for _, to := range *s.sinks.Load() {
		if !s.closed && to.endpoint.Load().events.Has(a.Event) {
			if r.line == nil {
				r = s.render(format.NewActivity(a))
			}
			enqueue(to, r)
		}
	}
}

// DropActivity counts events that were lost on their way here, for the sinks that wanted them.
func (s *Set) DropActivity(event rules.Event, count int, cause string) {
	for _, to := range *s.sinks.Load() {
		if to.endpoint.Load().events.Has(event) {
			to.countDropped(&to.activity, count, cause)
		}
	}
}

// Events returns the activity that any sink wants.
func (s *Set) Events() (wanted format.EventSet) {
	for _, to := range *s.sinks.Load() {
		wanted |= to.endpoint.Load().events
	}
	return wanted
}
