package handover

import (
	"slices"
	"time"
)

type peer struct {
	node  string
	mark  Stamp
	moved time.Time
}

// peers holds the other nodes. One that is missing from a Roster stays, since the server may have
// lost its data while that node still serves.
type peers []peer

func (p *peers) update(now time.Time, self string, members []Member) {
	for _, member := range members {
		i := slices.IndexFunc(*p, func(known peer) bool { return known.node == member.Node })
		switch {
		case member.Node == self:
		case member.Left && i >= 0:
			*p = slices.Delete(*p, i, i+1)
		case member.Left:
		case i < 0:
			*p = append(*p, peer{member.Node, member.Mark, now})
		case (*p)[i].mark != member.Mark:
			(*p)[i] = peer{member.Node, member.Mark, now}
		}
	}
}

// renew restarts every lease, because a node that was cut off cannot tell who else was.
func (p peers) renew(now time.Time) {
	for i := range p {
		p[i].moved = now
	}
}

func (p peers) passed(stamp Stamp) bool {
	return !slices.ContainsFunc(p, func(known peer) bool { return known.mark <= stamp })
}

// dead returns the nodes whose mark has stood still for longer than limit.
func (p peers) dead(now time.Time, limit time.Duration) (nodes []string) {
	for _, known := range p {
		if now.Sub(known.moved) > limit {
			nodes = append(nodes, known.node)
		}
	}
	return nodes
}
