package rules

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
		tellFinding(o.watcher, new(f), c.inPacket(o))
	}
	c.engine.report(f)
}

// inPacket reports whether a packet is being judged that the watchers have not been shown yet.
func (c *Conn) inPacket(o *observed) bool {
	return c.mqtt.Streams[Client].Packets+c.mqtt.Streams[Broker].Packets > o.lastPacket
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
