//go:build real

package interop

import (
	"flag"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

var (
	linkSeed      = flag.Uint64("link-seed", 1, "seed of the ways in which links are cut")
	otherReplicas = flag.Int("replicas", 1, "devices of each kind for aedes and mochi; 3 give over 200 cuts for each library")
)

// readings is how many each device publishes. Every second one is cut, and the last is not, so that nothing is
// under way behind it.
const readings = 2*9 + 1

// trial is a broker and its devices. Each library has some replicas for each version, QoS and kind of session.
type trial struct {
	startBroker func(*testing.T) string
	versions    []decode.Version
	replicas    int
}

// score is what a subscriber got of the readings that some devices saw acknowledged.
type score struct{ readings, cuts, lost, duplicates int }

// fleetRun is the outcome of every application at work through one proxy.
type fleetRun struct {
	// scores is keyed by client identifier.
	scores map[string]score
	// front, own and behind are the findings of a capture ahead of the proxy, of the proxy, and of a second
	// proxy that monitors between it and the broker.
	front, own, behind []testbed.Finding
}

func (r fleetRun) total(wanted func(clientID string) bool) (sum score) {
	for id, s := range r.scores {
		if wanted(id) {
			sum = score{sum.readings + s.readings, sum.cuts + s.cuts, sum.lost + s.lost, sum.duplicates + s.duplicates}
		}
	}
	return sum
}

// causes counts what the proxy says of a device's copies that it let pass.
func (r fleetRun) causes(clientID string) map[any]int {
	counts := map[any]int{}
	for _, f := range r.own {
		if cause := f.Details["not_repaired"]; f.ClientID == clientID && cause != nil {
			counts[cause]++
		}
	}
	return counts
}

func (tr trial) jobFor(app application) job {
	j := job{Readings: readings, TimeoutMs: ackTimeout.Milliseconds()}
	for _, v := range variants(tr.versions, 1, 2) {
		for _, session := range []string{"clean", "keep"} {
			for n := range tr.replicas {
				id := fmt.Sprintf("%s-v%dq%d%s-%d", app.name, v.version, v.qos, session, n)
				j.Profiles = append(j.Profiles, profile{ID: id, Topic: "meters/" + id, Version: v.version, QoS: v.qos, Clean: session == "clean", KeepAlive: 60})
			}
		}
	}
	return j
}

func (tr trial) run(t *testing.T, apps []application, mode string) fleetRun {
	c := newChain(t, tr.startBroker(t), mode)
	links := map[string]*cutLink{}
	var group sync.WaitGroup
	for _, app := range apps {
		j := tr.jobFor(app)
		for i, p := range j.Profiles {
			links[p.ID] = startCutLink(t, p, c.proxy.Addr, uint64(len(links)))
			j.Profiles[i] = p.via(links[p.ID].addr)
		}
		group.Go(func() { t.Run(app.name, func(t *testing.T) { app.run(t, j) }) })
	}
	group.Wait()

	run := fleetRun{scores: map[string]score{}}
	c.catchUp()
	for id, link := range links {
		s, got := score{readings: readings, cuts: int(link.cuts.Load())}, c.got("meters/"+id)
		for n := range readings {
			if !slices.Contains(got, strconv.Itoa(n)) {
				s.lost++
			}
		}
		s.duplicates = len(got) - (readings - s.lost)
		run.scores[id] = s
	}
	run.front, run.own, run.behind = c.finish()
	return run
}

// compareModes runs the same fleet over the same cuts in both modes, each with a broker of its own.
func (tr trial) compareModes(t *testing.T, apps []application) (monitor, repair fleetRun) {
	var group sync.WaitGroup
	for mode, run := range map[string]*fleetRun{"monitor": &monitor, "repair": &repair} {
		group.Go(func() { t.Run(mode, func(t *testing.T) { *run = tr.run(t, apps, mode) }) })
	}
	if group.Wait(); t.Failed() {
		t.FailNow()
	}
	for _, id := range slices.Sorted(maps.Keys(repair.scores)) {
		if m, r := monitor.scores[id], repair.scores[id]; m.lost+r.lost > 0 || r.duplicates > 0 && !resumesUnconfirmed(id) {
			t.Logf("%s: monitor %+v, repair %+v, passed as %v", id, m, r, repair.causes(id))
		}
	}
	for _, app := range apps {
		m, r := monitor.total(app.owns), repair.total(app.owns)
		t.Logf("%s in all: monitor %+v, repair %+v", app.name, m, r)
		t.Logf("%s but for unconfirmed resumes: monitor %+v, repair %+v", app.name, monitor.total(app.ownsConfirmed), repair.total(app.ownsConfirmed))
		assert.Zero(t, r.lost, app.name)
		assert.Less(t, r.duplicates, m.duplicates, app.name)
	}
	assertProxyCausedNothing(t, repair.front, repair.behind)
	return monitor, repair
}

func (a application) owns(clientID string) bool { return strings.HasPrefix(clientID, a.name) }

func (a application) ownsConfirmed(clientID string) bool {
	return a.owns(clientID) && !resumesUnconfirmed(clientID)
}

// resumesUnconfirmed picks the devices that ask to resume, and are never told that their session is present. Nothing
// from before such a resume is an original. MQTT 3.1 cannot say it, and Paho Go for MQTT 5 asks even where its
// session ended with the connection.
var resumesUnconfirmed = regexp.MustCompile(`-v3q.keep|pahogo-v5q.clean`).MatchString

func TestRepairOfApplicationsThatRetry(t *testing.T) {
	apps, startAedes := applications(t), installAedes(t)
	t.Run("mosquitto", func(t *testing.T) {
		monitor, repair := trial{startMosquitto, everyVersion, 3}.compareModes(t, apps)
		for _, app := range apps {
			m, r := monitor.total(app.ownsConfirmed), repair.total(app.ownsConfirmed)
			assert.GreaterOrEqual(t, min(m.cuts, r.cuts), 200, app.name)
			assert.LessOrEqual(t, 100*r.duplicates, m.duplicates, app.name)
		}
	})
	// Both deliver QoS 2 at PUBLISH, and aedes has a session present only if it has subscriptions. So more copies
	// have no original that is known to be complete.
	t.Run("aedes", func(t *testing.T) {
		trial{startAedes, []decode.Version{decode.V31, decode.V311}, *otherReplicas}.compareModes(t, apps)
	})
	t.Run("mochi", func(t *testing.T) {
		trial{startMochi, everyVersion, *otherReplicas}.compareModes(t, apps)
	})
}
