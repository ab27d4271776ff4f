package model

import (
	"flag"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/internal/model/world"
)

var (
	histories = flag.Int("histories", 1000, "the number of legal histories on one node; the other runs scale with it")
	firstSeed = flag.Uint64("first", 1, "the first seed")
	showSeed  = flag.Uint64("show", 0, "print the transcript of this seed for each run, and measure nothing")
)

// shown prints the history that -show asks for.
func shown(options world.Options) bool {
	if *showSeed != 0 {
		fmt.Print(Run(*showSeed, options).Transcript())
	}
	return *showSeed != 0
}

func TestLegalTrafficIsNeverCertain(t *testing.T) {
	for _, run := range []struct {
		name    string
		options world.Options
		percent int
	}{
		{"repeating", world.Options{}, 70},
		{"unique", world.Options{Unique: true}, 30},
		{"cluster", world.Options{Nodes: 3}, 20},
	} {
		t.Run(run.name, func(t *testing.T) {
			t.Parallel()
			if shown(run.options) {
				return
			}
			legal := MeasureLegal(run.options, *firstSeed, *histories*run.percent/100)
			t.Logf("within the assumptions: %s\noutside them: %s", &legal.Inside, &legal.Outside)
			for _, trial := range legal.Accused {
				t.Errorf("legal traffic got a certain finding:\n%s", trial.Transcript())
			}
			if run.options.Unique {
				assert.LessOrEqual(t, legal.Inside.Percent(resendRule), 1.0, "percent of legal histories under suspicion")
			}
		})
	}
}

func TestFaultsAreFound(t *testing.T) {
	for _, run := range []struct {
		name    string
		options world.Options
		// found and certain are the least percentages.
		found, certain float64
	}{
		{"second-connect", world.Options{Fault: world.SecondConnect}, 95, 95},
		{"dup", world.Options{Unique: true, Fault: world.RenumberWithDup}, 90, 20},
		{"no-dup", world.Options{Unique: true, Fault: world.RenumberWithoutDup}, 90, 0},
		{"broker", world.Options{Unique: true, Fault: world.RenumberWithDup, Culprit: world.Broker}, 90, 20},
		{"repeating-dup", world.Options{Fault: world.RenumberWithDup}, 50, 10},
		{"repeating-no-dup", world.Options{Fault: world.RenumberWithoutDup}, 30, 0},
		{"cluster", world.Options{Unique: true, Fault: world.RenumberWithDup, Nodes: 3}, 50, 10},
	} {
		t.Run(run.name, func(t *testing.T) {
			t.Parallel()
			if shown(run.options) {
				return
			}
			faulty := MeasureFaulty(run.options, *firstSeed, max(*histories/50, 100))
			t.Logf("all: %s\nwith a full view: %s", &faulty.All, &faulty.FullView)
			assert.GreaterOrEqual(t, faulty.All.Percent(string(Certain), string(Suspected)), run.found, "percent found")
			assert.GreaterOrEqual(t, faulty.All.Percent(string(Certain)), run.certain, "percent certain")
		})
	}
}
