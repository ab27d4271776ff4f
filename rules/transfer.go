package rules

import (
	"math"
	"time"

	"github.com/mqttwarden/mqttwarden/rules/internal/join"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/session"
)

// importPatience is how long a CONNECT waits for a session that the other engine has in use.
const importPatience = time.Second

// SessionState is what an Export tells of one session. It holds no name, topic, payload or password.
type SessionState struct {
	Key [2]uint64
	// InUse says that a connection has the session. A later state follows when it lets go.
	InUse bool
	// Record is the one that a Store would get, and Extra has more. Each carries its version.
	Record, Extra []byte
}

// Export hands an engine's sessions to another engine, as in an upgrade: first all of them, and then each
// change while its own connections go on. Engines with a Store need none. It is safe for concurrent use.
type Export struct {
	engine *Engine
	due    chan struct{}
}

// Export starts one. An engine has one at most, until that is closed.
func (e *Engine) Export() *Export {
	x := &Export{engine: e, due: make(chan struct{}, 1)}
	e.sessions.StartExport(func() {
		select {
		case x.due <- struct{}{}:
		default:
		}
	})
	return x
}

// Seed is what Engine.Import needs.
func (x *Export) Seed() uint64 { return x.engine.seed.Load() }

// Next returns some of the states that are due, a megabyte or so at most. The other engine must get them in order.
func (x *Export) Next(at Moment) (states []SessionState) {
	const batchBytes, stateBytes = 1 << 20, 256
	for size := 0; size < batchBytes; {
		s, found := x.engine.sessions.ExportNext(x.Seed(), at.Time.UnixNano())
		if !found {
			break
		}
		states = append(states, SessionState{[2]uint64{s.Key.Lo, s.Key.Hi}, s.InUse, s.Record, s.Extra})
		size += stateBytes + len(s.Record)
	}
	return states
}

// Due receives when Next, which had returned none, may have more.
func (x *Export) Due() <-chan struct{} { return x.due }

// Close ends the export. The engine has lost nothing by it.
func (x *Export) Close() { x.engine.sessions.StopExport() }

// Import takes the sessions of an Export. A CONNECT for one that is in use there waits for it as for a Store, and
// is judged leniently if it does not come. It is safe for concurrent use.
type Import struct{ engine *Engine }

// Import starts one, with the Export's seed. Call it before the engine's first connection, and Close it.
func (e *Engine) Import(seed uint64) *Import {
	e.seed.Store(seed)
	return &Import{e}
}

// Add takes what Export.Next has returned.
func (i *Import) Add(states []SessionState) {
	e := i.engine
	for _, s := range states {
		key := packet.Digest{Lo: s.Key[0], Hi: s.Key[1]}
		e.sessions.Import(session.State{Key: key, InUse: s.InUse, Record: s.Record, Extra: s.Extra}, e.seed.Load())
		if e.env.Budget.Overdrawn() {
			e.env.Budget.Shrink()
		}
	}
}

// Tick ends the waits that have lasted a second. Call it a few times a second.
func (i *Import) Tick(at Moment) {
	i.engine.sessions.GiveUpClaims(at.Time.Add(-importPatience).UnixNano())
}

// Close says that no more will come, and ends every wait.
func (i *Import) Close() {
	for _, key := range i.engine.sessions.AwayKeys() {
		i.Add([]SessionState{{Key: [2]uint64{key.Lo, key.Hi}}})
	}
	i.engine.sessions.GiveUpClaims(math.MaxInt64)
}

// store returns where the connection asks for the session that it has just attached, or nil.
func (c *Conn) store() join.Store {
	if shared := c.engine.options.Store; shared != nil {
		return shared
	}
	return c.mqtt.EarlierProcess()
}
