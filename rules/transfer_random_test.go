package rules_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// playUpgraded plays a seeded device that is careless with its re-sends, and returns the verdicts of all engines.
// With upgrades, one may come before any packet.
func playUpgraded(t *testing.T, seed uint64, upgrades bool) (verdicts []string) {
	random, upgrading := rand.New(rand.NewPCG(seed, 1)), rand.New(rand.NewPCG(seed, 2))
	engines := []*testEngine{newTestEngine(t, rules.Options{})}
	var chain []*successor
	step := func(wait time.Duration) {
		for _, e := range engines {
			e.wait(wait)
		}
		for _, s := range chain {
			s.catchUp()
		}
		if upgrades && upgrading.IntN(8) == 0 {
			chain = append(chain, engines[len(engines)-1].upgrade(t, rules.Options{}))
			engines = append(engines, chain[len(chain)-1].testEngine)
		}
	}
	var owed []encode.Packet
	var last *testConn
	id, present := uint16(0), false
	for range 5 {
		clean, halfOpen := random.IntN(4) == 0, random.IntN(2) == 0
		if last != nil && !halfOpen {
			last.hangUp()
		}
		step(time.Millisecond)
		c := engines[len(engines)-1].open(decode.V311)
		if c.send(connect("dev1", clean)); last != nil && halfOpen {
			last.End(rules.Broker, last.engine.at())
			last.Close(last.engine.at())
		}
		step(time.Millisecond)
		c.receive(connack(present && !clean))
		var unacked []encode.Packet
		for i := range len(owed) + random.IntN(3) {
			id++
			p := publish(id, fmt.Sprint("message ", id))
			if i < len(owed) {
				if p = again(owed[i]); random.IntN(3) == 0 {
					p.ID = id
				}
			}
			step(time.Millisecond)
			if c.send(p); random.IntN(2) == 0 {
				c.receive(puback(p.ID))
			} else {
				unacked = append(unacked, p)
			}
		}
		step(3 * time.Second)
		c.Tick(c.engine.at())
		owed, last, present = unacked, c, !clean
	}
	last.hangUp()
	for _, e := range engines {
		for _, f := range e.findings {
			// Each engine counts the connections in a row for itself.
			if rule, _ := f.Describe(); rule.Kind != rules.HealthKind && f.Rule != "answer-missing" {
				verdicts = append(verdicts, fmt.Sprint(f.Rule, " ", f.Confidence, " ", f.PacketID))
			}
		}
	}
	return verdicts
}

func TestUpgradesChangeNoVerdict(t *testing.T) {
	const last = 1068
	seeds, found := race.Rounds(269, 40), 0
	// The last has a client that only the filter of forgotten keys remembers.
	for seed := uint64(last - seeds + 1); seed <= last; seed++ {
		want := playUpgraded(t, seed, false)
		require.Equal(t, want, playUpgraded(t, seed, true), "seed %d", seed)
		found += len(want)
	}
	require.Greater(t, found, seeds*3/8)
}
