package devices_test

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/scripted"
	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

const inFlight = 32

// asAdmin is what --admin adds to an engine.
func asAdmin(options *rules.Options) {
	devices.New(devices.Options{Saved: true}).Attach(options)
	options.Trail, options.ThinTrail = 16, true
}

// rounds returns a function that plays 32 distinct messages on some topics, and then their acks.
func rounds(e *scripted.Engine, topics int) func() {
	c := e.Engine.Open(rules.Moment{Time: e.Now}, rules.ConnInfo{})
	c.Inspect(rules.Client, rules.Moment{Time: e.Now}, encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: "dev", Clean: true}}.Bytes())
	c.Inspect(rules.Broker, rules.Moment{Time: e.Now}, connack.Bytes())
	var messages, acks []byte
	for i := range inFlight {
		messages = append(messages, scripted.Message(uint16(i+1), fmt.Sprintf("plant/line/sensor-%02d", i%topics), strings.Repeat("x", 64)).Bytes()...)
		acks = append(acks, encode.Packet{Type: decode.Puback, ID: uint16(i + 1)}.Bytes()...)
	}
	sent, size := uint64(0), len(messages)/inFlight
	round := func() {
		for i := range inFlight {
			sent++
			binary.BigEndian.PutUint64(messages[(i+1)*size-8:], sent)
		}
		at := rules.Moment{Time: e.Now.Add(time.Duration(sent) * time.Microsecond)}
		c.Inspect(rules.Client, at, messages)
		c.Inspect(rules.Broker, at, acks)
	}
	for range 300 {
		round()
	}
	return round
}

func TestAMessageAllocatesNothing(t *testing.T) {
	assert.Zero(t, testing.AllocsPerRun(100, rounds(scripted.New(rules.Options{}, asAdmin), inFlight)))
}

// BenchmarkMessage gives the engine's cost for a PUBLISH and its PUBACK, with and without --admin.
func BenchmarkMessage(b *testing.B) {
	for _, work := range []struct {
		name   string
		attach []func(*rules.Options)
		topics int
	}{{"off", nil, 1}, {"admin", []func(*rules.Options){asAdmin}, 1}, {"admin, 32 topics", []func(*rules.Options){asAdmin}, inFlight}} {
		b.Run(work.name, func(b *testing.B) {
			round := rounds(scripted.New(rules.Options{}, work.attach...), work.topics)
			for b.Loop() {
				round()
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*inFlight), "ns/message")
		})
	}
}

// BenchmarkList gives the time for each kind of query that the dashboard makes, among 100,000 devices with three topics each.
func BenchmarkList(b *testing.B) {
	const fleet = 100_000
	table, e := start(devices.Options{Memory: 512 << 20})
	for i := range fleet {
		name := fmt.Sprintf("Meter-%08X", uint32(i)*2654435761) // in no order, and in capitals, which a search must fold
		c := e.Connect(name)
		for _, topic := range []string{"kwh", "volts", "status"} {
			c.Publish("plant/"+name+"/"+topic, "1")
		}
		if i%10 == 0 {
			c.Send(wildcard)
		}
		c.Disconnect()
		e.From = e.From.Next()
	}
	require.Zero(b, table.Forgotten())
	for _, query := range []struct {
		name string
		devices.Query
		matches int
	}{
		{"by name", devices.Query{}, fleet},
		{"by findings", devices.Query{Sort: "findings"}, fleet},
		{"search for all", devices.Query{Search: "volts"}, fleet},
		{"search for none", devices.Query{Search: "pump"}, 0},
	} {
		b.Run(query.name, func(b *testing.B) {
			for query.Limit = 50; b.Loop(); {
				_, total := table.List(query.Query)
				require.Equal(b, query.matches, total)
			}
		})
	}
	b.Run("overview", func(b *testing.B) {
		for b.Loop() {
			table.Overview()
		}
	})
}
