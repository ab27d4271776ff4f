package budget

import (
	"math/bits"
	"sync"
	"sync/atomic"
)

// User is a connection or an idle session.
type User interface {
	// Shrink frees some memory and updates the account. It is called with no lock held.
	Shrink(*Budget)
}

// Account is what one User holds of a Pool. It is guarded as its user is, and its links by the pool's lock.
type Account struct {
	User         User
	pool         *Pool
	bytes        int
	older, newer *Account
}

// Pool sorts its accounts into classes that double in size, so that one which grows or shrinks a little
// takes no lock. Its lock is taken last, and nothing is called under it.
type Pool struct {
	limit int64
	used  atomic.Int64
	// filled has a bit for each class that holds an account.
	filled atomic.Uint64

	mu sync.Mutex
	// classes holds the oldest account of each circular list.
	classes [64]*Account
}

func classOf(bytes int) int { return bits.Len(uint(bytes)) }

// Set says how much the user holds, and of which pool. With 0 bytes it is in none.
func (a *Account) Set(p *Pool, bytes int) {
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

func (p *Pool) add(a *Account) {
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

func (p *Pool) remove(a *Account) {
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

func (p *Pool) largestClass() int { return bits.Len64(p.filled.Load()) - 1 }

// largest returns a user of the largest class. They take turns, the oldest first.
func (p *Pool) largest() User {
	p.mu.Lock()
	defer p.mu.Unlock()
	class := p.largestClass()
	if class < 0 {
		return nil
	}
	a := p.classes[class]
	p.classes[class] = a.newer
	return a.User
}

// Limit is how much the pool may hold.
func (p *Pool) Limit() int { return int(p.limit) }

// Take counts memory that cannot shrink, or with a negative number gives it back. Accounts make room for it.
func (p *Pool) Take(bytes int) { p.used.Add(int64(bytes)) }

func (p *Pool) overdrawn() bool { return p.used.Load() > p.limit }

// Allows reports whether a table may grow by more, to size bytes: if it fits, or a larger user can shrink.
func (p *Pool) Allows(more, size int) bool {
	return size <= FreeAllowance/2 || p.used.Load()+int64(more) <= p.limit || classOf(size) < p.largestClass()
}
