// Package counts remembers a little about each of very many clients or addresses, in bounded memory.
package counts

import (
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
)

const (
	shardBits = 5
	// ways is how many entries a key may choose from.
	ways = 8
)

// Table holds a value for each key, which is a keyed hash. When it is full, a new key takes the place of the least
// weighty of a few others, so a flood of keys that come once does not push out those that come often.
type Table[V any] struct {
	budget *budget.Budget
	pool   *budget.Pool
	// room is how many more bytes the table may take of the pool.
	room   atomic.Int64
	shards [1 << shardBits]shard[V]
}

type shard[V any] struct {
	mu sync.Mutex
	// sets has a length that is 0 or a power of two.
	sets []set[V]
	// until is when the last of its entries expires.
	until int64
}

type set[V any] struct {
	// keys has 0 for an entry that is free.
	keys    [ways]uint64
	entries [ways]Entry[V]
}

// Entry is a key's value.
type Entry[V any] struct {
	Value V
	// until is in Unix nanoseconds.
	until  int64
	weight uint32
}

// Keep says for how long from now the value matters, and how much. Losing one of weight 0 does not count as
// reaching a limit.
func (e *Entry[V]) Keep(now int64, life time.Duration, weight int) {
	e.until, e.weight = now+int64(life), uint32(weight)
}

// Init lets the table take one of so many parts of a pool.
func (t *Table[V]) Init(b *budget.Budget, pool *budget.Pool, parts int) {
	t.budget, t.pool = b, pool
	t.room.Store(int64(pool.Limit() / parts))
}

// Update calls change with a key's entry, which is zero if it is new. change must call Keep, and not use the table.
func (t *Table[V]) Update(key uint64, now int64, change func(*Entry[V])) {
	key, s := t.lock(key, now)
	e, evicted := s.find(key, now), false
	if e == nil {
		e, evicted = t.add(s, key, now)
	}
	change(e)
	s.until = max(s.until, e.until)
	if s.mu.Unlock(); evicted {
		t.budget.Reached(budget.Memory)
	}
}

// Visit is Update for a key that has an entry. Otherwise it does nothing.
func (t *Table[V]) Visit(key uint64, now int64, change func(*Entry[V])) {
	key, s := t.lock(key, now)
	if e := s.find(key, now); e != nil {
		change(e)
		s.until = max(s.until, e.until)
	}
	s.mu.Unlock()
}

// lock returns a key as it is stored, which is never 0, and its shard. One that a flood has left behind is freed.
func (t *Table[V]) lock(key uint64, now int64) (uint64, *shard[V]) {
	s := &t.shards[key>>(64-shardBits)]
	s.mu.Lock()
	if len(s.sets) > 1 && s.until <= now {
		bytes := (len(s.sets) - 1) * int(unsafe.Sizeof(set[V]{}))
		t.room.Add(int64(bytes))
		t.pool.Take(-bytes)
		s.sets = nil
	}
	return key | 1<<63, s
}

func (s *shard[V]) setOf(key uint64) *set[V] { return &s.sets[key&uint64(len(s.sets)-1)] }

func (s *shard[V]) find(key uint64, now int64) *Entry[V] {
	if len(s.sets) == 0 {
		return nil
	}
	set := s.setOf(key)
	for i, held := range &set.keys {
		if held == key {
			if set.entries[i].until > now {
				return &set.entries[i]
			}
			set.keys[i] = 0
		}
	}
	return nil
}

func (t *Table[V]) add(s *shard[V], key uint64, now int64) (_ *Entry[V], evicted bool) {
	if len(s.sets) == 0 {
		s.sets = make([]set[V], 1) // the first is not counted, so that there is always room
	}
	set := s.setOf(key)
	i, free := set.cheapest(now)
	for !free && t.grow(s) {
		set = s.setOf(key)
		i, free = set.cheapest(now)
	}
	evicted = !free && set.entries[i].weight > 0
	set.keys[i], set.entries[i] = key, Entry[V]{}
	return &set.entries[i], evicted
}

// cheapest returns an entry that is free, or else the one that is the least loss.
func (s *set[V]) cheapest(now int64) (index int, free bool) {
	for i := range s.entries {
		e, least := &s.entries[i], &s.entries[index]
		if s.keys[i] == 0 || e.until <= now {
			return i, true
		}
		if e.weight < least.weight || e.weight == least.weight && e.until < least.until {
			index = i
		}
	}
	return index, false
}

// grow doubles a shard if there is room.
func (t *Table[V]) grow(s *shard[V]) bool {
	bytes := int64(len(s.sets)) * int64(unsafe.Sizeof(set[V]{}))
	if t.room.Add(-bytes) < 0 {
		t.room.Add(bytes)
		return false
	}
	t.pool.Take(int(bytes))
	old := s.sets
	s.sets = make([]set[V], 2*len(old))
	for i := range old {
		// A set splits into two, so each entry can keep its way.
		for way, key := range old[i].keys {
			if key != 0 {
				to := s.setOf(key)
				to.keys[way], to.entries[way] = key, old[i].entries[way]
			}
		}
	}
	return true
}

// Pair is a Table for connections that the broker has accepted and one for the rest, which anybody can fill.
type Pair[V any] struct{ Accepted, Unaccepted Table[V] }

// For returns one of the two.
func (p *Pair[V]) For(accepted bool) *Table[V] {
	if accepted {
		return &p.Accepted
	}
	return &p.Unaccepted
}
