// Package originals remembers what the broker has done with a client's messages, for as long as a copy of one
// may come. Package ledger has the client's view of the same messages, and ends with the MQTT session; this
// has the broker's, and outlasts it. It judges nothing, and whatever it forgets only lets a copy pass.
package originals

import (
	"math"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// Stage is how far a message's exchange with the broker has come.
type Stage uint8

// The stages.
const (
	// Sent awaits PUBACK or PUBREC.
	Sent Stage = iota
	// Received has had its PUBREC, and no PUBREL.
	Received
	// Released awaits PUBCOMP.
	Released
	// Finished is complete, unless it has a Flaw.
	Finished
)

// Flaw says why a message is no original. Session records store the values.
type Flaw uint8

// The flaws.
const (
	NoFlaw Flaw = iota
	// Forgotten: the broker may have lost it, or we have not seen all that followed it.
	Forgotten
	// IDReused: its identifier carried other content while either was unfinished.
	IDReused
	// Refused: its PUBACK or PUBREC had a reason other than 0.
	Refused
	// Unconfirmed: its exchange ended with no proof that the broker had it.
	Unconfirmed
)

// Message is a QoS 1 or 2 PUBLISH that has gone to the broker.
type Message struct {
	Content packet.Digest
	// Conn carried its latest step, at the time At in Unix nanoseconds.
	Conn  *Conn
	At    int64
	Frame uint64
	// releasedOn is an earlier connection that carried its PUBREL too, and may still bring the PUBCOMP.
	releasedOn *Conn
	// expires is when its Message Expiry ends, or 0.
	expires int64
	// ackEnd is where the client's latest ack for this content ends in the stream to it, and newContents is
	// Table.newContents as of then.
	ackEnd      uint64
	newContents uint32
	// session is Table.session as of its first send.
	session uint32
	// Turn is its place among its connection's PUBRECs.
	Turn uint32
	// users keeps it in the table, and Copies counts those of them that wait for it to be complete.
	users, Copies uint32
	ID            uint16
	// copyIDs has those of its copies that have been answered, the latest first.
	copyIDs [MaxAnswers]uint16

	Stage Stage
	Flaw  Flaw
	// acksDue counts its PUBLISHes on Conn that have had no answer. Until all have, the identifier is not free.
	acksDue uint8
	// Answers counts the copies that have been acknowledged in its name, and may have been new messages. allAnswers
	// counts the retries too.
	Answers, allAnswers    uint8
	QoS2, Retained         bool
	hadPubrec, firstHadDup bool
	// opening says that it may be among the client's re-sends after a reconnect, and resumed that a copy of it has been.
	opening, resumed bool
	// indexed says that it can be found by its content.
	indexed bool
	// Own says that the proxy has taken its exchange over from the client.
	Own bool
	// Ambiguous says that an equal message went before it and was not complete, so a copy may be of that one.
	Ambiguous bool

	nextByID, nextByContent *Message
}

// MaxAnswers is how often one content is answered before its topic is taken not to be unique.
// Retries for want of an ack say nothing about the topic, and end it only at maxAllAnswers.
const MaxAnswers, maxAllAnswers = 8, 64

// noAck is the ackEnd of a message whose client has been sent no last ack.
const noAck = math.MaxUint64

// Complete reports whether the broker has ended the exchange with success.
func (m *Message) Complete() bool { return m.Stage == Finished && m.Flaw == NoFlaw }

// Expired reports whether its Message Expiry has passed.
func (m *Message) Expired(wall int64) bool { return m.expires != 0 && wall >= m.expires }

// OnlyHoldsID reports whether nothing is a copy of it.
func (m *Message) OnlyHoldsID() bool { return m.Flaw == Forgotten && !m.indexed }

// MayComplete reports whether one more ack from the broker would complete it.
func (m *Message) MayComplete() bool { return m.Stage == Released || m.Stage == Sent && !m.QoS2 }

// SentAs reports whether the client has used an identifier for this message, or for a copy that was answered.
func (m *Message) SentAs(id uint16) bool { return id == m.ID || slices.Contains(m.copyIDs[:], id) }

// replayedWith reports whether a packet with DUP set and this identifier comes from a library's store: the message
// has come from there too, or is the newer.
func (m *Message) replayedWith(id uint16) bool { return m.firstHadDup || int16(id-m.ID) < 0 }

// SameReplay reports whether such a packet and the message are both of a connection's re-sends, which some libraries
// make in any order and beside new messages. No counter can have restarted between them.
func (m *Message) SameReplay(c *Conn, id uint16, wall int64) bool {
	return m.opening && m.Conn == c && (m.resumed || m.replayedWith(id)) && time.Duration(wall-m.At) < replayLife
}

// Answered reports whether any copy has been.
func (m *Message) Answered() bool { return m.copyIDs[0] != 0 }

// NoteAnswer notes that a copy under an identifier has been acknowledged.
func (m *Message) NoteAnswer(id uint16, afterReconnect, counts bool) {
	m.opening, m.resumed = m.opening || afterReconnect, m.resumed || afterReconnect
	if !slices.Contains(m.copyIDs[:], id) {
		copy(m.copyIDs[1:], m.copyIDs[:])
		m.copyIDs[0] = id
	}
	if m.allAnswers = min(m.allAnswers+1, maxAllAnswers); m.allAnswers == maxAllAnswers {
		m.Answers = MaxAnswers
	} else if counts {
		m.Answers = min(m.Answers+1, MaxAnswers)
	}
}

// LacksAck reports whether the client's TCP has surely not taken the latest ack for its content.
func (m *Message) LacksAck() bool {
	if m.ackEnd != noAck && !m.ackTaken() {
		m.Conn.refresh()
	}
	return !m.ackTaken()
}

// Use keeps the message from being dropped, until Done.
func (m *Message) Use() { m.users++ }

// Done undoes Use.
func (m *Message) Done() { m.users-- }

// Doubt notes that its exchange will end with no proof that the broker has it.
func (m *Message) Doubt() { m.spoil(Unconfirmed) }

// spoil keeps the first flaw, but any is worth more than Forgotten, which a re-send clears.
func (m *Message) spoil(flaw Flaw) {
	if m.Flaw <= Forgotten {
		m.Flaw = flaw
	}
}

func (m *Message) holdsID() bool { return m.Stage != Finished || m.acksDue > 0 && m.Conn.Answering }

// moveTo notes that another connection goes on with the message.
func (m *Message) moveTo(c *Conn) {
	if m.Conn != c {
		m.Conn, m.acksDue = c, 0
	}
}

// sentAgain notes a PUBLISH under its identifier, after which the broker has it whatever it had lost.
func (m *Message) sentAgain(c *Conn, wall int64) {
	if m.Conn != c {
		m.Stage, m.hadPubrec = Sent, false
	}
	if m.Flaw == Forgotten {
		m.Flaw = NoFlaw
	}
	m.moveTo(c)
	m.At, m.acksDue = wall, min(m.acksDue, math.MaxUint8-1)+1
}

// giveUpID ends a message whose identifier another takes on c, and returns the acks that are still due there.
func (m *Message) giveUpID(c *Conn, takerIsQoS2 bool) (acksDue uint8) {
	if m.Conn == c {
		acksDue, m.acksDue = m.acksDue, 0
	}
	if m.Stage != Finished {
		// A QoS 1 exchange does not free what a broker keeps of a QoS 2 message.
		if m.spoil(IDReused); takerIsQoS2 || !m.QoS2 {
			m.Stage = Finished
		}
	}
	return acksDue
}

// Release notes its PUBREL.
func (m *Message) Release(c *Conn, wall int64) {
	if m.Stage == Released && m.Conn != c && m.Conn.Answering {
		m.releasedOn = m.Conn
	}
	m.moveTo(c)
	m.Stage, m.At = Released, wall
}

// Answer takes the broker's ack under its identifier, and reports whether that has finished it.
func (m *Message) Answer(ack decode.Type, code uint8, wall int64) (finished bool) {
	if ack != decode.Pubcomp && m.acksDue > 0 {
		m.acksDue--
	}
	switch {
	case m.Stage == Finished, ack == decode.Pubcomp && m.Stage != Released:
		return false
	case ack == decode.Pubcomp && code != 0 && m.releasedOn != nil && m.releasedOn.Answering:
		m.Conn, m.releasedOn = m.releasedOn, nil // the first PUBREL may be why the broker no longer knows it
		return false
	case ack == decode.Pubcomp:
		// A broker answers any PUBREL, also for a message that it never had.
		if code != 0 || !m.hadPubrec {
			m.spoil(Unconfirmed)
		}
	case m.QoS2 != (ack == decode.Pubrec):
		m.spoil(Unconfirmed)
		return false
	case code != 0:
		m.spoil(Refused)
	}
	if m.At = wall; ack == decode.Pubrec && code < packet.FirstErrorCode {
		m.Stage, m.hadPubrec = max(m.Stage, Received), true
		return false
	}
	m.Stage, m.releasedOn = Finished, nil
	return true
}

// Conn is what messages need to know of the connection that carried them.
type Conn struct {
	// Link is nil once the connection is closed, and read then has its last answer.
	Link Link
	read uint64
	// leftAt is when the client's side ended, or 0.
	leftAt int64
	opened uint8
	// Answering says that the broker's acks may still come.
	Answering bool
}

// Link tells how much of the stream to the client its TCP has acknowledged. In doubt it errs high.
type Link interface{ ReadByClient() uint64 }

// ClientLeft notes that the client's side has ended.
func (c *Conn) ClientLeft(wall int64) {
	if c.leftAt == 0 {
		c.leftAt = wall
	}
}

// Close asks the Link for the last time.
func (c *Conn) Close(wall int64) {
	c.ClientLeft(wall)
	c.refresh()
	c.Link, c.Answering = nil, false
}

func (c *Conn) refresh() {
	if c.Link != nil {
		c.read = max(c.read, c.Link.ReadByClient())
	}
}

// tcpAckDelay is the longest that TCP may put off an acknowledgement.
const tcpAckDelay = 500 * time.Millisecond

// ackTaken reports whether the client's TCP had acknowledged the last ack when its Conn was last refreshed.
func (m *Message) ackTaken() bool { return m.ackEnd <= m.Conn.read }

// ackMayBeTaken also allows for a client that left too soon after the ack to acknowledge it.
func (m *Message) ackMayBeTaken(wall int64) bool {
	if m.Conn.leftAt != 0 {
		wall = m.Conn.leftAt
	}
	return m.ackTaken() || m.ackEnd != noAck && m.At <= wall && time.Duration(wall-m.At) < tcpAckDelay
}
