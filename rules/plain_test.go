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

// busyTraffic is messages and their acks from both sides, with a fault now and then. It returns what the engine has
// found and holds after each packet.
func busyTraffic(t *testing.T, seed uint64, inPieces bool) (steps [][]any) {
	t.Helper()
	random := rand.New(rand.NewPCG(seed, 1))
	options := rules.Options{Policy: rules.Policy{Mode: []rules.Mode{rules.Monitor, rules.Enforce}[seed%2]}}
	if seed%3 == 0 {
		options.Policy.Rules = map[string]rules.Setting{"resend-new-id": {Payloads: rules.PayloadsUnique}}
	}
	e := newTestEngine(t, options)
	c := e.connect([]decode.Version{decode.V311, decode.V5}[seed/2%2], "dev1", seed%5 != 0, false)
	var sent [2]uint16
	var due [2][]encode.Packet
	for n := range 600 {
		from, p := rules.Side(random.IntN(2)), encode.Packet{}
		if len(due[from]) > 0 && random.IntN(5) < 3 {
			p, due[from] = due[from][0], due[from][1:]
		} else {
			sent[from]++
			p = publish(sent[from], fmt.Sprint(n))
			p.QoS = uint8(random.IntN(3))
		}
		switch random.IntN(400) {
		case 0:
			p.ID = uint16(random.IntN(int(p.ID) + 1))
		case 1:
			p.Payload, p.Dup = fmt.Append(nil, n-2), p.Type == decode.Publish && random.IntN(2) == 0
		case 2:
			p.Topic = []string{"", "a/+"}[random.IntN(2)]
		case 3:
			e.wait(2 * time.Second)
		case 4:
			c.downlinkDead = !c.downlinkDead
		}
		switch {
		case p.Type == decode.Publish && p.QoS > 0:
			due[from.Peer()] = append(due[from.Peer()], encode.Packet{Type: decode.Publish + decode.Type(p.QoS), ID: p.ID})
		case p.Type == decode.Pubrec || p.Type == decode.Pubrel:
			due[from.Peer()] = append(due[from.Peer()], encode.Packet{Type: p.Type + 1, ID: p.ID})
		}
		e.wait(10 * time.Millisecond)
		data := c.encode(p)
		if inPieces {
			c.pass(from, data[:1])
			data = data[1:]
		}
		verdict := c.pass(from, data)
		stats := e.Stats()
		steps = append(steps, []any{e.verdicts(), verdict.Kill, stats.Memory, stats.Packets})
		if verdict.Kill {
			break
		}
	}
	return steps
}

func TestWholePacketsComeToTheSameAsPieces(t *testing.T) {
	t.Parallel()
	for seed := range race.Rounds[uint64](12, 4) {
		whole, pieces := busyTraffic(t, seed, false), busyTraffic(t, seed, true)
		for i := range whole {
			require.Equal(t, pieces[i], whole[i], "seed %d, packet %d", seed, i)
		}
	}
}

func TestOneCallerChangesNoVerdict(t *testing.T) {
	t.Parallel()
	for _, oneCaller := range []bool{false, true} {
		e := newTestEngine(t, rules.Options{OneCaller: oneCaller, Limits: rules.Limits{Sessions: 2}})
		for _, name := range []string{"evicted", "dev1", "dev2"} {
			e.leaveUnacked(name)
		}
		c := e.connect(decode.V311, "dev2", false, true)
		c.renumber()
		c.hangUp()
		require.Equal(t, []string{"resend-new-id certain flag"}, e.verdicts(), oneCaller)
		require.Equal(t, 2, e.Stats().Sessions, oneCaller)
	}
}
