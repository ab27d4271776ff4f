package repair

import (
	"flag"
	"fmt"
	"math"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/model/peers"
	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/rules"
)

var (
	histories = flag.Int("histories", race.Rounds(3000, 300), "the number of histories, in all runs together")
	firstSeed = flag.Uint64("first", 1, "the first seed")
	showSeed  = flag.Uint64("show", 0, "print the trace of this seed for each run, and measure nothing")
	showTwin  = flag.Bool("twin", false, "with -show, print the history without repair")
)

func TestMain(m *testing.M) {
	// The heap stays tiny, so by default much of the time goes to collecting it.
	debug.SetGCPercent(1000)
	m.Run()
}

var (
	legal     = []peers.Retry{peers.SameID, peers.Application}
	anyRetry  = []peers.Retry{peers.SameID, peers.Application, peers.NewID, peers.NewIDAndDup}
	renumbers = anyRetry[2:]
	anyPeers  = mixed(anyRetry, 40, 50)
	plain     = peers.Kind{Retries: anyRetry, Plain: true}
)

// A run is a row of the tables in docs/simulation.md.
type run struct {
	name, title string
	// share is its percentage of the histories, and least that of the duplicates which it must stop.
	share int
	least float64
	setup Setup
}

var runs = []run{
	{"plain", "One message in flight, delivery at PUBREL, no original in doubt", 10, 99, Setup{UniqueTopics: true, Kind: plain}},
	{"single", "The same, with all that puts an original in doubt", 15, 83, Setup{UniqueTopics: true, Kind: mixed(anyRetry, 0, 0)}},
	{"at-publish", "As B, with delivery at PUBLISH", 10, 73, Setup{UniqueTopics: true, Kind: mixed(anyRetry, 0, 100)}},
	{"pipelining", "Pipelining, with either broker", 15, 72, Setup{UniqueTopics: true, Kind: mixed(anyRetry, 100, 50)}},
	{"crashes", "The proxy crashes or restarts", 10, 50, Setup{UniqueTopics: true, Kind: anyPeers, Crashes: true}},
	{"forgets", "Tiny limits, or no sight of TCP's acknowledgements", 8, 51, Setup{UniqueTopics: true, Kind: anyPeers, Forgets: true}},
	{"cluster", "Three nodes and a store", 4, 70, Setup{UniqueTopics: true, Kind: anyPeers, Nodes: 3}},
	{"failing-cluster", "The same, while nodes and the store fail", 6, 32, Setup{UniqueTopics: true, Kind: anyPeers, Nodes: 3, Crashes: true, StoreFails: true}},
	{"restarting", "A counter that restarts, on a topic declared unique", 4, 70, Setup{UniqueTopics: true, Kind: with(peers.Restarting, anyRetry)}},
	{"not-unique", "No unique topic, a device that renumbers", 4, 0, Setup{Kind: with(peers.Unique, renumbers)}},
	{"repeating", "The same, with two payloads", 6, 0, Setup{Kind: with(peers.Repeating, renumbers)}},
	{"legal", "No unique topic, a legal device with two payloads", 8, 0, Setup{Kind: with(peers.Repeating, legal)}},
}

func mixed(retries []peers.Retry, pipelining, atPublish int) peers.Kind {
	return peers.Kind{Retries: retries, Pipelining: pipelining, AtPublish: atPublish}
}

func with(payloads peers.Payloads, retries []peers.Retry) peers.Kind {
	kind := anyPeers
	kind.Payloads, kind.Retries = payloads, retries
	return kind
}

// historiesPerOtherEffect bounds the findings that a repair causes on one side, and that no known pattern explains.
const historiesPerOtherEffect = 5000

func trace(seed uint64, setup Setup) string {
	setup.Tracing = true
	return Run(seed, setup).Trace()
}

func TestRepair(t *testing.T) {
	results := make([]*Result, len(runs))
	t.Cleanup(func() {
		if testing.Verbose() && *showSeed == 0 {
			fmt.Print(tables(results))
		}
	})
	for i, run := range runs {
		t.Run(run.name, func(t *testing.T) {
			t.Parallel()
			if !*showTwin {
				run.setup.Mode = rules.RepairMode
			}
			if *showSeed != 0 {
				fmt.Print(trace(*showSeed, run.setup))
				return
			}
			r := Measure(run.setup, *firstSeed, *histories*run.share/100)
			results[i] = r
			t.Logf("duplicates:\n%slosses:\n%s", r.Repair.Causes, r.Repair.Losses)
			assertRate(t, r, run.least)
			other := r.Repair.SideEffects[OtherEffect]
			assert.LessOrEqual(t, other.N, r.Histories/historiesPerOtherEffect, "findings that only one side has, first with -show %d", other.Seed)
			if failures := r.Failures.Labels(); len(failures) > 0 {
				seed := r.Failures[failures[0]].Seed
				command := fmt.Sprintf("go test ./internal/dev/model/repair -run 'Repair/^%s$' -v -show %d", run.name, seed)
				t.Errorf("properties fail:\n%s\n%s\n%s", r.Failures, command, trace(seed, run.setup))
			}
		})
	}
}

