package health

import (
	"fmt"

	"github.com/zeebo/xxh3"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/counts"
	"github.com/mqttwarden/mqttwarden/rules/internal/delivery"
	"github.com/mqttwarden/mqttwarden/rules/internal/ledger"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

var poisonMessage = &catalog.Rule{
	ID: "poison-message", Kind: catalog.Health, Severity: catalog.High, OnlyFlags: true, Count: 5,
	Summary: "Connection after connection ends with the same message unanswered.",
	Why:     "Its sender brings it back each time, so nothing behind it is ever delivered.",
	Cause:   "The message is too large for its receiver, or is on a forbidden topic, or crashes the code that reads it.",
	Fix:     "Take it out of the sender's queue or the broker's session, then raise the receiver's limit or give up on a message after a few tries.",
}

// message tells one PUBLISH from another. A receiver may close before it has come whole, so any part may be 0.
type message struct {
	// shape is a hash of its topic and size.
	content, shape uint64
	id             uint16
}

func shapeOf(topic []byte, size int) uint64 {
	return xxh3.HashSeed(topic[:min(len(topic), packet.MaxText)], uint64(size)) | 1
}

func (a message) isLike(b message) bool {
	switch {
	case a.content != 0 && b.content != 0:
		return a.content == b.content
	case a.shape != 0 && b.shape != 0:
		return a.shape == b.shape
	default:
		return a.id == b.id
	}
}

// streak counts the connections in a row that have ended at one message.
type streak struct {
	message
	count uint32
	told  bool
}

// suspect is the message that a connection ends at.
type suspect struct {
	message
	event packet.Event
	size  int
}

// add takes the next connection's suspect, or nil, and reports whether that earns the finding.
func (s *streak) add(next *suspect, limit int) (fires bool) {
	if next == nil || s.count > 0 && !s.isLike(next.message) {
		*s = streak{}
	}
	if next != nil {
		s.message, s.count = next.message, s.count+1
		fires = int64(s.count) >= int64(limit) && !s.told
		s.told = s.told || fires
	}
	return fires
}

// oldestInFlight returns the oldest of a side's packets on this connection that passes a test, or nil.
func oldestInFlight(t *delivery.Tracker, sender packet.Side, test func(*ledger.Message) bool) (oldest *ledger.Message) {
	if l := t.Ledger.Find(sender); l != nil {
		for m := range l.InFlight.WithID {
			if !m.Has(ledger.FromEarlierConn|ledger.BeforeGap) && test(m) && (oldest == nil || ledger.OldestFirst(m, oldest) < 0) {
				oldest = m
			}
		}
	}
	return oldest
}

// suspectOf returns a side's oldest PUBLISH that has had no answer, or nil.
func suspectOf(t *delivery.Tracker, sender packet.Side, e ending) *suspect {
	ev := packet.Event{At: e.at, From: sender, Kind: decode.Publish, HasKind: true, HasID: true}
	if m := oldestInFlight(t, sender, func(m *ledger.Message) bool { return m.Awaits == decode.Puback || m.Awaits == decode.Pubrec }); m != nil {
		// A client that says goodbye at once has only not waited.
		if t.Streams[packet.Client].Disconnected() && e.at.Clock-m.Clock < fairWait {
			return nil
		}
		s := &suspect{message: message{content: m.Content.Lo, id: m.ID}, event: ev}
		if s.event.ID = m.ID; t.Is(state.Watched) && t.Watch().Poison[sender].Seen.ID == m.ID {
			seen := &t.Watch().Poison[sender]
			s.event.Topic, s.size, s.shape = seen.Seen.Topic, seen.Size, shapeOf(seen.Seen.Topic, seen.Size)
		}
		return s
	}
	var p decode.Packet
	_, _ = t.Streams[sender].Decoder.Unfinished(&p)
	if !inPacket(t, sender) || p.Type != decode.Publish || p.Flags.QoS() == 0 || p.Size == 0 {
		return nil
	}
	ev.ID, ev.HasID, ev.Topic = p.ID, p.ID != 0, p.Topic
	return &suspect{message: message{shape: shapeOf(p.Topic, p.Size), id: p.ID}, event: ev, size: p.Size}
}

// watchForPoison starts a connection of a client whose last one ended at a message. The ledger keeps no topic and no
// size, so they are noted if that message comes again.
func (m *Monitor) watchForPoison(t *delivery.Tracker, key uint64) {
	m.histories.Accepted.Visit(key, t.Now.Wall, func(e *counts.Entry[history]) {
		for sender, s := range e.Value.poison {
			if s.count > 0 && !s.told {
				t.Watch().Poison[sender] = state.WatchedMessage{Wanted: true, Content: s.content, ID: s.id}
			}
		}
	})
}

// watch takes each packet of a connection that is watched.
func (m *Monitor) watch(t *delivery.Tracker, p *packet.Current) {
	w := t.Watch()
	if w.Requests && p.From == packet.Client && p.HasID && (p.Kind == decode.Publish || p.Kind == decode.Subscribe && p.Items == 1) {
		w.Request.Kind, w.Request.ID, w.Request.Topic = p.Kind, p.ID, append(w.Request.Topic[:0], p.ShownTopic()...)
	}
	if p.Kind == decode.Publish && p.HasID {
		if wanted := &w.Poison[p.From]; wanted.Wanted && (message{content: wanted.Content, id: wanted.ID}).isLike(message{content: p.Content.Lo, id: p.ID}) {
			wanted.Wanted, wanted.Seen, wanted.Size = false, state.WatchedPacket{ID: p.ID, Topic: p.Clone().Topic}, p.Decoded.Size
		}
	}
	if answered := &w.Poison[p.From.Peer()]; (p.Kind == decode.Puback || p.Kind == decode.Pubrec) && p.ID != 0 && p.ID == answered.Seen.ID {
		// An answer that crosses the close still shows that the message does no harm.
		if *answered = (state.WatchedMessage{}); t.Ended() {
			m.histories.Accepted.Visit(clientKey(t), t.Now.Wall, func(e *counts.Entry[history]) { e.Value.poison[p.From.Peer()] = streak{} })
		}
		t.EndWatchIfIdle()
	}
}

func reportPoison(t *delivery.Tracker, s *suspect, e ending) {
	count, size := t.Policy.Threshold(poisonMessage).Count, ""
	details := catalog.Details{"connections": int64(count), "closed_by": e.closer()}
	if s.size > 0 {
		size, details["size"] = fmt.Sprintf(" (%d bytes)", s.size), int64(s.size)
	}
	t.Report(&s.event, catalog.Violation{
		Rule: poisonMessage, Confidence: catalog.Suspected, Details: details,
		Message:  fmt.Sprintf("%d connections in a row ended with the %s's %s%s unanswered; %s", count, s.event.From, s.event.Label(), size, e),
		Original: catalog.PacketRef{From: s.event.From, Kind: decode.Publish, ID: s.id, Content: s.content},
	})
}
