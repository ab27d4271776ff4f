package originals

import (
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/work"
)

// longestChain bounds a search by content, which then finds nothing.
const longestChain = 128

// Table holds the messages of one client under one user name. Its session's lock guards it.
type Table struct {
	// User stands for the user name and the certificate.
	User uint64
	// Marked says that repairs were only marked, so that messages count as complete which are not.
	Marked bool
	// Wake, if set, is called when an earlier connection has news for the one that waits for it.
	Wake func()

	// all has the oldest first. The buckets find the newest with each content, and those that hold an identifier.
	all, free []*Message
	buckets   []bucket
	pruneAt   int
	prunedAt  int64
	// newContents counts the client's new messages, of which newContentConn carried the last.
	newContents    uint32
	newContentConn *Conn
	// session counts the MQTT sessions that have ended.
	session uint32
	// knowsIDs says that the broker's session has nothing under an identifier that has no Holder.
	knowsIDs bool
	// mayHaveOwn is false only if no unfinished message is Own.
	mayHaveOwn bool
	// exported is a hash of the last record.
	exported uint64

	repeating []uint64
	kills     []killCount
}

type bucket struct{ byID, byContent *Message }

func (t *Table) bucket(hash uint64) *bucket { return &t.buckets[hash&uint64(len(t.buckets)-1)] }

// Len counts the messages.
func (t *Table) Len() int { return len(t.all) }

// MayHaveOwn reports whether an identifier may be held by an exchange that the proxy began.
func (t *Table) MayHaveOwn() bool { return t.mayHaveOwn }

