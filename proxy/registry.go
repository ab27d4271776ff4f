package proxy

import "sync"

// registry lists the connections that the engine knows, oldest first.
type registry struct {
	mu          sync.Mutex
	first, last *relay
}

func (g *registry) add(r *relay) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if r.prev = g.last; g.last != nil {
		g.last.next = r
	} else {
		g.first = r
	}
	g.last = r
}

func (g *registry) remove(r *relay) {
	g.mu.Lock()
	defer g.mu.Unlock()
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

// oldest copies little, since connections cannot open or close meanwhile.
func (g *registry) oldest(limit int) []*relay {
	g.mu.Lock()
	defer g.mu.Unlock()
	var list []*relay
	for r := g.first; r != nil && (limit <= 0 || len(list) < limit); r = r.next {
		list = append(list, r)
	}
	return list
}