// Each of these histories has lost a message or an answer, and is too rare for a short run to meet. A change to the peers or to the
// order of the dice calls for new seeds.
func TestRareLosses(t *testing.T) {
	for name, rare := range map[string]struct {
		run  string
		seed uint64
	}{
		"a late PUBLISH on an old connection hides the original": {"restarting", 10313},
		"another user's message holds the identifier":            {"restarting", 7642},
		"the device has its PUBCOMP on a later connection":       {"restarting", 1763},
		"an equal message waits between an original and a copy":  {"repeating", 16506},
		"a packet that cannot be read takes a copy's identifier": {"forgets", 37628},
		"an unanswered connection has left a copy's identifier":  {"pipelining", 139921},
		"an old connection brings a PUBCOMP late":                {"restarting", 38346},
		"a packet streams through under a restored identifier":   {"forgets", 48642},
		"a copy is of an equal message that was refused":         {"repeating", 27839},
		"a node passes a record on as soon as it has it":         {"cluster", 31553},
		"a repeated PUBREC is about another message":             {"crashes", 23604},
	} {
		setup := runs[slices.IndexFunc(runs, func(r run) bool { return r.name == rare.run })].setup
		setup.Mode = rules.RepairMode
		assert.Empty(t, Run(rare.seed, setup).Failures, "%s:\n%s", name, trace(rare.seed, setup))
	}
}

// assertRate allows for chance. Duplicates come in bunches, so that depends on the number of histories.
func assertRate(t *testing.T, r *Result, least float64) {
	t.Helper()
	if least > 0 {
		slack := 3 * math.Sqrt(2*least*(100-least)/float64(r.Histories))
		assert.GreaterOrEqual(t, r.Stopped(1, 2), least-slack, "percent of the duplicates that are stopped")
	}
}

// The twins that the rates are measured against have no engine. This shows that they stand for monitor mode, and that
// the peers alone lose nothing.
func TestMonitorChangesNothing(t *testing.T) {
	t.Parallel()
	setup := Setup{UniqueTopics: true, Kind: anyPeers, Mode: rules.Monitor}
	r := Measure(setup, *firstSeed, *histories/30)
	assert.Empty(t, r.Failures)
	assert.Equal(t, r.Monitor.Duplicates, r.Repair.Duplicates)
	assert.Equal(t, r.Monitor.Losses, r.Repair.Losses)

	setup.Plain = true
	r = Measure(setup, *firstSeed, *histories/30)
	assert.Empty(t, r.Failures)
	assert.Empty(t, r.Repair.Losses)
	assert.Greater(t, min(r.Repair.Duplicates[1], r.Repair.Duplicates[2]), r.Histories/10)
}

// One engine serves history after history, each with a client of its own that never comes back.
func TestSessionsOfManyDevicesStayBounded(t *testing.T) {
	const (
		budget, warmUp = 32 << 10, 30
		// Beside the budget, the engine knows the names of so many ended sessions.
		endedSessions, endedBytes = 4096, 400
	)
	setup := Setup{UniqueTopics: true, Kind: anyPeers, Mode: rules.RepairMode, Limits: rules.Limits{Memory: budget, Sessions: 4}}
	setup.Engine = newEngine(rules.Options{Policy: setup.Policy(), Limits: setup.Limits, Edits: true})
	heapAfter := func(first, count int) int {
		for seed := first; seed < first+count; seed++ {
			setup.Start += 2 * longest
			require.Empty(t, Run(uint64(seed), setup).Failures, "seed %d", seed)
			require.LessOrEqual(t, setup.Engine.Stats().Memory, budget, "seed %d", seed)
		}
		// The second collection empties the pools.
		runtime.GC()
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	// The first eviction makes a table of fixed size.
	before := heapAfter(1, warmUp)
	require.Positive(t, setup.Engine.Stats().LimitsReached["sessions"])
	clients := max(*histories/30, 50)
	growth := heapAfter(1+warmUp, clients) - before
	assert.Less(t, growth, 2*budget+endedBytes*min(clients, endedSessions))
}
