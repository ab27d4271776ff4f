package rules

import (
	"crypto/rand"
	"hash/maphash"
	"sync"
	"sync/atomic"

	"github.com/zeebo/xxh3"

	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/checks"
	"github.com/mqttwarden/mqttwarden/rules/internal/counts"
	"github.com/mqttwarden/mqttwarden/rules/internal/health"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/policy"
	"github.com/mqttwarden/mqttwarden/rules/internal/session"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// Engine holds the sessions and the policy that its connections share. It is safe for concurrent use.
type Engine struct {
	options  Options
	routes   *checks.Routes
	snapshot atomic.Pointer[policy.Snapshot]
	// reloading is held by SetPolicy.
	reloading sync.Mutex
	// seed keys the content hashes, which a Store may carry to other nodes.
	seed atomic.Uint64

	env          state.Env
	sessions     session.Table
	rates        counts.Pair[rate]
	health       health.Monitor
	trails       pastTrails
	counters     counters
	unnamedKills unnamedKills
	// spareReader stands in for the pool while there is one caller.
	spareReader *reader
}

// New returns an Engine, or the error of SetPolicy.
func New(options Options) (*Engine, error) {
	e := &Engine{options: options, routes: checks.AllRoutes()}
	var seed [16]byte
	_, _ = rand.Read(seed[:]) // it never fails
	e.SetSeed(seed)
	e.env.Secret, e.env.Capture = maphash.MakeSeed(), options.DryRun
	e.env.OneCaller = options.OneCaller && options.Store == nil // a Store answers on its own goroutine
	e.env.Budget.Init(budget.Limits(options.Limits.withDefaults()))
	if options.LimitReached != nil {
		e.env.Budget.OnLimit = func(l budget.Limit) { options.LimitReached(limitNames[l]) }
	}
	b := &e.env.Budget
	e.sessions.Init(b)
	e.health.Init(b, CodeName)
	e.rates.Accepted.Init(b, &b.Accepted, acceptedRateParts)
	e.rates.Unaccepted.Init(b, &b.Unaccepted, unacceptedRateParts)
	if err := e.SetPolicy(options.Policy); err != nil {
		return nil, err
	}
	return e, nil
}

// SetPolicy replaces the policy, for open connections too. On an error the old one stays. That is the error of
// Policy.Validate, or says that Policy.CustomBytes is too much for Limits.Memory.
func (e *Engine) SetPolicy(policy Policy) error {
	snapshot, err := policy.compile(e.options.DryRun)
	if err != nil {
		return err
	}
	if err := e.options.Limits.Holds(policy.CustomBytes); err != nil {
		return err
	}
	e.reloading.Lock()
	defer e.reloading.Unlock()
	old := e.customRules()
	next, _ := snapshot.Custom().(*customRules)
	next.succeed(old, max(0, policy.CustomBytes))
	e.env.Budget.Accepted.Take(next.bytes - old.bytes)
	e.snapshot.Store(snapshot)
	next.openedBefore.Store(e.env.Opened.Load())
	return nil
}

func (e *Engine) customRules() *customRules {
	if snapshot := e.snapshot.Load(); snapshot != nil {
		set, _ := snapshot.Custom().(*customRules)
		return set
	}
	return new(customRules)
}

// SetSeed replaces the random key of the content hashes, for connections opened from now on. Engines
// that share a Store must share a seed; history hashed under another counts as unknown.
func (e *Engine) SetSeed(seed [16]byte) { e.seed.Store(xxh3.Hash(seed[:])) }

// Open starts a connection. The caller must Close it.
func (e *Engine) Open(at Moment, info ConnInfo) *Conn {
	c := &Conn{engine: e, link: info.Link}
	m := &c.mqtt
	m.Env, m.ClientAddr, m.Serial, m.Seed = &e.env, info.ClientAddr, e.env.Opened.Add(1), e.seed.Load()
	m.OpenedAt, m.OpenedFrame = at.Time, at.Frame
	endpoints := state.Endpoints{BrokerAddr: info.BrokerAddr, BrokerName: info.BrokerName, Listener: info.Listener, Unnamed: info.BrokerName == ""}
	if endpoints.Unnamed {
		endpoints.BrokerName = info.BrokerAddr.String()
	}
	m.Init((*host)(c), endpoints, e.snapshot.Load())
	if info.MidStream {
		m.Streams[packet.Client].Interrupt()
		m.Streams[packet.Broker].Interrupt()
		m.MissConnect()
	}
	if info.TLS {
		m.NoteTLS()
	}
	if info.Subject != "" {
		c.extras().subject = info.Subject
	}
	if e.options.Trail > 0 {
		c.trail = &trail{connID: c.id()}
	}
	if e.options.Observer != nil {
		c.observeOpen(&info)
	}
	return c
}

func (e *Engine) report(f Finding) {
	if e.options.Report != nil {
		e.options.Report(f)
	}
}

func (e *Engine) locate(frame uint64) (file string, number uint64) {
	if frame == 0 || e.options.Locate == nil {
		return "", frame
	}
	return e.options.Locate(frame)
}
