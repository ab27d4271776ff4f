package repair

import (
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/model/peers"
)

// Cause says, from the simulation's own truth, why a copy reached the subscriber.
type Cause string

// The causes, in the order in which they are tried.
const (
	AliasTooLarge    Cause = "The copy had to map its Topic Alias, as the next packet could not carry the topic"
	NoUniqueTopic    Cause = "The topic is not declared unique"
	ProxyReplaced    Cause = "The proxy crashed or restarted in between"
	SessionDoubt     Cause = "A resume found no session, or was in MQTT 3.1"
	Retained         Cause = "The original is retained, and completed on an earlier connection"
	Expired          Cause = "The original's Message Expiry had passed"
	Huge             Cause = "The copy is too large to hold"
	ReusedID         Cause = "The original's identifier carried other content"
	NoPuback         Cause = "The broker took a QoS 1 original, and its PUBACK never reached the proxy"
	NoPubcomp        Cause = "The broker completed a QoS 2 original, and its PUBCOMP never reached the proxy"
	Unreleased       Cause = "The broker delivered the original at PUBLISH, and the session ended before its PUBREL"
	StaleConn        Cause = "The broker answered an old connection's CONNECT after a newer one's"
	NoConnack        Cause = "The copy had to pass ahead of CONNACK"
	HeldUnseen       Cause = "A QoS 2 copy had DUP set, and the broker might hold its identifier from a time that the proxy had not seen"
	LateAck          Cause = "The original's last ack came after the copy had passed"
	UnansweredResume Cause = "A resume in between had no CONNACK, so the session may have gone"
	NewContent       Cause = "The device's TCP took the ack, and the device has sent new content since"
	EightAnswers     Cause = "One content had been answered eight times"
	OtherNode        Cause = "The original went through another node"
	Limited          Cause = "The proxy had tiny limits, or could not see TCP's acknowledgements"
	Unexplained      Cause = "None of these"
)

// cause explains the second of two deliveries of a message.
func (t *Trial) cause(first, second *peers.Receipt) Cause {
	original, again := first.Publish, second.Publish
	from, on := t.conns[original.Conn-1], t.conns[again.Conn-1]
	unanswered := first.Final == nil || first.Final.In == 0
	switch {
	case t.Mode == 0:
		return ""
	case again.QoS == 0:
		return AliasTooLarge
	case !t.UniqueTopics:
		return NoUniqueTopic
	case from.node != on.node && t.Nodes == 0:
		return ProxyReplaced
	case from != on && on.doubted > first.Last:
		return SessionDoubt
	case again.Retain && from != on:
		return Retained
	case again.Expiry > 0 && again.Out >= t.firstSeen(again)+time.Duration(again.Expiry)*time.Second:
		return Expired
	case again.Size > 1<<20:
		return Huge
	case t.sharedID(original, again):
		return ReusedID
	case unanswered && again.QoS == 1 && from != on:
		return NoPuback
	case unanswered && first.Final != nil && from != on:
		return NoPubcomp
	case unanswered && t.broker.AtPublish && from != on && t.device.Clean:
		return Unreleased
	case t.answeredOutOfOrder(original.Out, second.First):
		return StaleConn
	case on.connack == nil || again.Out < on.connack.In:
		return NoConnack
	case again.QoS == 2 && again.Dup && t.missedEarlier(again):
		return HeldUnseen
	case unanswered || first.Final.In > again.Out:
		return LateAck
	case !t.device.Clean && t.unansweredBetween(original.Conn, again.Conn):
		return UnansweredResume
	case t.newContentBetween(original, again):
		return NewContent
	case t.answeredEightTimes():
		return EightAnswers
	case from.node != on.node || t.StoreFails:
		return OtherNode
	case t.view != view{}:
		return Limited
	default:
		return Unexplained
	}
}

// answeredOutOfOrder reports whether, in a span of time, a CONNACK came behind that of a later connection.
func (t *Trial) answeredOutOfOrder(from, until time.Duration) bool {
	for i, old := range t.conns {
		overtook := func(c *conn) bool { return c.connack != nil && c.connack.In < old.connack.In }
		if old.connack != nil && old.connack.In >= from && old.connack.Sent <= until && slices.ContainsFunc(t.conns[i+1:], overtook) {
			return true
		}
	}
	return false
}

func (t *Trial) unansweredBetween(first, last int) bool {
	return first < last && slices.ContainsFunc(t.conns[first:last-1], func(c *conn) bool { return c.connect != nil && c.connack == nil })
}

// missedEarlier reports whether a lasting session had a connection that a packet's engine did not see, or saw unanswered.
func (t *Trial) missedEarlier(p *peers.Packet) bool {
	on := t.conns[p.Conn-1]
	missed := func(c *conn) bool {
		return c.node != on.node && (t.Nodes == 0 || t.Crashes) || c.connect != nil && c.connack == nil
	}
	return !t.device.Clean && slices.ContainsFunc(t.conns[:p.Conn-1], missed)
}

func (t *Trial) firstSeen(p *peers.Packet) time.Duration {
	return t.publishes[slices.IndexFunc(t.publishes, func(other *peers.Packet) bool { return other.Content == p.Content })].In
}

// sharedID reports whether the device has used the identifier of either for other content, and left one use unfinished.
func (t *Trial) sharedID(original, again *peers.Packet) bool {
	return slices.ContainsFunc(t.publishes, func(p *peers.Packet) bool {
		return p.Content != again.Content && p.In <= again.Out &&
			(p.ID == original.ID && (p.Reused || original.Reused) || p.ID == again.ID && again.Reused)
	})
}

func (t *Trial) newContentBetween(original, again *peers.Packet) bool {
	return slices.ContainsFunc(t.publishes, func(p *peers.Packet) bool {
		return p.Content != again.Content && p.Out >= original.Out && p.In <= again.Out
	})
}

func (t *Trial) answeredEightTimes() bool {
	times := map[peers.Content]int{}
	for _, p := range t.vouched {
		if times[p.Content]++; times[p.Content] == 8 {
			return true
		}
	}
	return false
}
