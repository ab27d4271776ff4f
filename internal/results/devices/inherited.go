package devices

import (
	"cmp"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/rules"
)

// Inherited keeps a Table up to date with the connections of the process before an upgrade. It gets that
// process's devices, and its findings and activity, of which the first may be in the devices already. It is for
// one goroutine.
type Inherited struct {
	table *Table
	// open has the connections by their ID.
	open map[string]*watcher
	// counted is the time of the last finding that came as part of a device.
	counted map[countedRule]time.Time
	// early has what came before the devices were complete.
	early    []func()
	complete bool
	// firstSeen has the devices that it has told of, until TakeDevices.
	firstSeen map[string]time.Time
}

// maxEarly bounds Inherited.early. Most of what is beyond it comes with the devices.
const maxEarly = 16 << 10

type countedRule struct {
	device, rule string
	sender       rules.Side
}

// Inherit returns an Inherited, which the caller must Close.
func (t *Table) Inherit() *Inherited {
	return &Inherited{table: t, open: map[string]*watcher{}, counted: map[countedRule]time.Time{}, firstSeen: map[string]time.Time{}}
}

// Snapshots yields every device: those that are online, and then the last seen first, as Restore wants them.
// Each lists all its open connections.
func (t *Table) Snapshots(yield func(Device) bool) {
	type row struct {
		online   bool
		lastSeen int64
		record   *record
	}
	var rows []row
	for _, r := range t.records() {
		r.mu.Lock()
		rows = append(rows, row{r.online(), r.lastSeen, r})
		r.mu.Unlock()
	}
	slices.SortFunc(rows, func(a, b row) int { return cmp.Compare(b.lastSeen, a.lastSeen) })
	for _, online := range []bool{true, false} {
		for _, row := range rows {
			if row.online == online && !yield(row.record.snapshotWithOpen()) {
				return
			}
		}
	}
}

func (r *record) snapshotWithOpen() Device {
	r.mu.Lock()
	defer r.mu.Unlock()
	d := r.snapshot()
	for e := r.open.Back(); e != nil; e = e.Prev() {
		if c, _ := e.Value.(*Connection); !slices.Contains(r.connections, c) {
			d.Connections = append(d.Connections, *c)
		}
	}
	return d
}

