// Package repair simulates a device and a broker behind a proxy that repairs, and checks what a subscriber gets.
// Unlike package model it cannot record a history first, since each edit changes what the peers do next. It drives
// the engine through its public API only.
package repair

import (
	"fmt"
	"runtime/debug"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/model/peers"
	"github.com/mqttwarden/mqttwarden/internal/dev/model/store"
	"github.com/mqttwarden/mqttwarden/internal/dev/model/world"
	"github.com/mqttwarden/mqttwarden/rules"
)

// The streams of a seed, behind those of the peers. Each connection has one from linkStream on, so that twin histories
// meet the same failures.
const (
	trialStream = peers.Streams + iota
	storeStream
	linkStream
)

const (
	// busy is the time in which messages are made and things fail, and longest that by which all must have ended.
	busy    = 8 * time.Second
	longest = busy + 6*peers.Patience
)

// Setup chooses a kind of history.
type Setup struct {
	peers.Kind
	// UniqueTopics declares the device's topics unique.
	UniqueTopics bool
	// Crashes replaces a node now and then. Forgets gives it tiny limits, or hides TCP's acknowledgements.
	Crashes, Forgets bool
	// Nodes is the number of nodes that share a store, or 0 for one without. StoreFails lets it fail.
	Nodes      int
	StoreFails bool

	// Mode is the proxy's. With 0 there is no engine: that is Monitor at less cost, as a test shows.
	Mode rules.Mode
	// Limits are the proxy's, unless it Forgets.
	Limits rules.Limits
	// Engine, if set, takes the place of a new one, and Start is when the history begins for it. Each seed has its own client.
	Engine *rules.Engine
	Start  time.Duration
	// Tracing keeps what Trial.Trace prints.
	Tracing bool
}

// Property is something that must hold in every history.
type Property string

// The properties.
const (
	NoLoss        Property = "no accepted message is lost because of a repair"
	Promise       Property = "a copy is accepted only once a true original is complete"
	OneAnswer     Property = "each packet earns one answer, in order"
	NoDrop        Property = "the broker drops no device for what the proxy did"
	Faithful      Property = "all but a copy passes, in order, and nothing is made up"
	Unchanged     Property = "with no unique topic, legal traffic passes byte for byte"
	BoundedWait   Property = "nothing waits for ever"
	BoundedMemory Property = "an engine without connections holds little"
	KeepsContract Property = "the engine keeps to its API"
)

// Failure is the first breach of a Property in a history.
type Failure struct {
	Property Property
	// Kind is the same for like failures.
	Kind string
}

func (f Failure) String() string { return string(f.Property) + ": " + f.Kind }

// Trial is one history.
type Trial struct {
	Setup
	Seed     uint64
	Failures []Failure
	Outcome

	agenda world.Agenda
	env    peers.Env
	dice   world.Dice
	device *peers.Device
	broker *peers.Broker
	// latency is that of each side's hop to the proxy.
	latency [2]time.Duration
	conns   []*conn
	nodes   []*node
	store   *store.Server
	// visitors counts the other clients that have come and gone.
	visitors int
	// released lists the identifiers of the PUBRELs that the proxy has made.
	released []uint16
	view     view
	crash    crash
	// publishes lists the device's, as they reached the proxy, and vouched those that it accepted in the broker's place.
	publishes, vouched []*peers.Packet
	// inspectors is nil unless the proxy repairs.
	inspectors *inspectors
	// sessionDoubted is when the broker sent the last CONNACK to pass that answered a resume with no session, or could not say.
	sessionDoubted time.Duration
	lines          []line
}

// Run simulates the history of a seed.
func Run(seed uint64, setup Setup) (t *Trial) {
	t = &Trial{Setup: setup, Seed: seed, dice: world.NewDice(seed, trialStream)}
	defer func() {
		if cause := recover(); cause != nil {
			t.fail(KeepsContract, "a panic", "%v\n%s", cause, debug.Stack())
		}
	}()
	t.env = peers.Env{Agenda: &t.agenda, Version: t.DrawVersion(t.dice), Calm: busy}
	t.latency = [2]time.Duration{t.dice.Millis(1, world.Pick(t.dice, 10., 80, 150)), t.dice.Millis(0.1, world.Pick(t.dice, 1., 1, 30))}
	t.startNodes()
	t.device, t.broker = peers.Start(&t.env, t.Kind, seed, t.dial)
	t.broker.Dropped = func(s peers.Socket, breach peers.Breach) { s.(*hop).conn.dropped(breach) }
	t.broker.Note = func(text string) { t.note(nil, "%s", text) }
	if t.Mode == rules.RepairMode {
		t.inspectors = newInspectors(t)
	}
	t.play()
	t.count()
	t.inspectors.compare()
	t.checkMemory()
	if t.store != nil && t.store.Misled {
		t.fail(Promise, "the store called a stale record current", "")
	}
	return t
}

// play runs until the device has finished, has had all its answers and has left.
func (t *Trial) play() {
	t.agenda.Run(busy)
	if !t.runUntil(func() bool { return t.device.Idle() && t.conns[len(t.conns)-1].settled() }) {
		t.fail(BoundedWait, "the device never finishes", "")
	}
	t.device.ShutDown()
	for _, c := range t.conns {
		if !t.runUntil(func() bool { return c.closed }) {
			c.close()
		}
	}
	// The broker reads on, and the store has its last answers to give.
	t.agenda.Run(t.agenda.Now + longestTrouble)
}

func (t *Trial) runUntil(done func() bool) bool {
	for !done() {
		if t.agenda.Now > longest {
			return false
		}
		t.agenda.Run(t.agenda.Now + 500*time.Millisecond)
	}
	return true
}

func (t *Trial) moment() rules.Moment { return rules.Moment{Time: t.agenda.Time().Add(t.Start)} }

func (t *Trial) fail(property Property, kind, format string, args ...any) {
	for _, earlier := range t.Failures {
		if earlier.Property == property {
			return
		}
	}
	t.Failures = append(t.Failures, Failure{property, kind})
	t.note(nil, "FAILS %q: %s. %s", property, kind, fmt.Sprintf(format, args...))
}
