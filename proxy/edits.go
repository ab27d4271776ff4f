package proxy

import "github.com/mqttwarden/mqttwarden/rules"

// expectOutput follows each call after which a repair may have bytes for either side.
func (r *relay) expectOutput() {
	r.directions[rules.Client].edited, r.directions[rules.Broker].edited = true, true
}

// writeOutput writes what a repair has for a side. While earlier bytes are under way or held, it stays
// in the engine, which bounds it.
func (r *relay) writeOutput(to rules.Side) {
	from := to.Peer()
	d := &r.directions[from]
	if r.done || d.busy || to == rules.Broker && r.held != nil {
		return
	}
	d.edited = false
	if output := r.inspector.Output(to); len(output) > 0 && !d.closed() {
		r.beginWrite(from, output)
		r.transport.enqueue(to, output, false)
	}
}

// wantsLastAcks reports whether to inspect what the broker sends to a device that is gone. A repair learns
// from it which messages are complete. Without repairs those messages stay unacknowledged, as the device
// has them.
func (r *relay) wantsLastAcks(from rules.Side) bool {
	return from == rules.Broker && !r.killed && r.directions[from].broken() && r.inspector.Repairs()
}
