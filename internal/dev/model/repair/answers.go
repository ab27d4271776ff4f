package repair

import (
	"cmp"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/model/peers"
	"github.com/mqttwarden/mqttwarden/internal/dev/model/world"
	"github.com/mqttwarden/mqttwarden/rules"
)

// longestWait is how long a packet may go without its answer on a link that works.
const longestWait = 15 * time.Second

// exchanges follows the conversation as the device has it.
type exchanges struct {
	// requests lists the device's packets that await an answer, and perhaps those that an unasked PUBREC may have answered.
	requests, perhaps []*peers.Packet
	// repeatedPubrec says that there was one, which nobody can tell from an answer.
	repeatedPubrec bool
	// disconnected says that the device has sent DISCONNECT.
	disconnected bool
	// inFlight holds the PUBLISHes that count against Receive Maximum, and overran says that they have exceeded it.
	inFlight []*peers.Packet
	overran  bool
	// heard lists when the device's packets came, and lastForwarded is that of the latest PUBLISH to be forwarded.
	heard         []time.Duration
	lastForwarded time.Duration
}

func (c *conn) requested(p *peers.Packet) {
	c.heard = append(c.heard, p.In)
	if p.Answer() != 0 {
		c.requests = append(c.requests, p)
	}
	if i := slices.IndexFunc(c.inFlight, func(publish *peers.Packet) bool { return publish.ID == p.ID }); i >= 0 && p.Type == world.Pubrel {
		p.Request = c.inFlight[i]
	}
	c.disconnected = c.disconnected || p.Type == world.Disconnect
	if p.Type == world.Connect {
		c.connect = p
	}
	if p.Type == world.Publish && p.QoS > 0 {
		c.publishes, c.inFlight = append(c.publishes, p), append(c.inFlight, p)
		c.overran = c.overran || len(c.inFlight) > c.broker.ReceiveMax
	}
}

func without(list []*peers.Packet, p *peers.Packet) []*peers.Packet {
	return slices.DeleteFunc(list, func(other *peers.Packet) bool { return other == p })
}

// answered is told of each packet that goes to the device.
func (c *conn) answered(p *peers.Packet) {
	if p.Type == world.Publish || p.Type == world.Pubrel || p.Type == world.Disconnect {
		return
	}
	i := slices.IndexFunc(c.requests, func(r *peers.Packet) bool { return r.Answer() == p.Type && r.ID == p.ID })
	if p.Unasked {
		c.repeatedPubrec = true
		if i >= 0 {
			c.perhaps = append(c.perhaps, c.requests[i])
		}
		return
	}
	if i < 0 {
		// The proxy may have kept the broker's unasked PUBREC for its own, and had no memory to wait for the next.
		if p.Type != world.Pubrec || p.Made || !c.broker.RepeatsPubrec || c.view.limits.Memory == 0 {
			c.fail(OneAnswer, "an answer to nothing", "%v", p)
		}
		return
	}
	request := c.requests[i]
	if c.mustKeepOrder(p, request) && slices.ContainsFunc(c.requests[:i], func(r *peers.Packet) bool { return r.Answer() == p.Type && c.owed(r) }) {
		c.fail(OneAnswer, "an answer overtakes another", "%v", p)
	}
	p.Request, c.requests = request, slices.Delete(c.requests, i, i+1)
	c.streams[rules.Client].waiting = without(c.streams[rules.Client].waiting, request)
	if p.Type == world.Puback || p.Type == world.Pubcomp || p.Refuses() {
		c.inFlight = without(c.inFlight, cmp.Or(request.Request, request))
	}
	if request.Type == world.Publish && !request.Answered && p.Code == 0 {
		c.vouched = append(c.vouched, request)
		c.checkPromise(request)
	}
}

func (c *conn) mustKeepOrder(answer, request *peers.Packet) bool {
	switch {
	case c.ended != [2]bool{}, c.disconnected, c.flushed, c.view.limits.Memory != 0:
		// The end of a connection or of the memory ends each wait, also that for an earlier copy's answer.
		return false
	case answer.Type == world.Pubcomp:
		// The standards give these no order, so the broker's need not wait for its turn, and the proxy's not long.
		return answer.Made && answer.Out-request.In < time.Second
	default:
		return answer.Type != world.Pubrec || !c.repeatedPubrec
	}
}

func (c *conn) owed(request *peers.Packet) bool { return !slices.Contains(c.perhaps, request) }

