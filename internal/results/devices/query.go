package devices

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/mqttwarden/mqttwarden/rules"
)

// Query selects and orders devices. The zero value gives all, by name.
type Query struct {
	// Search has words, each of which must be in the name, the user name, the certificate, an address, a topic
	// or a rule, in any case.
	Search string
	// ClientID may be whole or cut. Name may also be the address of a device that has none, or an ID.
	ClientID, Name string
	// State is one of States.
	State string
	// Rule is one that the device has broken, and Group a Group's key.
	Rule, Group string
	// Sort is one of Sorts. Names ascend and the others descend, unless Reverse is set.
	Sort    string
	Reverse bool
	// A Limit of 0 is none.
	Offset, Limit int
}

// states and sorts read a record under its lock.
var (
	states = map[string]func(*record) bool{
		"online":         (*record).online,
		"offline":        func(r *record) bool { return !r.online() && r.accepted },
		"refused":        func(r *record) bool { return !r.accepted },
		"faulty":         func(r *record) bool { return len(r.faults[rules.Client]) > 0 },
		"repaired":       func(r *record) bool { return r.repairs > 0 },
		"clear-password": func(r *record) bool { return r.passwordInClear },
	}
	sorts = map[string]sortKey{
		"name":      {func(*record) int64 { return 0 }, func(*Device) int64 { return 0 }},
		"last_seen": {func(r *record) int64 { return r.lastSeen }, func(d *Device) int64 { return d.LastSeen.UnixNano() }},
		"findings": {
			func(r *record) int64 { return int64(countFindings(r.faults[rules.Client])) }, func(d *Device) int64 { return int64(d.Findings) },
		},
		"messages": {
			func(r *record) int64 { return int64(r.traffic[rules.Client].Messages) }, func(d *Device) int64 { return int64(d.FromClient.Messages) },
		},
		"connections": {func(r *record) int64 { return int64(r.connectionCount) }, func(d *Device) int64 { return int64(d.ConnectionCount) }},
	}
)

// sortKey reads one value from a record, and from its snapshot.
type sortKey struct {
	ofRecord func(*record) int64
	ofDevice func(*Device) int64
}

// Sort puts a list that is by name in the order of one of Sorts.
func Sort(list []Device, by string) {
	keyOf := sorts[cmp.Or(by, "name")].ofDevice
	slices.SortStableFunc(list, func(a, b Device) int { return cmp.Compare(keyOf(&b), keyOf(&a)) })
}

// States lists the values of Query.State.
func States() []string { return slices.Sorted(maps.Keys(states)) }

// Sorts lists the values of Query.Sort.
func Sorts() []string { return slices.Sorted(maps.Keys(sorts)) }

// each calls visit for the records that match, under their locks.
func (t *Table) each(q *Query, visit func(*record)) {
	words, inState := Words(q.Search), states[q.State]
	for _, r := range t.records() {
		if q.Name != "" && !r.isNamed(q.Name) || q.ClientID != "" && !SameName(q.ClientID, r.clientID) {
			continue
		}
		r.mu.Lock()
		_, broken := findFault(r.faults[rules.Client], q.Rule)
		if (q.Rule == "" || broken) && (inState == nil || inState(r)) && (q.Group == "" || q.Group == r.group()) && r.hasAll(words) {
			visit(r)
		}
		r.mu.Unlock()
	}
}

// Page returns the part of a list from offset on, with at most limit items if that is not 0.
func Page[T any](list []T, offset, limit int) []T {
	if list = list[min(offset, len(list)):]; limit > 0 && limit < len(list) {
		return list[:limit]
	}
	return list
}

// row is a record with its sortKey.
type row struct {
	key    int64
	name   string
	record *record
}

func compareRows(a, b row) int {
	switch {
	case a.key != b.key:
		return cmp.Compare(b.key, a.key)
	case a.name != b.name:
		return strings.Compare(a.name, b.name)
	case a.record.accepted && !b.record.accepted:
		return -1
	case b.record.accepted && !a.record.accepted:
		return 1
	default:
		return cmp.Or(strings.Compare(a.record.username, b.record.username), strings.Compare(a.record.id, b.record.id))
	}
}

// List returns a page of the devices that match, and how many do.
func (t *Table) List(q Query) (page []Device, total int) {
	var rows []row
	keyOf, compare := sorts[cmp.Or(q.Sort, "name")].ofRecord, compareRows
	if q.Reverse {
		compare = func(a, b row) int { return compareRows(b, a) }
	}
	t.each(&q, func(r *record) { rows = append(rows, row{keyOf(r), r.name, r}) })
	if total = len(rows); q.Limit > 0 && q.Offset < total {
		rows = firstRows(rows, q.Offset+q.Limit, compare)
	}
	slices.SortFunc(rows, compare)
	page = []Device{}
	for _, row := range Page(rows, q.Offset, q.Limit) {
		page = append(page, row.record.lockedSnapshot())
	}
	return page, total
}

// firstRows drops most of those that n others come before, so that an early page need not sort a whole fleet.
func firstRows(rows []row, n int, compare func(a, b row) int) []row {
	kept := rows[:0]
	var last row
	for _, r := range rows {
		if last.record != nil && compare(r, last) > 0 {
			continue
		}
		if kept = append(kept, r); len(kept) == 2*n {
			slices.SortFunc(kept, compare)
			kept, last = kept[:n], kept[n-1]
		}
	}
	return kept
}
