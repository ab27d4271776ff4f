package model

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mqttwarden/mqttwarden/rules"
)

// Tally counts histories under labels, and keeps the first seed of each label.
type Tally struct {
	Total int
	// last is the latest seed, from which another run can go on.
	last   uint64
	counts map[string]int
	seeds  map[string]uint64
}

// Add counts one history under each of its labels.
func (t *Tally) Add(seed uint64, labels ...string) {
	if t.counts == nil {
		t.counts, t.seeds = map[string]int{}, map[string]uint64{}
	}
	t.Total, t.last = t.Total+1, seed
	slices.Sort(labels)
	for _, label := range slices.Compact(labels) {
		if t.counts[label]++; t.counts[label] == 1 {
			t.seeds[label] = seed
		}
	}
}

// Percent returns the share of histories with any of the labels, which must exclude each other.
func (t *Tally) Percent(labels ...string) (percent float64) {
	for _, label := range labels {
		percent += 100 * float64(t.counts[label]) / float64(t.Total)
	}
	return percent
}

// String lists the labels, the most common first.
func (t *Tally) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%d histories, up to seed %d\n", t.Total, t.last)
	common := func(a, b string) int { return cmp.Or(t.counts[b]-t.counts[a], cmp.Compare(a, b)) }
	for _, label := range slices.SortedFunc(maps.Keys(t.counts), common) {
		fmt.Fprintf(&text, "%8.3f%% %7d  %s (seed %d)\n", t.Percent(label), t.counts[label], label, t.seeds[label])
	}
	return text.String()
}

// Legal is the measure of histories with no fault.
type Legal struct {
	// Inside labels the histories that keep the assumptions, and Outside the rest.
	Inside, Outside Tally
	// Accused holds the first few trials of Inside that got a false certain finding, or were Misled.
	Accused []*Trial
}

// MeasureLegal tries seeds from first on, until so many histories have kept the assumptions.
func MeasureLegal(setup Setup, first uint64, histories int) (legal Legal) {
	const kept = 3
	for seed := first; legal.Inside.Total < histories; seed++ {
		trial := Run(seed, setup)
		labels, accused := trial.labels()
		switch {
		case trial.Outside != "" && accused:
			legal.Outside.Add(seed, string(trial.Outside), string(trial.Outside)+": certain")
		case trial.Outside != "":
			legal.Outside.Add(seed, string(trial.Outside))
		default:
			legal.Inside.Add(seed, labels...)
			if accused && len(legal.Accused) < kept {
				legal.Accused = append(legal.Accused, trial)
			}
		}
	}
	return legal
}

func (t *Trial) labels() (labels []string, accused bool) {
	if t.Misled {
		labels, accused = append(labels, "STALE RECORD CALLED CURRENT"), true
	}
	for _, f := range t.Findings {
		labels = append(labels, f.Rule)
		switch {
		case f.Confidence != rules.Certain:
		case t.provesReplay(f):
			labels = append(labels, f.Rule+": certain, of a true replay")
		default:
			labels, accused = append(labels, "FALSE CERTAIN", "FALSE CERTAIN "+f.Rule), true
		}
		switch f.Rule {
		case resendRule:
			labels = append(labels, resendRule+": "+t.WhySuspected(f))
		case duplicateRule:
			labels = append(labels, duplicateRule+": "+t.duplicateTruth(f))
		}
	}
	return labels, accused
}

// Faulty is the measure of histories with an Injection, labelled by Outcome and by the cause of a miss.
type Faulty struct {
	// FullView counts only the histories in which the inspector missed nothing.
	All, FullView Tally
}

// MeasureFaulty tries seeds from first on, until so many histories have had an Injection.
func MeasureFaulty(setup Setup, first uint64, histories int) (faulty Faulty) {
	for seed := first; faulty.All.Total < histories; seed++ {
		trial := newTrial(seed, setup)
		if _, ok := trial.Injected(); ok {
			trial.judge()
		}
		injection, ok := trial.Injected()
		if !ok {
			continue
		}
		outcome := trial.Outcome(injection)
		labels := []string{string(outcome)}
		if outcome == Missed {
			labels = append(labels, "missed: "+trial.WhyMissed(injection))
		}
		if slices.ContainsFunc(trial.Findings, trial.blamesFault) {
			labels = append(labels, "this or a later faulty packet got a finding")
		}
		faulty.All.Add(seed, labels...)
		if trial.View == (View{}) {
			faulty.FullView.Add(seed, labels...)
		}
	}
	return faulty
}