// checkPromise fails unless the broker has completed an original of a PUBLISH that the proxy has accepted in its place.
func (c *conn) checkPromise(p *peers.Packet) {
	objection := "no original is complete"
	for _, r := range c.broker.Receipts {
		if r.Publish.Content == p.Content && r.Final != nil {
			if objection = c.objection(r, p); objection == "" {
				return
			}
		}
	}
	c.fail(Promise, objection, "%v", p)
}

// objection says why a complete message is no original for a copy, or is "".
func (c *conn) objection(r *peers.Receipt, p *peers.Packet) string {
	original := r.Publish.Message
	switch {
	case r.Final.Code != 0:
		return "the original's last ack had a reason code"
	case original.Owner != p.Message.Owner:
		return "the original is another user's"
	case r.Last < c.doubted && !c.leftForAnotherNode() && !c.mayLackRecord():
		return "the original is from before a resume that found no session, or could not say"
	case p.Retain && r.Final.In != 0 && r.Final.Conn < c.number:
		return "the original is retained, and completed on an earlier connection"
	case p.Expiry > 0 && p.In > c.expiryStart(r, p)+time.Duration(p.Expiry)*time.Second:
		return "the original has expired"
	case original.Born < p.Message.Born && c.movedOn(original, p):
		return "the device had the original's ack, and has sent new content since"
	default:
		return ""
	}
}

// leftForAnotherNode reports whether the device no longer listens here, which this node cannot know at once.
func (c *conn) leftForAnotherNode() bool {
	return slices.ContainsFunc(c.conns[c.number:], func(later *conn) bool { return later.node != c.node && later.connack != nil })
}

// mayLackRecord reports whether a failing store may have hidden from this node that the last resume found no session.
func (c *conn) mayLackRecord() bool {
	return c.StoreFails && slices.ContainsFunc(c.conns, func(other *conn) bool {
		return other.node != c.node && other.number < c.number && other.doubted == c.doubted
	})
}

// movedOn reports whether the proxy could see, ahead of a PUBLISH, that the device had taken a message's one ack and
// then had other content accepted.
func (t *Trial) movedOn(m *peers.Message, p *peers.Packet) bool {
	ack := m.Accepted
	if ack == nil || t.conns[ack.Conn-1].hops[rules.Client].acked < ack.End {
		return false
	}
	sends, newContent := 0, false
	for _, sent := range t.publishes[:slices.Index(t.publishes, p)] {
		if sent.Content == m.Content {
			sends++
		}
		next := sent.Message
		newContent = newContent || sent.Content != m.Content && next.Born >= m.AcceptedAt && sent.Answered && !sent.Dup &&
			next.Accepted != nil && next.Accepted.Conn == sent.Conn && next.AcceptedAt <= p.Sent
	}
	return sends == 1 && newContent
}

// expiryStart is when the broker got a message or, for a proxy that did not see that, when it last got it again.
func (t *Trial) expiryStart(r *peers.Receipt, p *peers.Packet) time.Duration {
	if t.sawBoth(r.Publish, p) {
		return r.First
	}
	return r.Last
}

// settled reports whether each packet of the device has had its answer.
func (c *conn) settled() bool {
	c.checkWaits()
	return !slices.ContainsFunc(c.requests, c.owed)
}

func (c *conn) checkWaits() {
	if c.closed || c.ended != [2]bool{} {
		return
	}
	for _, p := range c.requests {
		if c.owed(p) && c.agenda.Now-max(p.In, c.hops[0].troubledUntil, c.hops[1].troubledUntil) > longestWait {
			c.fail(OneAnswer, "no answer on a link that works", "%v", p)
		}
	}
}

// dropped fails unless the device, or the broker's link, has earned the broker's drop.
func (c *conn) dropped(breach peers.Breach) {
	c.note(c, "the broker drops the device: %s", breach)
	var earned bool
	switch breach {
	case peers.TooManyAtOnce:
		earned = c.overran
	case peers.Silent:
		// The broker has had no packet in this time, so it must have been one in which the proxy had none.
		until := c.agenda.Now - c.latency[rules.Broker]
		from := until - time.Duration(c.connect.KeepAlive)*time.Second*3/2
		// No PINGREQ fits into a packet whose sender has stalled.
		earned = c.hops[rules.Broker].troubledUntil != 0 || c.shut[rules.Broker] || len(c.streams[rules.Client].partial) > 0 ||
			!slices.ContainsFunc(c.heard, func(at time.Duration) bool { return at > from+flowing && at < until-flowing })
	default:
	}
	if !earned {
		c.fail(NoDrop, string(breach), "")
	}
}
