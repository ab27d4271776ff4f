package output

import (
	"unsafe"

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
	"github.com/mqttwarden/mqttwarden/rules"
)

// observer is an Output as the engine's Observer. It is a type of its own, so that its methods stay out of the API.
type observer Output

var _ rules.OptionalObserver = (*observer)(nil)

func (ob *observer) Observing() bool { return (*Output)(ob).wanted() != 0 }

func (ob *observer) Watch(rules.Identity) rules.Watcher { return ob }

func (ob *observer) Activity(a rules.Activity) {
	o := (*Output)(ob)
	switch {
	case o.successor.Load() != nil: // it has sinks of its own, and the devices to keep up to date
	case o.wanted().Has(a.Event):
		a.WholeClientID = "" // no format has it, and it may be large
	default:
		return
	}
	if o.dispatcher != nil {
		o.dispatcher.offerActivity(&a)
		return
	}
	o.printer.printActivity(&a)
	o.sinks.current().SendActivity(o.options.Interrupted, &a)
}

func (o *Output) wanted() format.EventSet { return format.EventSet(o.events.Load()) }

func (o *Output) updateEvents() {
	o.events.Store(uint32(o.printer.events | o.sinks.current().Events()))
}

// dropActivity counts what the dispatcher had no room for, at each destination that wanted it.
func (o *Output) dropActivity(event rules.Event, count int) {
	if o.printer.events.Has(event) {
		o.printer.queue.dropActivity(count)
	}
	o.sinks.current().DropActivity(event, count, "they came faster than they could be written")
}

// sizeOfActivity estimates the memory that an activity holds.
func sizeOfActivity(a *rules.Activity) int {
	// This is for its IDs, and the part that its kind of event has.
	const fixedBytes = 256
	size := int(unsafe.Sizeof(*a)) + fixedBytes + len(a.ClientID) + len(a.WholeClientID) + len(a.Username) + len(a.Subject)
	if a.Request != nil {
		for _, f := range a.Request.Filters {
			size += int(unsafe.Sizeof(f)) + len(f.Filter)
		}
	}
	return size
}
