package repair

import (
	"bytes"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/model/peers"
	"github.com/mqttwarden/mqttwarden/internal/dev/model/world"
	"github.com/mqttwarden/mqttwarden/rules"
)

// flowing is the longest that a packet may stay in the proxy without having waited.
const flowing = 10 * time.Millisecond

// audit matches what the proxy writes with what it has read, and so tells the packets that it forwards from its own.
type audit struct {
	// streams is indexed by the sender.
	streams [2]stream
	// connack is nil until one has accepted the device, and doubted is Trial.sessionDoubted as of then.
	connect, connack *peers.Packet
	doubted          time.Duration
	exchanges
}

type stream struct {
	// waiting lists the packets that have come, and are neither forwarded nor answered.
	waiting []*peers.Packet
	// unwritten is what has come and not gone, while all must pass unchanged. partial is the start of a packet that has gone.
	unwritten, partial []byte
	// unfinished counts the bytes that have come of a packet whose end has not.
	unfinished int
}

func (t *Trial) mustNotEdit() bool {
	return t.Mode == rules.Monitor || t.Mode != 0 && !t.UniqueTopics && t.device.Retry.Legal() && !t.device.Rebooted
}

func (c *conn) came(from rules.Side, data []byte, packets []*peers.Packet) {
	s := &c.streams[from]
	if c.mustNotEdit() {
		s.unwritten = append(s.unwritten, data...)
	}
	s.unfinished += len(data)
	for _, p := range packets {
		p.In, s.unfinished = c.agenda.Now, s.unfinished-len(p.Raw)
		s.waiting = append(s.waiting, p)
		c.noteIn(from, p)
		switch {
		case from == rules.Client:
			c.requested(p)
		case p.Type == world.Connack && !p.Refuses():
			if !c.connect.Clean && !p.Present {
				c.sessionDoubted = max(c.sessionDoubted, p.Sent)
			}
			c.connack, c.doubted = p, c.sessionDoubted
		}
	}
}

// went calls each for the packets that end in data, with the number of bytes behind them.
func (c *conn) went(to rules.Side, data []byte, each func(p *peers.Packet, rest int)) {
	s := &c.streams[to.Peer()]
	if c.mustNotEdit() {
		var same bool
		if s.unwritten, same = bytes.CutPrefix(s.unwritten, data); !same {
			c.fail(Unchanged, "other bytes go to the "+sideNames[to], "%.40x", data)
		}
	}
	if len(s.partial) > 0 {
		data = append(s.partial, data...)
	}
	for frame := peers.Frame(data); frame != nil; frame = peers.Frame(data) {
		data = data[len(frame):]
		if p := c.identify(to, frame); p != nil {
			c.noteOut(to, p)
			c.check(to, p)
			each(p, len(data))
		}
	}
	s.partial = append(s.partial[:0], data...)
}

// identify returns the packet that a frame forwards, or a new one that is Made.
func (c *conn) identify(to rules.Side, frame []byte) *peers.Packet {
	s := &c.streams[to.Peer()]
	if i := slices.IndexFunc(s.waiting, func(p *peers.Packet) bool { return bytes.Equal(p.Raw, frame) }); i >= 0 {
		return c.forward(s, i)
	}
	p := peers.Parse(bytes.Clone(frame), c.env.Version)
	if p == nil || to == rules.Client && p.Answer() != 0 || to == rules.Broker && p.Answer() == 0 && p.Type != world.Publish {
		c.fail(Faithful, "bytes for the "+sideNames[to]+" that no repair calls for", "%.40x", frame)
		return nil
	}
	p.Passage = peers.Passage{Conn: c.number, In: c.agenda.Now, Out: c.agenda.Now, Made: true}
	if p.Type != world.Publish {
		return p
	}
	sameContent := func(other *peers.Packet) bool {
		content := other.Content
		if p.OmitTopic {
			content.Topic = ""
		}
		return other.Type == world.Publish && content == p.Content && other.Expiry == p.Expiry && other.Alias == p.Alias
	}
	// A packet that has only gained its topic or lost DUP is still the device's.
	if i := slices.IndexFunc(s.waiting, func(other *peers.Packet) bool { return sameContent(other) && other.ID == p.ID && (other.Dup || !p.Dup) }); i >= 0 {
		own := c.forward(s, i)
		own.Raw, own.Alias, own.OmitTopic, own.Dup = p.Raw, p.Alias, p.OmitTopic, p.Dup
		return own
	}
	if i := slices.IndexFunc(c.publishes, func(other *peers.Packet) bool { return c.mapsAliasFor(p, other) }); i >= 0 {
		p.Request, p.Message = c.publishes[i], c.publishes[i].Message
		return p
	}
	// A restored copy can equal a later packet of the device byte for byte, and have been taken for that.
	candidates := slices.Concat(s.waiting, c.requests)
	i := slices.IndexFunc(candidates, sameContent)
	if i < 0 {
		c.fail(Faithful, "a PUBLISH that the device is not waiting with", "%v", p)
		return nil
	}
	p.Request = candidates[i]
	p.Message, p.Topic = p.Request.Message, p.Request.Topic
	return p
}

