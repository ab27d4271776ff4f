package repair

import (
	"net/netip"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/model/peers"
	"github.com/mqttwarden/mqttwarden/internal/dev/model/store"
	"github.com/mqttwarden/mqttwarden/internal/dev/model/world"
	"github.com/mqttwarden/mqttwarden/rules"
)

var (
	deviceAddr = netip.MustParseAddr("192.0.2.10")
	brokerAddr = netip.MustParseAddrPort("192.0.2.1:1883")
)

// The session of a device that has left may hold so much, and so much more for each PUBLISH. As a rule that is less than
// one large payload.
const (
	sessionBytes = 12 << 10
	publishBytes = 256
	visitorBytes = 3 << 10
)

// view says what the proxy misses. The zero value misses nothing.
type view struct {
	limits rules.Limits
	// balancer acknowledges every TCP segment at once, and blind leaves the proxy no way to ask.
	balancer, blind bool
}

func drawView(dice world.Dice) view {
	if dice.Chance(30) {
		balancer := dice.Chance(50)
		return view{balancer: balancer, blind: !balancer}
	}
	tiny := func(choices ...int) int { return world.Pick(dice, append(choices, 0, 0)...) }
	return view{limits: rules.Limits{
		Sessions: tiny(1), History: tiny(1, 2, 4), TotalHistory: tiny(2, 8), EarlyPackets: tiny(1, 2), AliasBytes: tiny(8),
		HeaderBytes: tiny(32, 0), Memory: tiny(1, 2<<10, 16<<10),
	}}
}

// node is one process of the proxy.
type node struct {
	// engine is nil with no Mode, and shared with no store.
	engine *rules.Engine
	shared *store.Node
}

// Policy returns that of the proxy.
func (s Setup) Policy() rules.Policy {
	policy := rules.Policy{Mode: s.Mode}
	if s.UniqueTopics {
		policy.Rules = map[string]rules.Setting{"resend-new-id": {UniqueTopics: &[]string{peers.UniqueFilter}}}
	}
	return policy
}

func (t *Trial) startNodes() {
	if t.view.limits = t.Limits; t.Forgets {
		t.view = drawView(t.dice)
	}
	if t.Nodes > 0 && t.Mode != 0 {
		// A proxy joins the store before it listens.
		t.agenda.Now = -time.Second
		t.store = store.New(&t.agenda, world.NewDice(t.Seed, storeStream), t.Nodes, t.StoreFails, busy)
	}
	for place := range max(t.Nodes, 1) {
		t.nodes = append(t.nodes, t.newNode(place))
	}
	t.agenda.Run(0)
	if t.Crashes {
		for range world.Pick(t.dice, 1, 1, 2, 4) {
			t.planCrash()
		}
	}
}

func (t *Trial) newNode(place int) *node {
	n := &node{engine: t.Engine}
	if t.Mode == 0 || n.engine != nil {
		return n
	}
	options := rules.Options{Policy: t.Policy(), Limits: t.view.limits, Edits: true}
	if t.Tracing {
		options.Report = func(f rules.Finding) { t.noteFinding("the proxy", &f) }
	}
	if t.store != nil {
		n.shared = t.store.Join(place, t.view.limits != rules.Limits{})
		options.Store = n.shared
	}
	n.engine = newEngine(options)
	return n
}

func newEngine(options rules.Options) *rules.Engine {
	engine, err := rules.New(options)
	if err != nil {
		panic(err) // The policies here are valid.
	}
	engine.SetSeed([16]byte{1})
	return engine
}

// planCrash arms a crash, which the next packet sets off: one in a quiet moment would test little.
func (t *Trial) planCrash() {
	orderly, packets := t.dice.Chance(25), 1+t.dice.IntN(6)
	t.agenda.At(t.dice.Millis(0, float64(busy.Milliseconds())), func() { t.crash = crash{packets, orderly} })
}

// crash is the end of a node, so many packets from now.
type crash struct {
	packets int
	orderly bool
}

// countDown is told of each packet that reaches a node.
func (t *Trial) countDown(place int) {
	if t.crash.packets--; t.crash.packets == 0 && t.agenda.Now < busy {
		orderly := t.crash.orderly
		t.agenda.After(0, func() { t.replaceNode(place, orderly) })
	}
}

func (t *Trial) replaceNode(place int, orderly bool) {
	t.note(nil, "node %d %s", place, map[bool]string{false: "crashes", true: "restarts"}[orderly])
	old := t.nodes[place]
	for _, c := range t.conns {
		if c.node == old {
			c.abort(orderly)
		}
	}
	if old.shared != nil {
		old.shared.Stop(orderly)
	}
	t.nodes[place] = t.newNode(place)
}

// visit has another client publish what the device last did, and leave. It must share no history with the device, and
// under small limits it evicts some.
func (t *Trial) visit(n *node) {
	messages := t.device.Messages
	if n.engine == nil || n.shared != nil || len(messages) == 0 {
		return
	}
	t.visitors++
	at, version := t.moment(), t.env.Version
	conn := n.engine.Open(at, rules.ConnInfo{ClientAddr: netip.AddrPortFrom(deviceAddr.Next(), 1), BrokerAddr: brokerAddr})
	defer conn.Close(at)
	content := messages[len(messages)-1].Content
	content.Size = min(content.Size, 1)
	script := []peers.Packet{
		{Type: world.Connect, ClientID: "other" + at.Time.Format("150405.000000"), Username: "user", Expiry: 60}, {Type: world.Connack},
		{Type: world.Publish, ID: 1, Content: content}, {Type: world.Pubrec, ID: 1}, {Type: world.Pubrel, ID: 1}, {Type: world.Pubcomp, ID: 1},
	}
	if content.QoS < 2 {
		script[2].QoS, script[3].Type, script = 1, world.Puback, script[:4]
	}
	var sent, passed int
	for i := range script {
		from, data := rules.Side(i%2), script[i].Encode(version)
		sent, passed = sent+len(data), passed+conn.Inspect(from, at, data).Cleared+len(conn.Output(from.Peer()))
	}
	if passed != sent {
		t.fail(Promise, "another client's message is taken for a copy", "%v", &script[2])
	}
}

func (t *Trial) checkMemory() {
	for _, n := range t.nodes {
		if n.engine != nil && t.Engine == nil {
			if used := n.engine.Stats().Memory; used > sessionBytes+publishBytes*len(t.publishes)+visitorBytes*t.visitors {
				t.fail(BoundedMemory, "memory is held", "%d bytes", used)
			}
		}
	}
}
