package world

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestASeedGivesOneHistory(t *testing.T) {
	options := Options{Nodes: 3, Failing: true}
	assert.Equal(t, Simulate(7, options), Simulate(7, options))
	assert.NotEqual(t, Simulate(7, options).Events, Simulate(8, options).Events)
}

// A model that stopped making a hard case would still pass every other test.
func TestHistoriesHoldTheHardCases(t *testing.T) {
	seen := map[string]bool{}
	for seed := range uint64(300) {
		h := Simulate(seed, Options{})
		for i, event := range h.Events {
			if event.Kind == Pass {
				noteCases(h, i, seen)
			}
		}
		seen[string(h.Breaks(Sight{Start: func(int) bool { return true }, ClientAcks: true}))] = true
	}
	for _, wanted := range []string{
		"version 3", "version 4", "version 5", "QoS 0", "QoS 1", "QoS 2", "identifier wraps", "identifier reused at once",
		"timer retry", "re-send after reconnect", "first copy lost", "ack lost after the inspector", "broker re-sends",
		"resumed", "session gone", "refused", "takeover", "ahead of CONNACK", "overtook", "alias", "ping", "unsubscribe",
		string(SeesAllConnections),
	} {
		assert.True(t, seen[wanted], wanted)
	}
}

func noteCases(h *History, i int, seen map[string]bool) {
	event := h.Events[i]
	p := event.Packet
	earlier := func(match func(Event) bool) bool {
		return slices.ContainsFunc(h.Events[:i], func(e Event) bool { return e.Kind == Pass && match(e) })
	}
	note := func(name string, holds bool) { seen[name] = seen[name] || holds }
	note(fmt.Sprint("version ", h.Version), true)
	note("ack lost after the inspector", p.Type == Puback && p.Acked == Never)
	note("ping", p.Type == Pingresp)
	note("unsubscribe", p.Type == Unsuback)
	note("takeover", p.Type == Disconnect && p.Code == takenOver)
	note("resumed", p.Present)
	note("refused", p.Type == Connack && p.Code != 0)
	note("session gone", p.Type == Connack && h.Conns[event.Conn].Session > 1 && !earlier(func(e Event) bool { return e.Packet.Clean }))
	if p.Type != Publish {
		return
	}
	copyOn := func(same bool) bool {
		return earlier(func(e Event) bool { return e.Packet.Message == p.Message && (e.Conn == event.Conn) == same })
	}
	note(fmt.Sprint("QoS ", p.QoS), true)
	note("alias", p.OmitTopic)
	note("overtook", p.overtook)
	note("broker re-sends", p.Dup && event.From == Broker)
	note("timer retry", p.Dup && copyOn(true))
	note("re-send after reconnect", p.Dup && copyOn(false))
	note("first copy lost", p.Dup && !copyOn(true) && !copyOn(false))
	note("ahead of CONNACK", !earlier(func(e Event) bool { return e.Conn == event.Conn && e.Packet.Type == Connack }))
	note("identifier wraps", p.ID == 1 && earlier(func(e Event) bool { return e.From == event.From && e.Packet.ID == 65535 }))
	last := h.Events[i-1].Packet
	note("identifier reused at once", !p.Dup && last != nil && last.Type == Puback && last.ID == p.ID)
}

func TestALegalSenderKeepsItsIdentifiers(t *testing.T) {
	for seed := range uint64(300) {
		h := Simulate(seed, Options{})
		first := map[int]Event{}
		for _, event := range h.Events {
			p := event.Packet
			if p == nil || p.Type != Publish {
				continue
			}
			if before, ok := first[p.Message]; ok {
				assert.Equal(t, before.Packet.ID, p.ID, "seed %d", seed)
				assert.False(t, h.Version == 5 && before.Conn == event.Conn, "seed %d retries in MQTT 5", seed)
			}
			assert.Equal(t, p.Copy > 0, p.Dup, "seed %d", seed)
			first[p.Message] = event
		}
	}
}
