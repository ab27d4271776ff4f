package devices

import (
	"cmp"
	"slices"

	"github.com/mqttwarden/mqttwarden/rules"
)

// fault counts one rule's findings. A list of them is in the order of the rules' IDs, and bounded by the
// number of rules.
type fault struct {
	rule                           string
	severity                       rules.Severity
	count, certain, kills, repairs uint64
	lastSeen                       int64
}

func faultOf(f *rules.Finding) fault {
	n := uint64(f.Faults())
	countIf := func(condition bool) uint64 {
		if condition {
			return n
		}
		return 0
	}
	return fault{
		rule: f.Rule, severity: f.Severity, lastSeen: f.Time.UnixNano(),
		count: n, certain: countIf(f.Confidence == rules.Certain), kills: countIf(f.Killed()), repairs: countIf(f.Repaired()),
	}
}

func findFault(list []fault, rule string) (place int, found bool) {
	return slices.BinarySearchFunc(list, rule, func(f fault, rule string) int { return cmp.Compare(f.rule, rule) })
}

func addFault(list []fault, more fault) []fault {
	place, found := findFault(list, more.rule)
	if !found {
		return slices.Insert(list, place, more)
	}
	f := &list[place]
	f.count += more.count
	f.certain += more.certain
	f.kills += more.kills
	f.repairs += more.repairs
	f.severity, f.lastSeen = max(f.severity, more.severity), max(f.lastSeen, more.lastSeen)
	return list
}

func addFaults(list, more []fault) []fault {
	for _, f := range more {
		list = addFault(list, f)
	}
	return list
}

func countFindings(list []fault) (total uint64) {
	for i := range list {
		total += list[i].count
	}
	return total
}

func describeFaults(list []fault) []Fault {
	list = slices.Clone(list)
	slices.SortStableFunc(list, func(a, b fault) int {
		return cmp.Or(cmp.Compare(b.severity, a.severity), cmp.Compare(b.count, a.count))
	})
	described := make([]Fault, len(list))
	for i, f := range list {
		described[i] = Fault{f.rule, f.severity.String(), f.count, f.certain, f.kills, f.repairs, timeOf(f.lastSeen)}
	}
	return described
}

func readFaults(described []Fault) (list []fault) {
	for _, f := range described {
		severity := rules.Low
		_ = severity.UnmarshalText([]byte(f.Severity)) // one that this release does not know stays low
		list = addFault(list, fault{f.Rule, severity, f.Count, f.Certain, f.Kills, f.Repairs, f.LastSeen.UnixNano()})
	}
	return list
}