// OwnIDs lists those identifiers.
func (t *Table) OwnIDs() (ids []uint16) {
	work.Count(len(t.all))
	for _, m := range t.all {
		if m.Own && m.Stage != Finished {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

// InSession reports whether the message belongs to the MQTT session that exists now.
func (t *Table) InSession(m *Message) bool { return m.session == t.session }

// WithContent returns the newest message with this content, or nil.
func (t *Table) WithContent(content packet.Digest) *Message {
	if len(t.all) == 0 {
		return nil
	}
	return *t.contentLink(content)
}

// contentLink returns the link that points at the message with this content, or a nil one.
func (t *Table) contentLink(content packet.Digest) **Message {
	link := &t.bucket(content.Lo).byContent
	for steps := 0; *link != nil && (*link).Content != content; steps++ {
		if link = &(*link).nextByContent; steps == longestChain {
			*link = nil
		}
		work.Count(1)
	}
	return link
}

// Holder returns the message under whose identifier the broker's session may still have something, or nil.
func (t *Table) Holder(id uint16) *Message {
	if len(t.all) == 0 {
		return nil
	}
	for m := t.bucket(uint64(id)).byID; m != nil; m = m.nextByID {
		if m.ID == id && m.session == t.session && m.holdsID() {
			return m
		}
		work.Count(1)
	}
	return nil
}

// SentOn returns the message that an ack on a connection belongs to, or nil.
func (t *Table) SentOn(c *Conn, id uint16) *Message {
	if len(t.all) == 0 {
		return nil
	}
	for m := t.bucket(uint64(id)).byID; m != nil; m = m.nextByID {
		if m.ID == id && (m.Conn == c || m.releasedOn == c && m.Stage == Released) && m.holdsID() {
			return m
		}
		work.Count(1)
	}
	return nil
}

func (t *Table) linkID(m *Message) {
	// Those that have let go of their identifier are dropped on the way, so that a constant one makes no chain.
	head := &t.bucket(uint64(m.ID)).byID
	for link := head; *link != nil; {
		if old := *link; old.holdsID() {
			link = &old.nextByID
		} else {
			*link = old.nextByID
		}
		work.Count(1)
	}
	m.nextByID, *head = *head, m
}

// linkContent puts m in the place of an equal message, and returns that.
func (t *Table) linkContent(m *Message) (older *Message) {
	link := t.contentLink(m.Content)
	if older, m.nextByContent = *link, nil; older != nil {
		m.nextByContent, older.indexed = older.nextByContent, false
	}
	*link, m.indexed = m, true
	return older
}

// Publish is what Add needs of a packet beside its Event.
type Publish struct {
	Conn *Conn
	// Expiry is its Message Expiry Interval, if the Event has one.
	Expiry uint32
	// Doubtful says that it only takes its identifier: nothing is known of its fate, or its connection does not
	// own the session.
	Doubtful bool
}

// Add notes a PUBLISH that goes to the broker now. The table keeps at most limit messages. It returns how many
// answers are due under the identifier.
func (t *Table) Add(ev *packet.Event, p Publish, wall int64, limit int) (acksDue uint8) {
	holder := t.Holder(ev.ID)
	equal := holder != nil && holder.Content == ev.Content && ev.Content.Known()
	if equal && p.Doubtful {
		return 1
	}
	if equal && holder.Stage < Released {
		holder.sentAgain(p.Conn, wall)
		holder.Own = false
		if t.WithContent(ev.Content) != holder {
			t.linkContent(holder)
		}
		return holder.acksDue
	}
	flaw := NoFlaw
	for m := holder; m != nil; m = m.nextByID {
		if m.ID == ev.ID && t.InSession(m) && m.holdsID() {
			acksDue = max(acksDue, m.giveUpID(p.Conn, ev.QoS() == 2))
			if m != holder || !equal {
				flaw = IDReused
			}
		}
	}
	if len(t.all) >= t.pruneAt {
		t.prune(wall, limit)
	}
	m := t.take()
	m.Content, m.Conn, m.Frame, m.ackEnd, m.session = ev.Content, p.Conn, ev.At.Frame, noAck, t.session
	m.ID, m.QoS2, m.Retained, m.acksDue = ev.ID, ev.QoS() == 2, ev.Flags.Retain(), acksDue
	m.sentAgain(p.Conn, wall)
	if m.Flaw, m.firstHadDup = flaw, ev.Flags.Dup(); ev.Expires {
		m.expires = ev.At.Wall + int64(p.Expiry)*int64(time.Second)
	}
	if m.opening = m.firstHadDup; p.Conn.opened < openingMessages {
		m.opening, p.Conn.opened = true, p.Conn.opened+1
	}
	t.all = append(t.all, m)
	t.linkID(m)
	if p.Doubtful || !ev.Content.Known() {
		m.spoil(Forgotten)
	} else if older := t.linkContent(m); older != nil {
		m.Ambiguous = older.Ambiguous || !older.Complete()
	}
	return m.acksDue
}

// AddPlain is NoteNewContent and Add for most messages: those with no DUP and no Message Expiry whose content and
// identifier are unknown here. For any other it does nothing, and reports false.
func (t *Table) AddPlain(ev *packet.Event, c *Conn, wall int64) bool {
	last := len(t.free) - 1
	if last < 0 || len(t.all) >= t.pruneAt || c != t.newContentConn || c.opened < openingMessages {
		return false
	}
	ids, contents := t.bucket(uint64(ev.ID)), t.bucket(ev.Content.Lo)
	if m := ids.byID; m != nil && (m.nextByID != nil || m.Stage != Finished || m.acksDue > 0) {
		return false
	}
	for m := contents.byContent; m != nil; m = m.nextByContent {
		if m.Content == ev.Content {
			return false
		}
	}
	m := t.free[last]
	*m = Message{}
	m.Content, m.Conn, m.At, m.Frame, m.ackEnd, m.session = ev.Content, c, wall, ev.At.Frame, noAck, t.session
	m.ID, m.QoS2, m.Retained, m.acksDue = ev.ID, ev.Flags.QoS() == 2, ev.Flags.Retain(), 1
	m.indexed = true
	m.nextByContent, contents.byContent, ids.byID = contents.byContent, m, m
	t.all, t.free = append(t.all, m), t.free[:last]
	t.newContents++
	return true
}

// CompletePlain is Answer and Acknowledged for a PUBACK with no error whose message nothing else concerns. For any
// other it does nothing, and reports false.
func (t *Table) CompletePlain(puback *packet.Event, c *Conn, wall int64) bool {
	if len(t.all) == 0 {
		return false
	}
	m := t.bucket(uint64(puback.ID)).byID
	if m == nil || m.ID != puback.ID || m.Conn != c || m.Stage != Sent || m.QoS2 || m.acksDue != 1 || m.Copies > 0 {
		return false
	}
	m.Stage, m.acksDue, m.At, m.ackEnd, m.newContents = Finished, 0, wall, puback.End, t.newContents
	return true
}

func (t *Table) take() *Message {
	last := len(t.free) - 1
	if last < 0 {
		return new(Message)
	}
	m := t.free[last]
	*m, t.free = Message{}, t.free[:last]
	return m
}

// Restore notes that the proxy sends a message of an earlier connection again.
func (t *Table) Restore(m *Message, c *Conn, wall int64) {
	m.sentAgain(c, wall)
	t.Own(m)
}

// Own notes that the proxy takes a message's exchange over.
func (t *Table) Own(m *Message) { m.Own, t.mayHaveOwn = true, true }

// ReceivedAgain takes a PUBREC with which a broker reminds a new connection of a message, and returns that or nil.
// Without a PUBREC of its own, a message may not be the one that the broker means.
func (t *Table) ReceivedAgain(c *Conn, id uint16) *Message {
	m := t.Holder(id)
	if m == nil || !m.hadPubrec || m.Stage == Finished {
		return nil
	}
	m.moveTo(c)
	m.Stage, m.releasedOn = Sent, nil
	return m
}

// CompletedAgain takes a PUBCOMP for no message in flight. It may be the ack that the client still lacked for one
// that is finished.
func (t *Table) CompletedAgain(pubcomp *packet.Event, c *Conn, wall int64) {
	work.Count(min(len(t.all), longestChain))
	for _, m := range slices.Backward(t.all[max(0, len(t.all)-longestChain):]) {
		if !m.SentAs(pubcomp.ID) {
			continue
		}
		if m.Conn != c && m.Stage == Finished && m.QoS2 && !m.ackTaken() && !t.movedOn(m, wall) {
			if t.Acknowledged(m, c, pubcomp.End, wall); m.Retained {
				m.spoil(Forgotten) // it did not complete on this connection
			}
		}
		return
	}
}

// ChangeUser forgets all but which identifiers are in use, since the broker's session goes with the client identifier.
func (t *Table) ChangeUser(user uint64) {
	t.Forget()
	for _, m := range t.all {
		m.indexed = false
	}
	t.User, t.repeating, t.kills = user, nil, nil
	t.reindex()
}

// Acknowledged notes that the client is sent an ack for the message's content, which ends at this offset.
func (t *Table) Acknowledged(m *Message, c *Conn, ackEnd uint64, wall int64) {
	m.moveTo(c)
	m.ackEnd, m.newContents, m.At = ackEnd, t.newContents, wall
}

// AckDue is for an ack that is yet to be written. Until then the client lacks it, whatever it has had before.
func (t *Table) AckDue(m *Message, c *Conn, wall int64) { t.Acknowledged(m, c, noAck, wall) }

// NoteNewContent notes a message from the client that is neither a copy nor a re-send. afterResends says that the
// client has nothing left to re-send.
func (t *Table) NoteNewContent(c *Conn, afterResends bool) {
	if t.newContents, t.knowsIDs = t.newContents+1, t.knowsIDs || afterResends; t.newContentConn != c {
		t.newContentConn = c
	}
}

// MayHoldUnseen reports whether a copy of m with DUP set may be the correct re-send of a message that the broker
// got unseen, as before a crash.
func (t *Table) MayHoldUnseen(m *Message, id uint16) bool {
	return !t.knowsIDs && !m.SentAs(id) && m.replayedWith(id)
}

// MovedOn reports whether the client may have had a finished message's ack, and has sent new content since. An
// equal message is then taken for a new one, as from a counter that has restarted.
func (t *Table) MovedOn(m *Message, wall int64) bool {
	if m.Stage == Finished && m.newContents != t.newContents && !m.LacksAck() {
		return true
	}
	return t.movedOn(m, wall)
}

func (t *Table) movedOn(m *Message, wall int64) bool {
	switch {
	case time.Duration(wall-m.At) >= Life:
		return true
	case m.Stage != Finished || m.newContents == t.newContents:
		return false
	case m.Conn == t.newContentConn:
		return m.ackTaken() // or else the new content would have brought its acknowledgement
	default:
		return m.ackMayBeTaken(wall)
	}
}

// NoteDisconnect takes a client's DISCONNECT. It is then done with all that it has had its ack for, and sent other
// content behind, even if that went out before the ack came.
func (t *Table) NoteDisconnect(c *Conn) {
	work.Count(len(t.all))
	for _, m := range t.all[:max(len(t.all)-1, 0)] {
		if m.Conn == c && m.Stage == Finished && !m.Answered() {
			m.newContents = t.newContents - 1
		}
	}
}

// NewSession notes that the broker has discarded its session. What was complete stays so.
func (t *Table) NewSession() { t.session, t.knowsIDs = t.session+1, true }

// Forget leaves no originals. The unfinished messages still hold their identifiers. t may be nil.
func (t *Table) Forget() {
	if t != nil {
		t.knowsIDs = false
		work.Count(len(t.all))
		for _, m := range t.all {
			m.spoil(Forgotten)
		}
	}
}

// ForgetPubrecs is for a session that may have ended unseen. An unfinished message can still be sent again, but a
// PUBCOMP alone no longer completes it.
func (t *Table) ForgetPubrecs() {
	work.Count(len(t.all))
	for _, m := range t.all {
		m.hadPubrec = false
	}
}

// ForgetAcks is ForgetPubrecs for a broker that may also have lost what it had completed.
func (t *Table) ForgetAcks() {
	t.ForgetPubrecs()
	for _, m := range t.all {
		if m.Stage == Finished {
			m.spoil(Forgotten)
		}
	}
}
