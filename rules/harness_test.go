package rules_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// testEngine drives an engine through its Go interface, for what a transcript cannot say.
type testEngine struct {
	*rules.Engine
	now      time.Time
	findings []rules.Finding
	port     uint16
	// brokerAddr, if set, is where the next connections go, to a broker with no name.
	brokerAddr netip.AddrPort
}

func newTestEngine(tb testing.TB, options rules.Options) *testEngine {
	tb.Helper()
	e := &testEngine{now: time.Unix(1_700_000_000, 0)}
	options.Report = func(f rules.Finding) { e.findings = append(e.findings, f) }
	var err error
	e.Engine, err = rules.New(options)
	require.NoError(tb, err)
	return e
}

func enforcing() rules.Options { return rules.Options{Policy: rules.Policy{Mode: rules.Enforce}} }

func (e *testEngine) at() rules.Moment { return rules.Moment{Time: e.now} }

func (e *testEngine) wait(d time.Duration) { e.now = e.now.Add(d) }

// verdicts returns each finding as "rule confidence action".
func (e *testEngine) verdicts() []string {
	var all []string
	for _, f := range e.findings {
		all = append(all, f.Rule+" "+f.Confidence.String()+" "+f.Action.String())
	}
	return all
}

// testConn is one connection of a testEngine, and its Link.
type testConn struct {
	*rules.Conn
	engine  *testEngine
	version decode.Version
	// arrived counts the bytes that reached each side, which stops for the client while downlinkDead is set.
	arrived      [2]uint64
	downlinkDead bool
	asked, woke  int
}

func (e *testEngine) open(version decode.Version) *testConn {
	e.port++
	c := &testConn{engine: e, version: version}
	info := rules.ConnInfo{ClientAddr: netip.AddrPortFrom(netip.MustParseAddr("192.0.2.10"), e.port), Listener: "plant", Link: c}
	if info.BrokerAddr = e.brokerAddr; !e.brokerAddr.IsValid() {
		info.BrokerName = "broker"
	}
	c.Conn = e.Open(e.at(), info)
	return c
}

// connect opens an accepted connection.
func (e *testEngine) connect(version decode.Version, clientID string, clean, present bool) *testConn {
	c := e.open(version)
	c.send(connect(clientID, clean))
	c.receive(connack(present))
	return c
}

func (c *testConn) Delivered(to rules.Side) (uint64, bool) {
	c.asked++
	return c.arrived[to], true
}

func (c *testConn) Wake() { c.woke++ }

func (c *testConn) encode(packets ...encode.Packet) (data []byte) {
	for _, p := range packets {
		p.Version = c.version
		data = append(data, p.Bytes()...)
	}
	return data
}

func (c *testConn) pass(from rules.Side, data []byte) rules.Verdict {
	verdict := c.Inspect(from, c.engine.at(), data)
	if from == rules.Client || !c.downlinkDead {
		c.arrived[from.Peer()] += uint64(verdict.Cleared)
	}
	return verdict
}

func (c *testConn) send(packets ...encode.Packet) rules.Verdict {
	return c.pass(rules.Client, c.encode(packets...))
}

func (c *testConn) receive(packets ...encode.Packet) rules.Verdict {
	return c.pass(rules.Broker, c.encode(packets...))
}

// runTimer lets time pass up to the connection's deadline, and reports whether it is killed then.
func (c *testConn) runTimer() (kill bool) {
	if deadline := c.Deadline(); deadline.After(c.engine.now) {
		c.engine.now = deadline
	}
	return c.Tick(c.engine.at())
}

// renumber re-sends the message of leaveUnacked as 8, and waits out the time for its original.
func (c *testConn) renumber() {
	c.send(again(publish(8, "open")))
	c.engine.wait(time.Second)
	c.Tick(c.engine.at())
}

func (c *testConn) hangUp() {
	c.End(rules.Client, c.engine.at())
	c.End(rules.Broker, c.engine.at())
	c.Close(c.engine.at())
}

func publish(id uint16, payload string) encode.Packet {
	return encode.Packet{Type: decode.Publish, QoS: 1, ID: id, Topic: "plant/valve", Payload: []byte(payload)}
}

func again(p encode.Packet) encode.Packet {
	p.Dup = true
	return p
}

func puback(id uint16) encode.Packet { return encode.Packet{Type: decode.Puback, ID: id} }

func connect(clientID string, clean bool) encode.Packet {
	return encode.Packet{
		Type: decode.Connect, Connect: encode.Connect{ClientID: clientID, Clean: clean},
		Properties: []encode.Property{encode.Number(decode.SessionExpiry, 3600)},
	}
}

func connack(present bool) encode.Packet {
	p := encode.Packet{Type: decode.Connack}
	if present {
		p.AckFlags = 1
	}
	return p
}

// leaveUnacked ends a new lasting session with message 7 unanswered.
func (e *testEngine) leaveUnacked(clientID string) {
	c := e.connect(decode.V311, clientID, false, false)
	c.send(publish(7, "open"))
	c.hangUp()
}
