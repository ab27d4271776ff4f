package rules

import (
	"math/bits"
	"sync"
	"sync/atomic"
)

// Limits.Memory is split into two pools, so that strangers cannot push out what accepted clients need.
// Each connection and each idle session has an account in one. While a pool is overdrawn, its largest
// account gives something up.

const (
	// Go's collector lets the heap grow to twice what is live, so that gets two thirds of the budget.
	liveNumerator, liveDenominator = 2, 3
	// unacceptedFraction is the part of it for the connections that are not accepted.
	unacceptedFraction = 8
	// unacceptedShare bounds one of those, beside the packet that it is sending.
	unacceptedShare = 256 << 10
	// ownMemory counts as part of a connection. Below it, a connection is never charged or asked to give way.
	ownMemory = 4 << 10
	// shrinksPerCall bounds the work that one call can cause.
	shrinksPerCall = 256
)

// budget is the memory of an Engine.
type budget struct{ accepted, unaccepted pool }

func (b *budget) init(limit int) {
	live := int64(limit) / liveDenominator * liveNumerator
	b.unaccepted.limit = live / unacceptedFraction
	b.accepted.limit = live - b.unaccepted.limit
}

// used is in the terms of Limits.Memory.
func (b *budget) used() int {
	return int((b.accepted.used.Load() + b.unaccepted.used.Load()) / liveNumerator * liveDenominator)
}

// memoryUser is what an account stands for.
type memoryUser interface {
	// giveWay frees some memory and updates the account. It is called with no lock held.
	giveWay(*Engine)
}

// account is guarded as its user is, and its links by the pool's lock.
type account struct {
	user         memoryUser
	pool         *pool
	bytes        int
	older, newer *account
}

// pool sorts its accounts into classes that double in size, so that one which grows or shrinks a little
// takes no lock. Its lock is taken last, and nothing is called under it.
type pool struct {
	limit int64
	used  atomic.Int64
	// filled has a bit for each class that holds an account.
	filled atomic.Uint64

	mu sync.Mutex
	// classes holds the oldest account of each circular list.
	classes [64]*account
}

func classOf(bytes int) int { return bits.Len(uint(bytes)) }

// set charges an account to a pool. With 0 bytes it is in none.
func (a *account) set(p *pool, bytes int) {
	if a.pool == p && classOf(bytes) == classOf(a.bytes) {
		if bytes != a.bytes {
			p.used.Add(int64(bytes - a.bytes))
			a.bytes = bytes
		}
		return
	}
	if a.bytes > 0 {
		a.pool.remove(a)
	}
	if a.pool, a.bytes = p, bytes; bytes > 0 {
		p.add(a)
	}
}

func (p *pool) add(a *account) {
	class := classOf(a.bytes)
	p.used.Add(int64(a.bytes))
	p.mu.Lock()
	defer p.mu.Unlock()
	if oldest := p.classes[class]; oldest != nil {
		a.older, a.newer = oldest.older, oldest
		a.older.newer, oldest.older = a, a
		return
	}
	p.classes[class], a.older, a.newer = a, a, a
	p.filled.Or(1 << class)
}

func (p *pool) remove(a *account) {
	class := classOf(a.bytes)
	p.used.Add(-int64(a.bytes))
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case a.newer == a:
		p.classes[class] = nil
		p.filled.And(^uint64(1 << class))
	case p.classes[class] == a:
		p.classes[class] = a.newer
	}
	a.older.newer, a.newer.older = a.newer, a.older
	a.older, a.newer = nil, nil
}

func (p *pool) largestClass() int { return bits.Len64(p.filled.Load()) - 1 }

// largest returns a user of the largest class. They take turns, the oldest first.
func (p *pool) largest() memoryUser {
	p.mu.Lock()
	defer p.mu.Unlock()
	class := p.largestClass()
	if class < 0 {
		return nil
	}
	a := p.classes[class]
	p.classes[class] = a.newer
	return a.user
}

func (p *pool) overdrawn() bool { return p.used.Load() > p.limit }

// allows reports whether a table may grow by more, to size bytes: if it fits, or a larger user can give way.
func (p *pool) allows(more, size int) bool {
	return size <= ownMemory/2 || p.used.Load()+int64(more) <= p.limit || classOf(size) < p.largestClass()
}

// reclaim frees what has expired, and then what the budget lacks. The caller holds no lock.
func (e *Engine) reclaim(wall int64) {
	if wall >= e.sessions.nextExpiry.Load() {
		e.sessions.expire(wall)
	}
	if e.budget.accepted.overdrawn() {
		e.shrinkPool(&e.budget.accepted)
	}
	if e.budget.unaccepted.overdrawn() {
		e.shrinkPool(&e.budget.unaccepted)
	}
}

func (e *Engine) shrinkPool(p *pool) {
	e.reached(limitMemory)
	for i := 0; i < shrinksPerCall && p.overdrawn(); i++ {
		if user := p.largest(); user != nil {
			user.giveWay(e)
		}
	}
}
