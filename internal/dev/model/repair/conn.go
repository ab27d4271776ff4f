package repair

import (
	"net/netip"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/model/peers"
	"github.com/mqttwarden/mqttwarden/internal/dev/model/world"
	"github.com/mqttwarden/mqttwarden/rules"
)

var sides = [...]rules.Side{rules.Client, rules.Broker}

// conn is one connection through the proxy. This file does what a proxy must do for the engine, and is its rules.Link.
type conn struct {
	*Trial
	number, place int
	node          *node
	// engine is nil with no Mode.
	engine *rules.Conn
	hops   [2]hop
	audit
	taps [2]*rules.Conn

	mishaps []mishap
	sent    int
	// splits is the chance that a packet is split once more.
	splits   int
	splitter world.Dice
	// dawdle is how long the proxy is busy before it asks for Output, and linger how long it stays half-closed.
	dawdle, linger time.Duration

	// ended says that the proxy has seen a side's end, and shut that it writes no more to it.
	ended, shut              [2]bool
	closed, crashed, flushed bool
	// alarm is when the next Tick is planned.
	alarm time.Duration
}

func (t *Trial) dial() peers.Socket {
	dice := world.NewDice(t.Seed, linkStream+uint64(len(t.conns)))
	c := &conn{Trial: t, number: len(t.conns) + 1, place: dice.IntN(len(t.nodes)), alarm: world.Never, splitter: dice}
	c.node, t.conns = t.nodes[c.place], append(t.conns, c)
	c.splits, c.linger = world.Pick(dice, 0, 0, 20, 50), dice.Millis(2000, 10_000)
	if dice.Chance(10) {
		c.dawdle = dice.Millis(0, 5)
	}
	c.hops[rules.Client].init(c, rules.Client, t.device)
	c.hops[rules.Broker].init(c, rules.Broker, t.broker)
	c.planMishaps(dice)
	if dice.Chance(5) || t.Forgets && dice.Chance(30) {
		t.visit(c.node)
	}
	t.note(c, "opens, on node %d", c.place)
	info := rules.ConnInfo{ClientAddr: netip.AddrPortFrom(deviceAddr, uint16(40000+c.number)), BrokerAddr: brokerAddr}
	c.taps = t.inspectors.open(info)
	if c.node.engine != nil {
		info.Link = c
		c.engine = c.node.engine.Open(t.moment(), info)
	}
	return &c.hops[rules.Client]
}

// Delivered implements rules.Link.
func (c *conn) Delivered(to rules.Side) (uint64, bool) {
	if c.view.balancer {
		return c.hops[to].written, true
	}
	return c.hops[to].acked, !c.view.blind
}

// Wake implements rules.Link.
func (c *conn) Wake() { c.agenda.After(0, c.tick) }

func (c *conn) read(from rules.Side, data []byte, packets []*peers.Packet) {
	if c.closed || c.ended[from] {
		return
	}
	if from == rules.Broker || !c.ended[rules.Broker] {
		c.tap(from, from, data)
	}
	c.came(from, data, packets)
	for range packets {
		c.countDown(c.place)
	}
	if c.engine == nil {
		c.write(from.Peer(), data)
		return
	}
	verdict := c.engine.Inspect(from, c.moment(), data)
	if verdict.Kill || verdict.Hold || verdict.Cleared != len(data) && !verdict.Edited {
		c.fail(KeepsContract, "a kill, a hold or a short verdict", "%+v", verdict)
	}
	c.write(from.Peer(), data[:verdict.Cleared])
	switch {
	case verdict.Edited && c.dawdle > 0:
		c.agenda.After(c.dawdle, c.writeOutput)
	case verdict.Edited:
		c.writeOutput()
	}
	c.setAlarm()
}

func (c *conn) writeOutput() {
	if c.engine == nil || c.closed {
		return
	}
	for _, to := range sides {
		c.write(to, c.engine.Output(to))
	}
	c.dropKeptAcks()
	c.setAlarm()
}

func (c *conn) write(to rules.Side, data []byte) {
	// A broker that has closed reads nothing more.
	if len(data) == 0 || c.shut[to] || to == rules.Broker && c.ended[to] {
		return
	}
	h := &c.hops[to]
	c.tap(to, to.Peer(), data)
	h.written += uint64(len(data))
	whole := false
	c.went(to, data, func(p *peers.Packet, rest int) {
		p.End = h.written - uint64(rest)
		h.outward.send(segment{packet: p, offset: p.End}, 0)
		whole = rest == 0
	})
	if !whole {
		h.outward.send(segment{offset: h.written}, 0)
	}
}

func (c *conn) setAlarm() {
	deadline := c.engine.Deadline()
	if due := deadline.Sub(world.Epoch) - c.Start; !deadline.IsZero() && due < c.alarm {
		c.alarm = due
		c.agenda.At(due, func() {
			if c.alarm == due {
				c.alarm = world.Never
				c.tick()
			}
		})
	}
}

func (c *conn) tick() {
	if c.closed {
		return
	}
	if c.engine.Tick(c.moment()) {
		c.fail(KeepsContract, "a kill by Tick", "")
	}
	if deadline := c.engine.Deadline(); !deadline.IsZero() && !deadline.After(c.moment().Time) {
		c.fail(BoundedWait, "the connection is still due after its Tick", "")
		c.close()
	}
	c.writeOutput()
}

// end is the proxy seeing a side's FIN or reset. It passes that on, and reads the other side until that ends too.
func (c *conn) end(from rules.Side, reset bool) {
	if c.closed || c.ended[from] {
		return
	}
	c.note(c, "the %s's side ends", sideNames[from])
	c.checkWaits()
	c.ended[from] = true
	if reset {
		c.hops[from].outward.stalledUntil = world.Never
	}
	c.endTap(from, from)
	switch {
	case c.engine == nil:
	case reset:
		c.engine.Reset(from, c.moment())
	default:
		c.engine.End(from, c.moment())
	}
	c.writeOutput()
	c.checkPassed(from)
	c.shutDown(from.Peer())
	if c.ended[from.Peer()] {
		c.close()
	} else {
		c.agenda.After(c.linger, c.close)
	}
}

func (c *conn) shutDown(to rules.Side) {
	if !c.shut[to] {
		c.shut[to] = true
		c.endTap(to, to.Peer())
		c.hops[to].outward.send(segment{fin: true}, 0)
	}
}

func (c *conn) close() {
	if c.engine != nil && !c.closed {
		c.engine.Close(c.moment())
	}
	c.closeSockets()
}

func (c *conn) closeSockets() {
	if c.closed {
		return
	}
	c.closed = true
	for _, side := range sides {
		c.shutDown(side)
		c.closeTap(side)
	}
}

// abort ends the connection with its node. After a crash the engine hears nothing more.
func (c *conn) abort(orderly bool) {
	c.crashed = !orderly && !c.closed
	if orderly && c.engine != nil && !c.closed {
		c.flushed = true
		c.engine.Flush(c.moment())
		c.writeOutput()
		c.checkPassed(rules.Client)
		c.close()
	}
	c.closeSockets()
}
