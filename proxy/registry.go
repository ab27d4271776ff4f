package proxy

import (
	"iter"
	"sync"
)

// registryBatch is how many connections a walk takes at a time. None can open or close meanwhile.
const registryBatch = 256

// registry lists the connections that the engine knows, oldest first.
type registry struct {
	mu          sync.Mutex
	first, last *relay
}

func (g *registry) add(r *relay) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.link(r, g.last)
}

func (g *registry) remove(r *relay) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.unlink(r)
}

// link puts r behind prev, or first if that is nil.
func (g *registry) link(r, prev *relay) {
	if r.prev = prev; prev != nil {
		r.next, prev.next = prev.next, r
	} else {
		r.next, g.first = g.first, r
	}
	if r.next != nil {
		r.next.prev = r
	} else {
		g.last = r
	}
}

func (g *registry) unlink(r *relay) {
	if r.prev != nil {
		r.prev.next = r.next
	} else {
		g.first = r.next
	}
	if r.next != nil {
		r.next.prev = r.prev
	} else {
		g.last = r.prev
	}
	r.prev, r.next = nil, nil
}

// all yields each connection that stays open throughout, and maybe others. It keeps its place with an
// empty relay in the list.
func (g *registry) all() iter.Seq[*relay] {
	return func(yield func(*relay) bool) {
		place := new(relay)
		g.mu.Lock()
		g.link(place, nil)
		g.mu.Unlock()
		defer g.remove(place)
		for batch, more := make([]*relay, 0, registryBatch), true; more; {
			batch, more = g.advance(place, batch[:0])
			for _, r := range batch {
				if !yield(r) {
					return
				}
			}
		}
	}
}

// advance moves a place on, and appends the connections that it passes.
func (g *registry) advance(place *relay, batch []*relay) (passed []*relay, more bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	last := place.prev
	for r := place.next; r != nil && len(batch) < registryBatch; r = r.next {
		if last = r; r.inspector != nil {
			batch = append(batch, r)
		}
	}
	g.unlink(place)
	g.link(place, last)
	return batch, place.next != nil
}
