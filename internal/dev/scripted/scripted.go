// Package scripted plays devices and their broker to an engine, with no socket and no clock, for the tests of
// what observes it.
package scripted

import (
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// Engine is for one goroutine. A copy plays to the same rules.Engine from another.
type Engine struct {
	*rules.Engine
	// Now moves on a millisecond with each call to a Conn.
	Now time.Time
	// From is the address of the next connections, and Version their protocol.
	From    netip.Addr
	Version decode.Version
	port    uint16
}

// New returns an engine with the options as each of attach has changed them.
func New(options rules.Options, attach ...func(*rules.Options)) *Engine {
	for _, change := range attach {
		change(&options)
	}
	engine, err := rules.New(options)
	if err != nil {
		panic(err)
	}
	return &Engine{Engine: engine, Now: time.Now().Add(-time.Hour), From: netip.MustParseAddr("192.0.2.10"), Version: decode.V311}
}

func (e *Engine) tick() rules.Moment {
	e.Now = e.Now.Add(time.Millisecond)
	return rules.Moment{Time: e.Now}
}

// Conn is one connection, and its rules.Link.
type Conn struct {
	*rules.Conn
	// Deaf keeps what the broker sends from arriving.
	Deaf bool

	engine  *Engine
	version decode.Version
	arrived [2]atomic.Uint64
	lastID  uint16
}

// Open opens a connection. It fills in the addresses and the Link.
func (e *Engine) Open(info rules.ConnInfo) *Conn {
	e.port++
	c := &Conn{engine: e, version: e.Version}
	info.ClientAddr, info.BrokerAddr, info.Link = netip.AddrPortFrom(e.From, e.port), netip.MustParseAddrPort("192.0.2.1:1883"), c
	c.Conn = e.Engine.Open(e.tick(), info)
	return c
}

// Ask opens a connection and sends its CONNECT.
func (e *Engine) Ask(connect encode.Connect) *Conn {
	return e.Open(rules.ConnInfo{}).Send(encode.Packet{Type: decode.Connect, Connect: connect})
}

// Connect opens an accepted connection with a clean session.
func (e *Engine) Connect(clientID string) *Conn {
	return e.Ask(encode.Connect{ClientID: clientID, Clean: true}).Receive(encode.Packet{Type: decode.Connack})
}

// Resume opens an accepted connection with a lasting session.
func (e *Engine) Resume(clientID string, present bool) *Conn {
	connack := encode.Packet{Type: decode.Connack}
	if present {
		connack.AckFlags = 1
	}
	return e.Ask(encode.Connect{ClientID: clientID}).Receive(connack)
}

// Delivered implements rules.Link.
func (c *Conn) Delivered(to rules.Side) (uint64, bool) { return c.arrived[to].Load(), true }

// Wake implements rules.Link.
func (c *Conn) Wake() {}

// Pass gives the engine bytes from a side.
func (c *Conn) Pass(from rules.Side, data []byte) {
	if verdict := c.Inspect(from, c.engine.tick(), data); from == rules.Client || !c.Deaf {
		c.arrived[from.Peer()].Add(uint64(verdict.Cleared))
	}
}

func (c *Conn) play(from rules.Side, packets []encode.Packet) *Conn {
	for _, p := range packets {
		p.Version = c.version
		c.Pass(from, p.Bytes())
	}
	return c
}

// Send plays packets of the client.
func (c *Conn) Send(packets ...encode.Packet) *Conn { return c.play(rules.Client, packets) }

// Receive plays packets of the broker.
func (c *Conn) Receive(packets ...encode.Packet) *Conn { return c.play(rules.Broker, packets) }

// Publish plays a QoS 1 message and its ack for each payload.
func (c *Conn) Publish(topic string, payloads ...string) *Conn {
	for _, payload := range payloads {
		c.lastID = c.lastID%30_000 + 1
		c.Send(Message(c.lastID, topic, payload)).Receive(encode.Packet{Type: decode.Puback, ID: c.lastID})
	}
	return c
}

// Message returns a PUBLISH at QoS 1.
func Message(id uint16, topic, payload string) encode.Packet {
	return encode.Packet{Type: decode.Publish, QoS: 1, ID: id, Topic: topic, Payload: []byte(payload)}
}

// Refuse answers the CONNECT with an error, and closes.
func (c *Conn) Refuse(code uint8) {
	c.Receive(encode.Packet{Type: decode.Connack, Code: code}).HangUp(rules.Broker)
}

// Disconnect ends the connection in good order.
func (c *Conn) Disconnect() { c.Send(encode.Packet{Type: decode.Disconnect}).HangUp(rules.Client) }

// HangUp closes both sides, one of them first.
func (c *Conn) HangUp(first rules.Side) {
	c.End(first, c.engine.tick())
	c.End(first.Peer(), c.engine.tick())
	c.Close(c.engine.tick())
}
