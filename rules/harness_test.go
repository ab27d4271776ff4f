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

// lab drives an engine through its Go interface, for what a transcript cannot say.
type lab struct {
	*rules.Engine
	now      time.Time
	findings []rules.Finding
	port     uint16
	// brokerAddr, if set, is where the next connections go, to a broker with no name.
	brokerAddr netip.AddrPort
}

func newLab(tb testing.TB, options rules.Options) *lab {
	tb.Helper()
	l := &lab{now: time.Unix(1_700_000_000, 0)}
	options.Report = func(f rules.Finding) { l.findings = append(l.findings, f) }
	var err error
	l.Engine, err = rules.New(options)
	require.NoError(tb, err)
	return l
}

func enforcing() rules.Options { return rules.Options{Policy: rules.Policy{Mode: rules.Enforce}} }

func (l *lab) at() rules.Moment { return rules.Moment{Time: l.now} }

func (l *lab) wait(d time.Duration) { l.now = l.now.Add(d) }

// verdicts returns each finding as "rule confidence action".
func (l *lab) verdicts() []string {
	var all []string
	for _, f := range l.findings {
		all = append(all, f.Rule+" "+f.Confidence.String()+" "+f.Action.String())
	}
	return all
}

// line is one connection of a lab, and its Link.
type line struct {
	*rules.Conn
	lab     *lab
	version decode.Version
	// arrived counts the bytes that reached each side, which stops while deaf.
	arrived     [2]uint64
	deaf        bool
	asked, woke int
}

func (l *lab) open(version decode.Version) *line {
	l.port++
	c := &line{lab: l, version: version}
	info := rules.ConnInfo{ClientAddr: netip.AddrPortFrom(netip.MustParseAddr("192.0.2.10"), l.port), Listener: "plant", Link: c}
	if info.BrokerAddr = l.brokerAddr; !l.brokerAddr.IsValid() {
		info.BrokerName = "broker"
	}
	c.Conn = l.Open(l.at(), info)
	return c
}

// connect opens an accepted connection.
func (l *lab) connect(version decode.Version, clientID string, clean, present bool) *line {
	c := l.open(version)
	c.send(connect(clientID, clean))
	c.receive(connack(present))
	return c
}

func (c *line) Delivered(to rules.Side) (uint64, bool) {
	c.asked++
	return c.arrived[to], true
}

func (c *line) Wake() { c.woke++ }

func (c *line) encode(packets ...encode.Packet) (data []byte) {
	for _, p := range packets {
		p.Version = c.version
		data = append(data, p.Bytes()...)
	}
	return data
}

func (c *line) pass(from rules.Side, data []byte) rules.Verdict {
	verdict := c.Inspect(from, c.lab.at(), data)
	if from == rules.Client || !c.deaf {
		c.arrived[from.Peer()] += uint64(verdict.Cleared)
	}
	return verdict
}

func (c *line) send(packets ...encode.Packet) rules.Verdict {
	return c.pass(rules.Client, c.encode(packets...))
}

func (c *line) receive(packets ...encode.Packet) rules.Verdict {
	return c.pass(rules.Broker, c.encode(packets...))
}

// runTimer lets time pass up to the connection's deadline, and reports whether it is killed then.
func (c *line) runTimer() (kill bool) {
	if deadline := c.Deadline(); deadline.After(c.lab.now) {
		c.lab.now = deadline
	}
	return c.Tick(c.lab.at())
}

// renumber re-sends the message of leaveOwed as 8, and waits out the time for its original.
func (c *line) renumber() {
	c.send(again(publish(8, "open")))
	c.lab.wait(time.Second)
	c.Tick(c.lab.at())
}

func (c *line) hangUp() {
	c.End(rules.Client, c.lab.at())
	c.End(rules.Broker, c.lab.at())
	c.Close(c.lab.at())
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

// leaveOwed ends a new lasting session with message 7 unanswered.
func (l *lab) leaveOwed(clientID string) {
	c := l.connect(decode.V311, clientID, false, false)
	c.send(publish(7, "open"))
	c.hangUp()
}