// Device adds a device, which stays online for as long as the other process has a connection of it.
func (in *Inherited) Device(d *Device) {
	t := in.table
	t.Restore(d)
	in.noteDevice(d.ID, d.FirstSeen)
	for sender, faults := range [][]Fault{d.Faults, d.BrokerFaults} {
		for _, f := range faults {
			if time.Since(f.LastSeen) < time.Hour { // no older one can still be on its way
				in.counted[countedRule{d.ID, f.Rule, rules.Side(sender)}] = f.LastSeen
			}
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.byID[d.ID]
	if r == nil || !d.Online {
		return
	}
	r.mu.Lock()
	for _, theirs := range d.Connections {
		if !theirs.Closed.IsZero() {
			continue
		}
		c := &theirs
		if i := slices.IndexFunc(r.connections, func(c *Connection) bool { return c.ID == theirs.ID && c.Closed.IsZero() }); i >= 0 {
			c = r.connections[i]
		}
		in.open[c.ID] = &watcher{table: t, record: r, conn: c, open: t.addOpen(r, c)}
		t.markBusy(r)
		t.noteConnection(r, c)
	}
	r.mu.Unlock()
	t.saveSoon(r)
}

// Complete says that every device has come.
func (in *Inherited) Complete() {
	in.complete = true
	for _, apply := range in.early {
		apply()
	}
	in.early = nil
}

// postponed reports whether the devices are still to come.
func (in *Inherited) postponed(apply func()) bool {
	if !in.complete && len(in.early) < maxEarly {
		in.early = append(in.early, apply)
	}
	return !in.complete
}

func (in *Inherited) noteDevice(id string, firstSeen time.Time) {
	if _, known := in.firstSeen[id]; in.firstSeen != nil && !known {
		in.firstSeen[id] = firstSeen
	}
}

// TakeDevices returns when each device so far was first seen, by its ID. What has been saved of it since is in the table.
func (in *Inherited) TakeDevices() map[string]time.Time {
	in.Complete()
	firstSeen := in.firstSeen
	in.firstSeen = nil
	return firstSeen
}

// listed returns a watcher for a connection that has come with its device, and has ended. It may return nil.
func (in *Inherited) listed(id *rules.Identity) *watcher {
	t := in.table
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.byID[newRecord(id, false, nil).id]
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range slices.Concat(r.connections, r.refusals) {
		if c.ID == id.ConnID {
			return &watcher{table: t, record: r, conn: c}
		}
	}
	return nil
}

func (in *Inherited) watch(id *rules.Identity) *watcher {
	w, _ := in.table.Watch(*id).(*watcher)
	in.open[id.ConnID] = w
	in.noteDevice(w.record.id, id.Opened)
	return w
}

// Finding counts one for its device.
func (in *Inherited) Finding(f *rules.Finding) {
	// A count of findings that came too fast names no connection.
	if f.ConnID == "" || in.postponed(func() { in.Finding(f) }) {
		return
	}
	id := rules.Identity{
		ClientID: f.ClientID, WholeClientID: f.ClientID, Username: f.Username, Subject: f.Subject, Protocol: f.Protocol,
		ClientAddr: f.ClientAddr, BrokerAddr: f.BrokerAddr, ConnID: f.ConnID, Listener: f.Listener, Opened: f.Time,
	}
	w := in.open[f.ConnID]
	if w == nil {
		w = in.listed(&id)
	}
	if w == nil {
		w = in.watch(&id)
	}
	if f.Time.After(in.counted[countedRule{w.record.id, f.Rule, f.Sender}]) {
		w.Finding(f, false)
	} else if keeper := in.table.options.Findings; keeper != nil {
		keeper.Add(f, w.record.id, w.record.accepted)
	}
}

// Activity applies one to its connection.
func (in *Inherited) Activity(a rules.Activity) {
	if in.postponed(func() { in.Activity(a) }) {
		return
	}
	a.WholeClientID = cmp.Or(a.WholeClientID, a.ClientID) // one from just before the upgrade lacks it
	w := in.open[a.ConnID]
	switch {
	case w != nil && a.Event == rules.Connect && !a.Connect.Second && w.record.accepted:
		return
	case w != nil:
	case in.listed(&a.Identity) != nil:
		return
	case a.Event == rules.Connect, a.Event == rules.Close && a.Close.Packets[rules.Broker] == 0:
		w = in.watch(&a.Identity)
	default:
		return // its device had no room for it
	}
	if a.Event == rules.Close {
		delete(in.open, a.ConnID)
		w.catchUp(&a)
	}
	w.Activity(a)
}

// catchUp counts what the other process has carried since it told of the connection.
func (w *watcher) catchUp(a *rules.Activity) {
	r, end := w.record, a.Close
	r.mu.Lock()
	defer r.mu.Unlock()
	for side, known := range []*Traffic{&w.conn.FromClient, &w.conn.FromBroker} {
		since := func(total, counted uint64) uint64 { return total - min(total, counted) }
		more := Traffic{Packets: since(end.Packets[side], known.Packets), Bytes: since(end.Bytes[side], known.Bytes)}
		more.Messages = since(end.Publishes[side], known.Messages)
		more.Unlisted = more.Messages
		known.add(more)
		r.traffic[side].add(more)
	}
	r.lastSeen = max(r.lastSeen, a.Time.UnixNano())
}

// Close ends the connections whose close has not come. orderly says that the other process has signed off.
func (in *Inherited) Close(now time.Time, orderly bool) {
	for _, w := range in.open {
		r, c := w.record, w.conn
		if !r.accepted {
			r.mu.Lock()
			r.release()
			r.mu.Unlock()
			continue
		}
		r.mu.Lock()
		if c.Closed, c.Reason = now.UTC(), ReasonCrash; orderly {
			c.Reason, c.ClosedBy = rules.ReasonShutdown.String(), rules.ByProxy.String()
		}
		in.table.noteConnection(r, c)
		r.mu.Unlock()
		in.table.disconnect(r, w.open)
	}
	clear(in.open)
}
