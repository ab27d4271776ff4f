package model

import (
	"flag"
	"fmt"
	"math"
	"runtime/debug"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/internal/dev/model/world"
	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/rules"
)

var (
	histories = flag.Int("histories", race.Rounds(400, 100), "the number of legal histories on one node; the other runs scale with it")
	firstSeed = flag.Uint64("first", 1, "the first seed")
	showSeed  = flag.Uint64("show", 0, "print the transcript of this seed for each run, and measure nothing")
)

// The settings that a fleet with unique payloads may choose.
var (
	noWait    = rules.Setting{After: new(time.Duration)}
	setUnique = rules.Setting{Payloads: rules.PayloadsUnique}
)

// longRun is the number of histories from which the lesser runs are made too, and the rates are exact enough.
const longRun = 1_000_000

func TestMain(m *testing.M) {
	// The heap stays tiny, so by default a fifth of the time goes to collecting it.
	debug.SetGCPercent(1000)
	m.Run()
}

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
		{"unique-no-wait", Setup{Options: world.Options{Unique: true}, Setting: noWait}, 5},
		{"set-unique", Setup{Options: world.Options{Unique: true}, Setting: setUnique}, 5},
		{"cluster", Setup{Options: world.Options{Nodes: 3}}, 2},
		{"failing-cluster", Setup{Options: world.Options{Nodes: 3, Failing: true}}, 10},
	} {
		t.Run(run.name, func(t *testing.T) {
			t.Parallel()
			if shown(run.setup) {
				return
			}
			legal := MeasureLegal(run.setup, *firstSeed, *histories*run.percent/100)
			t.Logf("within the assumptions: %s\noutside them: %s", &legal.Inside, &legal.Outside)
			for _, trial := range legal.Accused {
				t.Errorf("legal traffic got a false certain finding, or a stale record passed for current:\n%s", trial.Transcript())
			}
			assert.Zero(t, legal.Inside.Percent("unsubscribed-delivery"), "the broker delivers only what was subscribed to")
			if run.setup.Unique {
				assert.LessOrEqual(t, legal.Inside.Percent(resendRule), 1.0, "percent of legal histories under suspicion")
				assert.LessOrEqual(t, legal.Inside.Percent(duplicateRule+": "+falseDuplicate), 1.0, "percent with a false duplicate")
			}
		})
	}
}

func TestFaultsAreFound(t *testing.T) {
	withDup := world.Options{Unique: true, Fault: world.RenumberWithDup}
	withoutDup := world.Options{Unique: true, Fault: world.RenumberWithoutDup}
	runs := []struct {
		name  string
		setup Setup
		// The least percentages that are found: in all histories, with a full view, and there as certain.
		all, fullView, certain float64
	}{
		{"second-connect", Setup{Options: world.Options{Fault: world.SecondConnect}}, 95, 100, 100},
		{"dup", Setup{Options: withDup}, 94, 99.1, 5},
		{"no-dup", Setup{Options: withoutDup}, 88, 94.5, 0},
		{"no-dup-set-unique", Setup{Options: withoutDup, Setting: setUnique}, 95, 99, 0},
		{"no-dup-no-wait", Setup{Options: withoutDup, Setting: noWait}, 90, 95, 0},
		{"broker", Setup{Options: world.Options{Unique: true, Fault: world.RenumberWithDup, Culprit: world.Broker}}, 85, 95, 25},
		{"repeating-dup", Setup{Options: world.Options{Fault: world.RenumberWithDup}}, 45, 45, 3},
		{"repeating-no-dup", Setup{Options: world.Options{Fault: world.RenumberWithoutDup}}, 30, 30, 0},
		{"cluster", Setup{Options: world.Options{Unique: true, Fault: world.RenumberWithDup, Nodes: 3}}, 70, 70, 0},
	}
	if *histories < longRun && *showSeed == 0 {
		runs = runs[:4]
	}
	for _, run := range runs {
		t.Run(run.name, func(t *testing.T) {
			t.Parallel()
			if shown(run.setup) {
				return
			}
			faulty := MeasureFaulty(run.setup, *firstSeed, max(*histories/25, race.Rounds(120, 40)))
			t.Logf("all: %s\nwith a full view: %s", &faulty.All, &faulty.FullView)
			found := []string{string(Certain), string(Suspected), string(OtherRule)}
			assertAtLeast(t, &faulty.All, run.all, found...)
			assertAtLeast(t, &faulty.FullView, run.fullView, found...)
			assertAtLeast(t, &faulty.FullView, run.certain, string(Certain))
		})
	}
}

// assertAtLeast allows a short run three standard errors, and a long one nothing.
func assertAtLeast(t *testing.T, tally *Tally, percent float64, labels ...string) {
	t.Helper()
	if *histories < longRun {
		percent -= 3 * math.Sqrt(percent*(100-percent)/float64(tally.Total))
	}
	assert.GreaterOrEqual(t, tally.Percent(labels...), percent, "percent of %v in %d histories", labels, tally.Total)
}
