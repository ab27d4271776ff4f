package state

import (
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// Report hands a violation by the sender of ev to the policy. The caller checks Killed before it lets
// the packet change anything.
func (c *Conn) Report(ev *packet.Event, v catalog.Violation) { c.host.Report(*ev, v) }

// Once is a set of standing faults that get one finding each. It says what has been reported, and is
// never evidence of what has happened: that is what Facts are for.
type Once uint16

// The faults.
const (
	OnceConnackLate Once = 1 << iota
	OnceServedAfterRefusal
	OnceCloseMissing
	OnceOverrun
	OnceNotDropped
	OnceStaleState
	OncePartialConnect
	OnceSentDuringAuth
	OnceUnsubscribed
	OnceDeliveryQoS
	OnceSubscriptionID
	OnceRetained
	// onceAfterDisconnect is shifted left by the sending side.
	onceAfterDisconnect
	_ // the broker's bit

	// An allowed second CONNECT starts these anew: some when it is sent, and some when it is accepted.
	oncePerConnect = OnceSentDuringAuth | OnceUnsubscribed | OnceDeliveryQoS | OnceSubscriptionID | OnceRetained
	oncePerConnack = OnceConnackLate | OnceServedAfterRefusal | OnceCloseMissing | OnceOverrun | OnceNotDropped | OnceStaleState | OncePartialConnect
)

// OnceAfterDisconnect is the fault of a side that goes on sending after its DISCONNECT.
func OnceAfterDisconnect(from packet.Side) Once { return onceAfterDisconnect << from }

// Reported reports whether any of the faults has had its finding.
func (c *Conn) Reported(f Once) bool { return c.reported&f != 0 }

// MarkReported notes that the fault needs no further finding.
func (c *Conn) MarkReported(f Once) { c.reported |= f }

// FirstReport is MarkReported, and reports whether the fault was new.
func (c *Conn) FirstReport(f Once) bool {
	first := !c.Reported(f)
	c.MarkReported(f)
	return first
}

// ForgetReported lets the faults have another finding.
func (c *Conn) ForgetReported(f Once) { c.reported &^= f }
