package repair

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Count is how often something happened, and the first seed in which it did.
type Count struct {
	N    int
	Seed uint64
}

// Counts holds a Count for each label.
type Counts[L comparable] map[L]Count

func (c Counts[L]) add(label L, seed uint64) {
	c[label] = Count{c[label].N + 1, cmp.Or(c[label].Seed, seed)}
}

func (c Counts[L]) merge(other Counts[L]) {
	for label, count := range other {
		c[label] = Count{c[label].N + count.N, cmp.Or(c[label].Seed, count.Seed)}
	}
}

// Labels returns them, the most common first.
func (c Counts[L]) Labels() []L {
	return slices.SortedFunc(maps.Keys(c), func(a, b L) int { return cmp.Or(c[b].N-c[a].N, cmp.Compare(c[a].Seed, c[b].Seed)) })
}

func (c Counts[L]) String() string {
	var text strings.Builder
	for _, label := range c.Labels() {
		fmt.Fprintf(&text, "%8d  %v (seed %d)\n", c[label].N, label, c[label].Seed)
	}
	return text.String()
}

// Tally adds up the Outcomes of one mode.
type Tally struct {
	Accepted int
	// Duplicates is indexed by QoS.
	Duplicates  [3]int
	Causes      Counts[Cause]
	Losses      Counts[Loss]
	SideEffects Counts[SideEffect]
}

func (t *Tally) add(trial *Trial) {
	t.Accepted += trial.Accepted
	for _, d := range trial.Duplicates {
		t.Duplicates[d.QoS]++
		t.Causes.add(d.Cause, trial.Seed)
	}
	for _, effect := range trial.SideEffects {
		t.SideEffects.add(effect, trial.Seed)
	}
	for _, loss := range trial.Losses {
		t.Losses.add(loss, trial.Seed)
	}
}

// Result compares histories with their twins, which have the same peers, readings and failures, and no repair.
type Result struct {
	Histories       int
	Repair, Monitor Tally
	Failures        Counts[Failure]
}

// Measure runs so many seeds from first on, each with its twin.
func Measure(setup Setup, first uint64, histories int) *Result {
	r := &Result{Histories: histories, Failures: Counts[Failure]{}}
	twin := setup
	twin.Mode = 0
	for tally, setup := range map[*Tally]Setup{&r.Repair: setup, &r.Monitor: twin} {
		*tally = Tally{Causes: Counts[Cause]{}, Losses: Counts[Loss]{}, SideEffects: Counts[SideEffect]{}}
		for seed := first; seed < first+uint64(histories); seed++ {
			trial := Run(seed, setup)
			tally.add(trial)
			for _, failure := range trial.Failures {
				if setup.Mode == 0 {
					failure.Kind += ", WITHOUT REPAIR"
				}
				r.Failures.add(failure, seed)
			}
		}
	}
	return r
}

// Stopped returns the percentage of the twins' duplicates that repair has stopped, at some levels of QoS.
func (r *Result) Stopped(levels ...int) float64 {
	var left, all int
	for _, qos := range levels {
		left, all = left+r.Repair.Duplicates[qos], all+r.Monitor.Duplicates[qos]
	}
	return 100 * float64(all-left) / float64(max(all, 1))
}
