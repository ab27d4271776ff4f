package handover

import (
	"maps"
	"slices"
)

// Memory is the server's half of the protocol, for simulations. The scripts that run in Redis are
// tested against it. The zero value is an empty server.
type Memory struct {
	rows    map[string]Row
	since   Stamp
	members []Member
}

// Apply carries out one Op.
func (m *Memory) Apply(op Op) Row {
	row := m.rows[op.Key]
	row.Previous = row.Epoch
	switch op.Kind {
	case Read:
		if row.Written == op.Epoch {
			row.Record = nil
		}
		return row
	case Claim:
		row.Epoch = max(row.Epoch+1, op.Epoch)
		if op.Opened <= row.Previous {
			row.Muddled = row.Epoch
		}
	case Release:
		row.release(op)
	}
	if m.rows == nil {
		m.rows = map[string]Row{}
	}
	m.rows[op.Key] = row
	if op.Kind == Release {
		row.Record = nil
	}
	return row
}

// release is the compare-and-set that keeps a late writer from overwriting a newer one.
func (r *Row) release(op Op) {
	if op.Epoch <= r.Written {
		return
	}
	// The claim has expired if the connection outlived it.
	r.Epoch = max(r.Epoch, op.Epoch)
	r.Written, r.Opened = op.Epoch, op.Opened
	if op.Record != nil {
		r.Record = op.Record
	}
}

// Beat takes a node's report at the server's time now.
func (m *Memory) Beat(beat Beat, now Stamp) Roster {
	presumedDead := m.member(beat.Node).Left
	if beat.Broken || presumedDead || len(beat.Evict) > 0 || m.since == 0 {
		m.since = max(m.since, now, beat.Highest)
		// Marks lie ahead if the clock has been set back.
		for _, member := range m.members {
			m.since = max(m.since, member.Mark)
		}
	}
	for _, node := range beat.Evict {
		*m.member(node) = Member{Node: node, Left: true}
	}
	*m.member(beat.Node) = Member{Node: beat.Node, Mark: beat.Mark}
	if beat.Leave {
		*m.member(beat.Node) = Member{Node: beat.Node, Left: true}
	}
	return Roster{Now: now, Since: m.since, Members: slices.Clone(m.members)}
}

func (m *Memory) member(node string) *Member {
	i := slices.IndexFunc(m.members, func(member Member) bool { return member.Node == node })
	if i < 0 {
		i = len(m.members)
		m.members = append(m.members, Member{Node: node})
	}
	return &m.members[i]
}

// Snapshot returns a copy, which a simulated server can fall back to after a failure.
func (m *Memory) Snapshot() Memory {
	return Memory{rows: maps.Clone(m.rows), since: m.since, members: slices.Clone(m.members)}
}
