package rules

import "github.com/mqttwarden/mqttwarden/rules/internal/packet"

// FindingWatcher is a Watcher that is also told of its connection's findings, ahead of Options.Report.
// They may follow the Close.
type FindingWatcher interface {
	Watcher
	// Finding must neither change nor keep f. beforePacket says that it was made while a packet was judged,
	// which a PacketWatcher is shown next.
	Finding(f *Finding, beforePacket bool)
}

// deliver hands a finding to the watchers, and then to Options.Report.
func (c *Conn) deliver(f Finding) {
	if o := c.observed(); o != nil {
		if !o.started {
			c.startWatching(o)
		}
		streams := &c.mqtt.Streams
		tellFinding(o.watcher, new(f), streams[packet.Client].Packets+streams[packet.Broker].Packets > o.lastPacket)
	}
	c.engine.report(f)
}

func tellFinding(w Watcher, f *Finding, beforePacket bool) {
	switch w := w.(type) {
	case FindingWatcher:
		w.Finding(f, beforePacket)
	case watchers:
		for _, one := range w {
			tellFinding(one, f, beforePacket)
		}
	}
}
