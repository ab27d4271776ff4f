// Package model shows simulated histories to the engine, and compares its findings with the truth.
package model

import (
	"net/netip"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/model/store"
	"github.com/mqttwarden/mqttwarden/internal/dev/model/world"
	"github.com/mqttwarden/mqttwarden/rules"
)

// The independent streams of a seed. The world has stream 0.
const (
	viewStream = iota + 1
	storeStream
)

var (
	clientAddr = netip.MustParseAddr("192.0.2.10")
	brokerAddr = netip.MustParseAddrPort("192.0.2.1:1883")
)

// View says what the inspector misses. The zero value misses nothing.
type View struct {
	// Start is when it starts. It joins the connections that are open by then in mid-stream.
	Start time.Duration
	// Gaps is the percentage of packets that a capture drops.
	Gaps int
	// Balancer puts something in front that acknowledges every TCP segment itself.
	Balancer bool
	Limits   rules.Limits
}

func drawView(dice world.Dice, nodes int) (view View) {
	view.Balancer = dice.Chance(5)
	if dice.Chance(10) {
		tiny := func(choices ...int) int { return world.Pick(dice, append(choices, 0)...) }
		view.Limits = rules.Limits{
			Sessions: tiny(1), History: tiny(1, 2, 4), TotalHistory: tiny(2, 8), HeaderBytes: tiny(48),
			EarlyPackets: tiny(1, 2), AliasBytes: tiny(8), SubscriptionBytes: tiny(8),
		}
	}
	if nodes > 1 {
		return view
	}
	if dice.Chance(10) {
		view.Start = dice.Millis(0, 6000)
	}
	if dice.Chance(5) {
		view.Gaps = world.Pick(dice, 2, 10)
	}
	return view
}

// Setup chooses a kind of history, and how it is judged.
type Setup struct {
	world.Options
	// Setting is that of resend-new-id.
	Setting rules.Setting
}

// Trial is one history as an inspector judged it.
type Trial struct {
	*world.History
	View View
	// Findings have the number of their event, from 1, in Frame.
	Findings []rules.Finding
	// Outside names the assumption that the history breaks, if any.
	Outside world.Assumption
	// Misled says that the store called a record current that was not the last connection's.
	Misled bool

	setting rules.Setting
	agenda  world.Agenda
	dice    world.Dice
	nodes   []*node
	store   *store.Server
	taps    []*tap
	// missed marks the events that the inspector did not see.
	missed []bool
}

// Run simulates the history of a seed and judges it.
func Run(seed uint64, setup Setup) *Trial {
	t := newTrial(seed, setup)
	t.judge()
	return t
}

func newTrial(seed uint64, setup Setup) *Trial {
	dice := world.NewDice(seed, viewStream)
	history := world.Simulate(seed, setup.Options)
	return &Trial{History: history, View: drawView(dice, setup.Nodes), setting: setup.Setting, dice: dice, missed: make([]bool, len(history.Events))}
}

func (t *Trial) judge() {
	t.taps = make([]*tap, len(t.Conns))
	if t.Nodes > 1 {
		// A proxy joins the store before it listens.
		t.agenda.Now = -time.Second
		t.store = store.New(&t.agenda, world.NewDice(t.Seed, storeStream), t.Nodes, t.Failing, world.Busy)
	}
	for i := range max(t.Nodes, 1) {
		t.nodes = append(t.nodes, t.newNode(i))
	}
	for i, event := range t.Events {
		t.agenda.Run(event.At)
		t.play(i, event)
	}
	t.agenda.Run(world.Length)
	for _, tap := range t.taps {
		if tap != nil {
			tap.close()
		}
	}
	t.Misled = t.store != nil && t.store.Misled
	t.Outside = t.Breaks(world.Sight{Start: t.sawStart, Acks: !t.View.Balancer})
}

func (t *Trial) sawStart(conn int) bool { return t.taps[conn] != nil && !t.taps[conn].midStream }

func (t *Trial) play(i int, event world.Event) {
	switch {
	case event.At < t.View.Start:
		t.missed[i] = true
	case event.Kind == world.Crash || event.Kind == world.Restart:
		t.replaceNode(event.Conn, event.Kind == world.Restart)
	case event.Kind == world.Open:
		t.revealGaps()
		t.crowd(t.nodes[t.Conns[event.Conn].Node])
		t.taps[event.Conn] = t.newTap(event.Conn, false)
	case t.taps[event.Conn] != nil:
		t.taps[event.Conn].play(i, event)
	case event.Kind == world.Pass:
		t.taps[event.Conn] = t.newTap(event.Conn, true)
		t.taps[event.Conn].play(i, event)
	}
}

// revealGaps stands for TCP's repeats and acknowledgements, which show a gap before the client is back.
func (t *Trial) revealGaps() {
	for _, tap := range t.taps {
		if tap != nil {
			tap.reveal(rules.Client)
			tap.reveal(rules.Broker)
		}
	}
}

// crowd lets another client come and go, so that small limits evict something.
func (t *Trial) crowd(n *node) {
	if t.View.Limits == (rules.Limits{}) || t.store != nil || t.dice.Chance(60) {
		return
	}
	at := rules.Moment{Time: t.agenda.Time()}
	conn := n.engine.Open(at, rules.ConnInfo{ClientAddr: netip.AddrPortFrom(clientAddr.Next(), 1), BrokerAddr: brokerAddr})
	defer conn.Close(at)
	name := "other" + at.Time.Format("05.000000")
	conn.Inspect(rules.Client, at, wireBytes(&world.Packet{Type: world.Connect, ClientID: name}, 4))
	conn.Inspect(rules.Broker, at, wireBytes(&world.Packet{Type: world.Connack}, 4))
	for id := range uint16(3) {
		content := world.Content{Topic: name, Payload: int(id), QoS: 1}
		conn.Inspect(rules.Client, at, wireBytes(&world.Packet{Type: world.Publish, ID: id + 1, Content: content}, 4))
		conn.Inspect(rules.Broker, at, wireBytes(&world.Packet{Type: world.Puback, ID: id + 1}, 4))
	}
}
