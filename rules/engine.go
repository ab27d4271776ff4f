package rules

import (
	"crypto/rand"
	"hash/maphash"
	"sync/atomic"

	"github.com/zeebo/xxh3"
)

// Engine holds the sessions and the policy that its connections share. It is safe for concurrent use.
type Engine struct {
	options  Options
	limits   Limits
	routes   *routeTable
	policies atomic.Pointer[policySet]
	// seed keys the content hashes, which a Store may carry to other nodes. secret keys the hashes
	// of credentials, and never leaves the process.
	seed   atomic.Uint64
	secret maphash.Seed

	opened   atomic.Uint64
	sessions sessionTable
	budget   budget
	trails   pastTrails
	counters counters
}

// New returns an Engine, or the error of Policy.Validate.
func New(options Options) (*Engine, error) {
	e := &Engine{options: options, limits: options.Limits.withDefaults(), routes: routes(), secret: maphash.MakeSeed()}
	if err := e.SetPolicy(options.Policy); err != nil {
		return nil, err
	}
	var seed [16]byte
	_, _ = rand.Read(seed[:]) // it never fails
	e.SetSeed(seed)
	e.sessions.init(e)
	e.budget.init(e.limits.Memory)
	return e, nil
}

// SetPolicy replaces the policy, for open connections too. On an error the old one stays.
func (e *Engine) SetPolicy(policy Policy) error {
	set, err := compile(&policy)
	if err == nil {
		e.policies.Store(set)
	}
	return err
}

// SetSeed replaces the random key of the content hashes, for connections opened from now on. Engines
// that share a Store must share a seed; history hashed under another counts as unknown.
func (e *Engine) SetSeed(seed [16]byte) { e.seed.Store(xxh3.Hash(seed[:])) }

// Open starts a connection. The caller must Close it.
func (e *Engine) Open(at Moment, info ConnInfo) *Conn {
	c := &Conn{
		engine: e, info: originOf(&info), serial: e.opened.Add(1), seed: e.seed.Load(),
		opened: at, deadline: never,
	}
	for i := range c.streams {
		s := &c.streams[i]
		s.decoder.MaxHeader = e.limits.HeaderBytes
		if info.MidStream {
			s.interrupt()
		}
	}
	if info.MidStream {
		c.startUnseen()
	}
	if e.options.Trail > 0 {
		c.trail = &trail{connID: c.id()}
	}
	return c
}
