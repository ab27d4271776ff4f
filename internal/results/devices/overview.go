package devices

import (
	"cmp"
	"slices"
	"strings"

	"github.com/mqttwarden/mqttwarden/rules"
)

// Counts counts devices by Query.State. Total is Online, Offline and Refused together.
type Counts struct {
	Total         int    `json:"total"`
	Online        int    `json:"online"`
	Offline       int    `json:"offline"`
	Refused       int    `json:"refused"`
	Faulty        int    `json:"faulty"`
	Repaired      int    `json:"repaired"`
	ClearPassword int    `json:"clear_password"`
	Forgotten     uint64 `json:"forgotten"`
}

// RuleCount counts what one side has done against one rule, and on how many devices' connections.
type RuleCount struct {
	Rule     string `json:"rule"`
	Severity string `json:"severity"`
	Sender   string `json:"sender"`
	Findings uint64 `json:"findings"`
	Devices  int    `json:"devices"`

	worst rules.Severity
}

// Overview counts the devices, and the findings under their names by rule, the worst first.
func (t *Table) Overview() (Counts, []RuleCount) {
	counts := Counts{Forgotten: t.Forgotten()}
	type counter struct {
		inState func(*record) bool
		count   *int
	}
	counters := []counter{
		{states["online"], &counts.Online}, {states["offline"], &counts.Offline}, {states["refused"], &counts.Refused},
		{states["faulty"], &counts.Faulty}, {states["repaired"], &counts.Repaired}, {states["clear-password"], &counts.ClearPassword},
	}
	list, places := []RuleCount{}, [2]map[string]int{{}, {}}
	t.each(&Query{}, func(r *record) {
		counts.Total++
		for _, c := range counters {
			if c.inState(r) {
				*c.count++
			}
		}
		all := r.faults
		if len(r.refusalFaults) > 0 {
			all[rules.Client] = addFaults(slices.Clone(all[rules.Client]), r.refusalFaults)
		}
		for side, faults := range all {
			for _, f := range faults {
				place, known := places[side][f.rule]
				if !known {
					place, places[side][f.rule] = len(list), len(list)
					list = append(list, RuleCount{Rule: f.rule, Sender: rules.Side(side).String()})
				}
				c := &list[place]
				c.Findings, c.Devices, c.worst = c.Findings+f.count, c.Devices+1, max(c.worst, f.severity)
				c.Severity = c.worst.String()
			}
		}
	})
	slices.SortFunc(list, func(a, b RuleCount) int {
		return cmp.Or(cmp.Compare(b.worst, a.worst), cmp.Compare(b.Findings, a.Findings), cmp.Compare(a.Rule, b.Rule), cmp.Compare(b.Sender, a.Sender))
	})
	return counts, list
}

// groupNames is how many of its devices a Group names.
const groupNames = 5

// Group is the devices that have broken the same rules and no others, as those with one firmware do.
type Group struct {
	// Key is the Rules with commas between them.
	Key      string   `json:"group"`
	Rules    []string `json:"rules"`
	Severity string   `json:"severity"`
	Devices  int      `json:"devices"`
	Online   int      `json:"online"`
	Findings uint64   `json:"findings"`
	// Names has the first few.
	Names []string `json:"names"`

	worst rules.Severity
}

func (r *record) group() string {
	ids := make([]string, 0, 8)
	for _, f := range r.faults[rules.Client] {
		ids = append(ids, f.rule)
	}
	return strings.Join(ids, ",")
}

// Groups returns a page of the groups of the faulty devices that match, the largest first, and how many there are.
func (t *Table) Groups(q Query) (page []Group, total int) {
	list, places := []Group{}, map[string]int{}
	t.each(&q, func(r *record) {
		key := r.group()
		if key == "" {
			return
		}
		place, known := places[key]
		if !known {
			place, places[key] = len(list), len(list)
			list = append(list, Group{Key: key, Rules: strings.Split(key, ",")})
		}
		list[place].add(r)
	})
	slices.SortFunc(list, func(a, b Group) int {
		return cmp.Or(cmp.Compare(b.Devices, a.Devices), cmp.Compare(b.worst, a.worst), cmp.Compare(a.Key, b.Key))
	})
	return Page(list, q.Offset, q.Limit), len(list)
}

func (g *Group) add(r *record) {
	g.Devices++
	g.Online += min(r.open.Len(), 1)
	for _, f := range r.faults[rules.Client] {
		g.Findings, g.worst = g.Findings+f.count, max(g.worst, f.severity)
	}
	g.Severity = g.worst.String()
	if place, _ := slices.BinarySearch(g.Names, r.name); place < groupNames {
		g.Names = Page(slices.Insert(g.Names, place, r.name), 0, groupNames)
	}
}
