package rules

import (
	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/join"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/session"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// host is a Conn as the packages below it see it. It is a type of its own, so that its methods stay out of the API.
type host Conn

var (
	_ state.Host = (*host)(nil)
	_ join.Host  = (*host)(nil)
)

func (h *host) Report(ev packet.Event, v catalog.Violation) { (*Conn)(h).report(&ev, &v) }

func (h *host) Delivered(to packet.Side) (bytes uint64, known bool) {
	if h.link == nil {
		return 0, false
	}
	bytes, known = h.link.Delivered(Side(to))
	if r := (*Conn)(h).repairer(); r != nil && known && to == packet.Broker {
		return r.DeliveredToBroker(bytes)
	}
	return bytes, known
}

func (h *host) Sessions() *session.Table { return &h.engine.sessions }

func (h *host) Store() join.Store { return (*Conn)(h).store() }

func (h *host) Waker() join.Waker { return h.link }

func (h *host) RetireTrail() *session.Trail { return (*Conn)(h).retireTrail() }

func (h *host) InheritTrail(past *session.Trail) { (*Conn)(h).inheritTrail(past) }

func (h *host) Subject() string { return (*Conn)(h).subject() }

func (h *host) Leaving() {
	if r := (*Conn)(h).repairer(); r != nil {
		r.Leave()
	}
}

func (h *host) UpdateAccount() { (*Conn)(h).updateAccount() }

// Shrink implements budget.User.
func (h *host) Shrink(*budget.Budget) { (*Conn)(h).shrink() }

func (h *host) FinishClose() {
	c := (*Conn)(h)
	c.lock()
	defer c.unlock()
	c.finishClose()
}