// mapsAliasFor reports whether p is a withheld copy that goes out at QoS 0, only for the sake of its Topic Alias.
// That takes a packet with no room for the topic, one that the proxy cannot read, or a lack of memory.
func (c *conn) mapsAliasFor(p, withheld *peers.Packet) bool {
	content := withheld.Content
	content.QoS, content.Retain = 0, false
	needed := c.broker.PacketSize > 0 || c.view.limits.HeaderBytes > 0 || c.view.limits.Memory > 0
	return needed && withheld.Conn == c.number && withheld.Out == 0 && p.Alias != 0 && p.Alias == withheld.Alias && p.Content == content
}

// dropKeptAcks runs once all output is written. An ack of the broker's that has not gone by then was for the proxy.
func (c *conn) dropKeptAcks() {
	if s := &c.streams[rules.Broker]; !c.mustNotEdit() {
		s.waiting = slices.DeleteFunc(s.waiting, func(p *peers.Packet) bool {
			return p.Type == world.Puback || p.Type == world.Pubrec || p.Type == world.Pubcomp || p.Type == world.Pingresp
		})
	}
}

func (c *conn) forward(s *stream, i int) *peers.Packet {
	p := s.waiting[i]
	s.waiting, p.Out = slices.Delete(s.waiting, i, i+1), c.agenda.Now
	return p
}

// check is told of each packet as it goes.
func (c *conn) check(to rules.Side, p *peers.Packet) {
	if p.Made && c.connack == nil {
		c.fail(Promise, "a packet is made ahead of CONNACK", "%v", p)
	}
	if to == rules.Client {
		c.answered(p)
		return
	}
	if p.Made && p.Type == world.Pubrel {
		c.released = append(c.released, p.ID)
	}
	switch p.Type {
	case world.Publish, world.Disconnect:
		c.checkOrder(p)
	case world.Pingreq, world.Puback, world.Pubrec, world.Pubcomp:
		// Behind a packet that may be legal, or may be anything until a store answers, the order of the bytes comes first.
		if c.connack != nil && c.UniqueTopics && c.Nodes == 0 && p.Out > max(p.In, c.connack.In)+flowing {
			c.fail(BoundedWait, "a ping or an ack has waited", "%v", p)
		}
	default:
	}
}

// checkOrder fails if a packet overtakes a message that the broker has yet to get.
func (c *conn) checkOrder(p *peers.Packet) {
	if p.Made || p.QoS > 0 && c.isCopy(p) {
		return
	}
	if c.lastForwarded > p.In {
		c.fail(Faithful, "a PUBLISH was overtaken", "%v", p)
	}
	c.lastForwarded = p.In
}

// checkPassed fails if a side has ended, and something that it sent is left in the proxy which no repair may keep.
func (c *conn) checkPassed(from rules.Side) {
	if c.shut[from.Peer()] || c.ended[from.Peer()] {
		return
	}
	if s := &c.streams[from]; s.unfinished == 0 && len(s.partial) > 0 {
		c.fail(Faithful, "the end of a packet is left behind", "")
	}
	for _, p := range c.streams[from].waiting {
		mayStay := from == rules.Client && (p.Type == world.Pubrel || p.Type == world.Publish && p.QoS > 0 && c.isCopy(p))
		if c.mustNotEdit() {
			c.fail(Unchanged, "a packet is left behind", "%v", p)
		} else if !mayStay {
			c.fail(Faithful, "a packet is left behind", "%v", p)
		}
	}
}

// isCopy reports whether the proxy has had the content of a PUBLISH before.
func (t *Trial) isCopy(p *peers.Packet) bool {
	return t.publishes[slices.IndexFunc(t.publishes, func(other *peers.Packet) bool { return other.Content == p.Content })] != p
}
