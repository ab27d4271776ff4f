package transcript

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

var (
	defaultClient = netip.MustParseAddr("192.0.2.10")
	brokerAddr    = netip.MustParseAddrPort("192.0.2.1:1883")
)

const (
	firstPort = 40000
	// A split run feeds this many bytes at each end of a packet singly, and the rest in chunks.
	splitEdge  = 200
	splitChunk = 4093
)

// connection stands in for the transport under one rules.Conn.
type connection struct {
	*player
	number int
	// conn is nil until the observer sees something.
	conn    *rules.Conn
	streams [2]stream
	// heard is how much the client had got when its downlink failed.
	heard                             uint64
	deaf, killed, midStream, accepted bool
}

// stream counts the bytes that one side sent.
type stream struct {
	sent, given, cleared, kept, missed uint64
	// adrift says that a gap has hidden where packets start.
	adrift bool
}

// Delivered implements rules.Link.
func (c *connection) Delivered(to rules.Side) (uint64, bool) {
	if to == rules.Client && c.deaf {
		return c.heard, true
	}
	return c.streams[to.Peer()].given, true
}

// Wake implements rules.Link. No script has a store to wait for.
func (c *connection) Wake() {}

func (c *connection) step(step *Step) {
	if step.Kind == Downlink {
		c.deaf, c.heard = !step.On, c.streams[rules.Broker].given+c.streams[rules.Broker].missed
		return
	}
	if c.blind {
		c.miss(step)
		return
	}
	c.observe()
	switch {
	case step.Kind == Send:
		c.send(step)
	case step.Kind == Carrier:
		c.killed = c.conn.Carrier(step.From, c.moment(), step.Fault) || c.killed
	case step.Kind == Assume:
		c.conn.AssumeVersion(step.Version)
	case step.On:
		c.conn.Resume(step.From, c.moment())
	default:
		c.conn.Pause(step.From, c.moment())
	}
}

func (c *connection) miss(step *Step) {
	if c.conn == nil {
		c.midStream = true
		return
	}
	c.streams[step.From].missed += uint64(len(step.Data))
}

// observe opens the connection, or owns up to what was missed, as the next TCP segment would.
func (c *connection) observe() {
	if c.conn == nil {
		origin, named := c.script.Origins[c.number]
		if !named {
			origin.Addr = defaultClient
		}
		c.conn = c.engine.Open(c.moment(), rules.ConnInfo{
			ClientAddr: netip.AddrPortFrom(origin.Addr, uint16(firstPort+c.number)), BrokerAddr: brokerAddr,
			Listener: origin.Listener, MidStream: c.midStream, Link: c,
		})
	}
	for side := range c.streams {
		if s := &c.streams[side]; s.missed > 0 {
			s.given += s.missed
			s.adrift = !c.conn.Gap(rules.Side(side), c.moment(), s.missed)
			s.missed = 0
		}
	}
}

func (c *connection) send(step *Step) {
	s := &c.streams[step.From]
	if s.adrift && step.Name == "raw" {
		c.miss(step)
		return
	}
	s.adrift = false
	s.sent += uint64(len(step.Data))
	c.feed(step.From, step.Data)
	c.accepted = c.accepted || step.Name == "CONNACK" && c.conn.State().Accepted
}

func (c *connection) feed(from rules.Side, data []byte) {
	s := &c.streams[from]
	for done := 0; done < len(data); {
		piece := data[done:][:c.pieceSize(done, len(data))]
		done += len(piece)
		s.given += uint64(len(piece))
		verdict := c.conn.Inspect(from, c.moment(), piece)
		if verdict.Cleared > 0 {
			s.cleared += s.kept + uint64(verdict.Cleared)
			s.kept = 0
		}
		s.kept += uint64(len(piece) - verdict.Cleared)
		c.killed = c.killed || verdict.Kill
		c.release()
	}
}

// release forwards the client's bytes that no longer wait.
func (c *connection) release() {
	if s := &c.streams[rules.Client]; s.kept > 0 {
		waiting := min(s.kept, uint64(c.conn.Held()))
		s.cleared, s.kept = s.cleared+s.kept-waiting, waiting
	}
}

func (c *connection) pieceSize(done, total int) int {
	switch left := total - done; {
	case !c.run.Split:
		return left
	case done < splitEdge || left <= splitEdge:
		return 1
	default:
		return min(splitChunk, left-splitEdge)
	}
}

func (c *connection) deadline() time.Time {
	if c.conn == nil || c.killed {
		return time.Time{}
	}
	return c.conn.Deadline()
}

func (c *connection) tick() {
	c.killed = c.conn.Tick(c.moment())
	c.release()
}

// end closes both directions, and checks that every byte has passed.
func (c *connection) end(first rules.Side) error {
	if c.conn == nil || c.blind {
		return nil
	}
	c.observe()
	c.conn.End(first, c.moment())
	if !c.deaf {
		c.conn.End(first.Peer(), c.moment())
	}
	if c.release(); c.streams[rules.Client].kept > 0 {
		if err := c.advance(patience); err != nil {
			return err
		}
	}
	for side, s := range c.streams {
		if s.cleared != s.sent {
			return fmt.Errorf("%d of the %s's %d bytes were cleared", s.cleared, rules.Side(side), s.sent)
		}
	}
	return nil
}

// checkKill checks what passed of the packet that was stopped, and what the client is told.
func (c *connection) checkKill(step *Step) error {
	if s := c.streams[rules.Client]; step.Kind == Send && step.From == rules.Client {
		if s.cleared >= s.sent {
			return errors.New("the packet passed whole")
		}
		if s.cleared < s.sent-uint64(len(step.Data)) {
			return errors.New("what came before the packet did not pass")
		}
	}
	farewell, _ := c.conn.Farewell()
	if c.accepted && c.conn.State().Protocol == decode.V5 {
		if len(farewell) < 3 || farewell[0] != 0xE0 || farewell[2] < 0x80 {
			return fmt.Errorf("want a DISCONNECT with an error code, got %x", farewell)
		}
	} else if len(farewell) > 0 && (c.accepted || farewell[0] != 0x20) {
		return fmt.Errorf("the client was sent %x", farewell)
	}
	return nil
}
