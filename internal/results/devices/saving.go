package devices

import "slices"

// maxUnsaved bounds the connections of one device that wait to be saved.
const maxUnsaved = 64

// Change is a device, and those of its connections and refusals that have changed since it was last saved.
type Change struct {
	Device      Device
	Connections []*Connection
}

// noteConnection needs the record's lock.
func (t *Table) noteConnection(r *record, c *Connection) {
	r.changed = true
	if !t.options.Saved || slices.Contains(r.unsaved, c) {
		return
	}
	if len(r.unsaved) >= maxUnsaved {
		// A refusal goes first, since anybody can make many.
		lost := slices.IndexFunc(r.unsaved, func(c *Connection) bool { return !c.Accepted })
		if t.unsavedLost.Add(1); lost < 0 && !c.Accepted {
			return
		}
		r.unsaved = slices.Delete(r.unsaved, max(lost, 0), max(lost, 0)+1)
	}
	r.unsaved = append(r.unsaved, c)
}

func copies(list []*Connection) []*Connection {
	copied := make([]*Connection, len(list))
	for i, c := range list {
		copied[i] = new(*c)
	}
	return copied
}

// UnsavedLost counts the connections that Changes will never give, since it was called too seldom.
func (t *Table) UnsavedLost() uint64 { return t.unsavedLost.Load() }

// Changes returns up to limit devices that have connected, closed, subscribed, or had a finding or a new topic
// since it last returned them.
func (t *Table) Changes(limit int) []Change {
	var records []*record
	t.mu.Lock()
	for len(records) < limit && t.urgent.Len() > 0 {
		r, _ := t.urgent.Remove(t.urgent.Front()).(*record)
		records, r.urgent = append(records, r), nil
	}
	t.mu.Unlock()
	var changes []Change
	for _, r := range records {
		changes = r.appendChange(changes)
	}
	return changes
}

// CountChanges returns up to limit devices with any change at all, such as in their counts. Each call goes on
// where the last has stopped.
func (t *Table) CountChanges(limit int) (changes []Change) {
	t.mu.Lock()
	records, place := slices.Clone(t.all), t.sweep
	t.mu.Unlock()
	for range records {
		if len(changes) == limit {
			break
		}
		place = (place + 1) % len(records)
		changes = records[place].appendChange(changes)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sweep = place
	return changes
}

func (r *record) appendChange(changes []Change) []Change {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.changed {
		return changes
	}
	for _, c := range r.connections {
		if c.Closed.IsZero() && !slices.Contains(r.unsaved, c) {
			r.unsaved = append(r.unsaved, c)
		}
	}
	changes = append(changes, Change{r.snapshot(), copies(r.unsaved)})
	r.changed, r.unsaved = false, nil
	r.charge()
	return changes
}

// SaveAll makes Changes give every device again, for a database that has started anew.
func (t *Table) SaveAll() {
	for _, r := range t.records() {
		r.mu.Lock()
		r.changed = true
		for _, c := range slices.Concat(r.connections, r.refusals) {
			t.noteConnection(r, c)
		}
		r.mu.Unlock()
		t.lockAndNoteChange(r)
	}
}

// Restore adds what an earlier run knew of a device, which is not online. Give it the last seen first: those
// that no longer fit are left out.
func (t *Table) Restore(d *Device) {
	p := t.poolOf(d.Accepted)
	saved := recordOf(d, p)
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.byID[d.ID]
	switch {
	case r == nil && p.used.Load() > p.limit/8*7:
		t.forgotten++
	case r == nil:
		saved.charge()
		t.insert(saved)
		saved.idle = p.idle.PushBack(saved)
	case saved.accepted && !r.accepted:
		saved.changed = true
		saved.charge()
		t.replace(r, saved)
		saved.idle = p.idle.PushBack(saved)
		t.noteChange(saved)
	default:
		r.mu.Lock()
		if r.mergeRefusals(saved); saved.accepted == r.accepted {
			r.merge(saved, true)
		}
		r.changed = true
		r.charge()
		r.mu.Unlock()
		t.noteChange(r)
	}
}
