package devices

import (
	"container/list"
	"net/netip"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

const (
	// maxEarlyFindings bounds the findings that a connection hands on to its device once it is accepted.
	maxEarlyFindings = 32
	// notUniqueRule is the engine's own proof that a topic repeats.
	notUniqueRule = "topic-not-unique"
)

// watcher follows one connection.
type watcher struct {
	table *Table
	// record is the connection's own until it is accepted, and then its device's. Its lock guards conn.
	record *record
	conn   *Connection
	// open is its place in record.open, once it is accepted.
	open *list.Element
	// namesake is the accepted device under whose name it was refused, for the findings that are counted up to the close.
	namesake *record
	// topics has that of each side's last message. topicIsNew says that the table has yet to hear of one.
	topics     [2]*topic
	topicIsNew bool
	gathered   gathered
	// midStream says that the first packet is to come, of a connection whose start was not seen.
	midStream *rules.Identity
	// earlyFindings has the IDs of those before it was accepted.
	earlyFindings []string
	// heldLines has the findings that a trace shows after the packet being judged.
	heldLines []Line
}

// Watch implements rules.Observer.
func (t *Table) Watch(id rules.Identity) rules.Watcher {
	w := &watcher{table: t, record: newRecord(&id, false, &t.unaccepted), conn: &Connection{ID: id.ConnID, Opened: id.Opened}}
	w.describe(&id)
	if id.MidStream {
		w.midStream = new(id)
	}
	return w
}

// describe needs the record's lock, once others can reach the record.
func (w *watcher) describe(id *rules.Identity) {
	c, r := w.conn, w.record
	if c.ClientAddr == "" {
		c.ClientAddr = endpointText(id.ClientAddr)
	}
	c.BrokerAddr, c.LocalAddr = endpointText(id.BrokerAddr), endpointText(id.LocalAddr)
	c.Listener, c.Username, c.Protocol, c.TLS = id.Listener, id.Username, id.Protocol.String(), id.TLS
	r.subject, r.protocol = id.Subject, c.Protocol
	r.addAddress(addressOf(id))
}

func endpointText(endpoint netip.AddrPort) string {
	if !endpoint.IsValid() {
		return ""
	}
	return endpoint.String()
}

// settleMidStream takes a connection that was under way before the capture began for an accepted one.
func (w *watcher) settleMidStream(startsAnew bool) {
	id := w.midStream
	if w.midStream = nil; !startsAnew {
		w.accept(id, false)
	}
}

// Finding implements rules.FindingWatcher.
func (w *watcher) Finding(f *rules.Finding, beforePacket bool) {
	if w.midStream != nil {
		w.settleMidStream(f.PacketType == decode.Connect.String())
	}
	r, counted := w.record, faultOf(f)
	r.mu.Lock()
	r.changed, r.faults[f.Sender] = true, addFault(r.faults[f.Sender], counted)
	w.conn.Findings += counted.count
	if r.repairs += counted.repairs; f.WouldRepair {
		r.wouldRepair += counted.count
	}
	if f.Rule == notUniqueRule {
		if t := r.topics[rules.Client].named(f.Topic); t != nil {
			t.repeats = true
		}
	}
	r.charge()
	r.mu.Unlock()
	w.table.lockAndNoteChange(r)
	if device := w.namesake; device != nil {
		device.mu.Lock()
		device.addRefusalFaults(f.Sender, counted)
		device.changed = true
		device.charge()
		device.mu.Unlock()
	}
	if keeper := w.table.options.Findings; keeper != nil {
		if keeper.Add(f, r.id, r.accepted); !r.accepted && len(w.earlyFindings) < maxEarlyFindings {
			w.earlyFindings = append(w.earlyFindings, f.ID)
		}
	}
	w.traceFinding(f, beforePacket)
}

// Activity implements rules.Watcher.
func (w *watcher) Activity(a rules.Activity) {
	switch a.Event {
	case rules.Connect:
		w.connect(&a)
	case rules.Subscribe, rules.Unsubscribe:
		w.request(&a)
	case rules.Close, rules.StillOpen:
		w.close(&a)
	}
	w.traceActivity(&a)
}

func (w *watcher) connect(a *rules.Activity) {
	h, r := a.Connect, w.record
	if h.Second && !h.Accepted {
		return
	}
	r.mu.Lock()
	if r.accepted {
		w.leave(r, a)
	} else {
		r.rename(&a.Identity)
	}
	c := w.conn
	c.Clean, c.KeepAlive, c.SessionPresent = h.Flags.Clean(), h.KeepAlive, h.SessionPresent
	if w.describe(&a.Identity); h.Flags.Password() && !a.TLS {
		w.record.passwordInClear = true
	}
	r.mu.Unlock()
	if r.accepted {
		w.table.disconnect(r, w.open)
	}
	if h.Accepted {
		// MQTT 3.1 cannot say that a session is present.
		w.accept(&a.Identity, h.Flags.Clean() || h.Answered && !h.SessionPresent && a.Protocol != decode.V31)
	}
}

// leave is for a second CONNECT that is accepted: the rest is listed as another connection, perhaps another device's.
func (w *watcher) leave(r *record, a *rules.Activity) {
	w.conn.Closed, w.conn.Reason, w.conn.ClosedBy = a.Time, ReasonSecondConnect, rules.ByClient.String()
	w.table.noteConnection(r, w.conn)
	w.conn = &Connection{ID: a.ConnID, Opened: a.Time}
	w.record, w.topics = newRecord(&a.Identity, false, &w.table.unaccepted), [2]*topic{}
}

// accept moves the connection to its device, with all that it has done so far.
func (w *watcher) accept(id *rules.Identity, newSession bool) {
	t, own := w.table, w.record
	r := newRecord(id, true, &t.accepted)
	t.mu.Lock()
	switch known := t.byID[r.id]; {
	case known == nil:
		t.insert(r)
	case known.accepted:
		r = known
		t.markBusy(r)
	default:
		t.replace(known, r)
	}
	r.mu.Lock()
	w.open = t.addOpen(r, w.conn)
	if r.sending.connected(); newSession {
		r.startSession()
	}
	w.record, w.topics, w.conn.Accepted = r, [2]*topic{}, true
	own.connections, own.connectionCount = []*Connection{w.conn}, 1
	own.release()
	r.merge(own, false)
	t.noteConnection(r, w.conn)
	r.charge()
	r.mu.Unlock()
	t.noteChange(r)
	t.mu.Unlock()
	for _, findingID := range w.earlyFindings {
		t.options.Findings.Accept(findingID, r.id)
	}
	w.earlyFindings = nil
}

func (w *watcher) request(a *rules.Activity) {
	r := w.record
	r.mu.Lock()
	for _, f := range a.Request.Filters {
		switch filter := asInJSON(f.Filter); {
		case f.Refused():
		case a.Event == rules.Unsubscribe:
			r.unsubscribe(filter)
		case f.Answered:
			r.subscribe(Subscription{Filter: filter, QoS: f.Code})
		default:
			r.subscribe(Subscription{Filter: filter, QoS: f.QoS, Unanswered: true})
		}
	}
	r.changed = true
	r.charge()
	r.mu.Unlock()
	w.table.lockAndNoteChange(r)
}

func (w *watcher) close(a *rules.Activity) {
	r, c, end := w.record, w.conn, a.Close
	r.mu.Lock()
	c.BrokerAddr, c.LocalAddr = endpointText(a.BrokerAddr), endpointText(a.LocalAddr)
	if r.protocol == "" { // a capture has inferred it since
		r.protocol, c.Protocol = a.Protocol.String(), a.Protocol.String()
	}
	if a.Event == rules.Close {
		c.Closed, c.Reason, c.ClosedBy = a.Time, end.Reason.String(), end.By.String()
		c.Rule, c.Cause, c.TakenBy = end.Rule, end.Cause, endpointText(end.TakenBy)
	}
	if end.HasCode {
		kind := decode.Disconnect
		if end.Reason == rules.ReasonRefused {
			kind = decode.Connack
		}
		c.Code, c.CodeName = end.Code, rules.CodeName(kind, a.Protocol, end.Code)
	}
	if r.accepted {
		w.table.noteConnection(r, c)
		r.charge()
	}
	r.mu.Unlock()
	switch {
	case !r.accepted:
		w.refuse()
	case a.Event == rules.Close:
		w.table.disconnect(r, w.open)
	}
}

// addOpen needs the table's lock and the record's.
func (t *Table) addOpen(r *record, c *Connection) *list.Element {
	if !r.online() {
		t.online.Add(1)
	}
	return r.open.PushBack(c)
}

// disconnect counts the end of an accepted connection.
func (t *Table) disconnect(r *record, open *list.Element) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r.mu.Lock()
	r.open.Remove(open)
	offline := !r.online()
	r.mu.Unlock()
	if offline {
		t.online.Add(-1)
		t.markIdle(r)
	}
	t.noteChange(r)
}

// refuse lists a connection that has ended without being accepted. A device of that name gains the refusal,
// with its faults set apart, and is no newer for it.
func (w *watcher) refuse() {
	t, own := w.table, w.record
	own.refusals, own.refusalCount = []*Connection{w.conn}, 1
	own.release()
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.byID[own.id]
	if r == nil {
		r = &record{id: own.id, name: own.name, clientID: own.clientID, username: own.username, firstSeen: own.firstSeen, pool: &t.unaccepted}
		t.insert(r)
	}
	r.mu.Lock()
	if r.mergeRefusals(own); !r.accepted {
		r.sending.connected()
		r.merge(own, false)
		w.record, w.topics = r, [2]*topic{} // for the findings that are counted up to the close
	}
	t.noteConnection(r, new(*w.conn))
	r.charge()
	r.mu.Unlock()
	if !r.accepted {
		t.markIdle(r)
		t.noteChange(r)
	} else {
		w.namesake = r
		t.saveSoon(r)
	}
}
