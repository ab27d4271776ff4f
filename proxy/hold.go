package proxy

import "github.com/mqttwarden/mqttwarden/rules"

// heldBytes is what the client sent that has been inspected and not yet written. Reading goes on
// meanwhile, since a later packet may decide the verdict. The engine bounds its size and its time.
type heldBytes struct {
	data []byte
	// cleared counts the leading bytes that may pass.
	cleared int
}

// hold keeps a read of which the engine has cleared only the start, or that must not overtake held bytes.
func (r *relay) hold(data []byte, cleared int) {
	if r.held == nil {
		r.held = new(heldBytes)
	}
	if cleared > 0 {
		r.held.cleared = len(r.held.data) + cleared
	}
	r.held.data = append(r.held.data, data...)
}

// updateHeld asks the engine how much may pass by now.
func (r *relay) updateHeld() {
	if h := r.held; h.cleared < len(h.data) {
		h.cleared = max(h.cleared, len(h.data)-r.inspector.Held())
	}
}

// dropKilledPacket drops the packet that caused a kill, and all held bytes behind it.
func (r *relay) dropKilledPacket() {
	r.updateHeld()
	if r.held.data = r.held.data[:r.held.cleared]; len(r.held.data) == 0 {
		r.held = nil
	}
}

// releaseHeld writes what may pass. As with any write, the client is not read until it is done.
func (r *relay) releaseHeld() {
	if r.directions[rules.Client].busy {
		return
	}
	r.updateHeld()
	h := r.held
	released := h.data[:h.cleared]
	if len(released) == 0 {
		return
	}
	if h.data, h.cleared = h.data[h.cleared:], 0; len(h.data) == 0 {
		r.held = nil
	}
	r.beginWrite(rules.Client, released)
	r.transport.enqueue(rules.Broker, released, false)
}

// awaitsVerdict reports whether the engine, and not a peer, is what the client's bytes wait for.
func (r *relay) awaitsVerdict() bool { return r.held != nil && !r.directions[rules.Client].busy }
