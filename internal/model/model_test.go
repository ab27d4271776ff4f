package model

import (
	"flag"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/internal/model/world"
)

var (
	histories = flag.Int("histories", 600, "the number of legal histories on one node; the other runs scale with it")
	firstSeed = flag.Uint64("first", 1, "the first seed")
	showSeed  = flag.Uint64("show", 0, "print the transcript of this seed for each run, and measure nothing")
)

// shown prints the history that -show asks for.
func shown(setup Setup) bool {
	if *showSeed != 0 {
		fmt.Print(Run(*showSeed, setup).Transcript())
	}
	return *showSeed != 0
}

func TestLegalTrafficIsNeverCertain(t *testing.T) {
	for _, run := range []struct {
		name    string
		setup   Setup
		percent int
	}{
		{"repeating", Setup{}, 70},
		{"unique", Setup{Options: world.Options{Unique: true}}, 30},
		{"unique-no-wait", Setup{Options: world.Options{Unique: true}, NoWait: true}, 5},
		{"cluster", Setup{Options: world.Options{Nodes: 3}}, 5},
		{"failing-cluster", Setup{Options: world.Options{Nodes: 3, Failing: true}}, 20},
	} {
		t.Run(run.name, func(t *testing.T) {
			t.Parallel()
			if shown(run.setup) {
				return
			}
			legal := MeasureLegal(run.setup, *firstSeed, *histories*run.percent/100)
			t.Logf("within the assumptions: %s\noutside them: %s", &legal.Inside, &legal.Outside)
			for _, trial := range legal.Accused {
				t.Errorf("legal traffic got a certain finding:\n%s", trial.Transcript())
			}
			if run.setup.Unique {
				assert.LessOrEqual(t, legal.Inside.Percent(resendRule), 1.0, "percent of legal histories under suspicion")
			}
		})
	}
}

func TestFaultsAreFound(t *testing.T) {
	withDup := world.Options{Unique: true, Fault: world.RenumberWithDup}
	withoutDup := world.Options{Unique: true, Fault: world.RenumberWithoutDup}
	for _, run := range []struct {
		name  string
		setup Setup
		// The least percentages that are found: in all histories, with a full view, and there as certain.
		all, fullView, certain float64
	}{
		{"second-connect", Setup{Options: world.Options{Fault: world.SecondConnect}}, 95, 100, 100},
		{"dup", Setup{Options: withDup}, 90, 95, 5},
		{"no-dup", Setup{Options: withoutDup}, 80, 90, 0},
		{"no-dup-no-wait", Setup{Options: withoutDup, NoWait: true}, 80, 90, 0},
		{"broker", Setup{Options: world.Options{Unique: true, Fault: world.RenumberWithDup, Culprit: world.Broker}}, 85, 95, 25},
		{"repeating-dup", Setup{Options: world.Options{Fault: world.RenumberWithDup}}, 45, 45, 3},
		{"repeating-no-dup", Setup{Options: world.Options{Fault: world.RenumberWithoutDup}}, 30, 30, 0},
		{"cluster", Setup{Options: world.Options{Unique: true, Fault: world.RenumberWithDup, Nodes: 3}}, 70, 70, 0},
	} {
		t.Run(run.name, func(t *testing.T) {
			t.Parallel()
			if shown(run.setup) {
				return
			}
			faulty := MeasureFaulty(run.setup, *firstSeed, max(*histories/50, 100))
			t.Logf("all: %s\nwith a full view: %s", &faulty.All, &faulty.FullView)
			assert.GreaterOrEqual(t, 100-faulty.All.Percent(string(Missed)), run.all, "percent found")
			assert.GreaterOrEqual(t, 100-faulty.FullView.Percent(string(Missed)), run.fullView, "percent found with a full view")
			assert.GreaterOrEqual(t, faulty.FullView.Percent(string(Certain)), run.certain, "percent certain with a full view")
		})
	}
}
