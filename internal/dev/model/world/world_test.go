package world

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

var fullSight = Sight{Start: func(int) bool { return true }, Acks: true}

func TestASeedGivesOneHistory(t *testing.T) {
	options := Options{Nodes: 3, Failing: true}
	assert.Equal(t, Simulate(7, options), Simulate(7, options))
	assert.NotEqual(t, Simulate(7, options).Events, Simulate(8, options).Events)
}

// A model that stopped making a hard case would still pass every other test.
func TestHistoriesHoldTheHardCases(t *testing.T) {
	seen := map[string]bool{}
	for seed := range uint64(400) {
		options := Options{}
		if seed >= 300 {
			options.Fault = RenumberWithoutDup
		}
		h := Simulate(seed, options)
		for i, event := range h.Events {
			if event.Kind == Pass {
				noteCases(h, i, seen)
			}
		}
		seen[string(h.Breaks(fullSight))] = true
	}
	for _, wanted := range []string{
		"version 3", "version 4", "version 5", "QoS 0", "QoS 1", "QoS 2", "identifier wraps", "identifier reused at once",
		"timer retry", "re-send after reconnect", "first copy lost", "ack lost after the inspector", "broker re-sends",
		"resumed", "session gone", "refused", "takeover", "ahead of CONNACK", "overtook", "alias", "ping", "unsubscribe",
		"re-send ahead of an equal older one", "replay behind an equal message, random", "replay behind an equal message, counted",
		"PUBREC repeated", "PUBREL repeated", "PUBCOMP repeated", "copy just behind a late ack", "copy after a lost PUBCOMP",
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
	again := earlier(func(e Event) bool {
		return e.Conn == event.Conn && e.From == event.From && e.Packet.Type == p.Type && e.Packet.ID == p.ID
	})
	// Only a timer at the receiver repeats the acks of a message that was sent once.
	if again && p.ID > cycle && !earlier(func(e Event) bool { return e.Packet.ID == p.ID && e.Packet.Copy > 0 }) {
		note("PUBREC repeated", p.Type == Pubrec)
		note("PUBREL repeated", p.Type == Pubrel)
		note("PUBCOMP repeated", p.Type == Pubcomp)
	}
	if p.Type != Publish {
		return
	}
	notePairs(h.Events[:i], event, note)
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

// notePairs notes the cases that a PUBLISH makes with an earlier packet.
func notePairs(before []Event, event Event, note func(string, bool)) {
	p, firstID := event.Packet, uint16(0)
	for _, e := range before {
		q, sameConn := e.Packet, e.Conn == event.Conn
		switch {
		case q == nil:
		case q.Message == p.Message:
			firstID = q.ID
		case sameConn && q.Type == Publish && q.Content == p.Content && q.Message > p.Message:
			note("re-send ahead of an equal older one", q.skips)
			counted := q.ID-p.ID <= cycle
			note("replay behind an equal message, counted", p.Replayed && !q.Dup && counted)
			note("replay behind an equal message, random", p.Replayed && !q.Dup && !counted)
		case p.Faulty && e.From != event.From && q.ID == firstID:
			ahead := event.At - q.Acked
			note("copy just behind a late ack", q.Type == Puback && q.Acked-e.At > time.Second && ahead > 0 && ahead < 200*time.Millisecond)
			note("copy after a lost PUBCOMP", q.Type == Pubcomp && q.Acked == Never)
		}
	}
}

func TestOnlyAPauseWithNoSignOfTroubleBreaksTheAssumptionAboutOrder(t *testing.T) {
	const ms = time.Millisecond
	next := func(at time.Duration) Event {
		return Event{At: at, Kind: Pass, Packet: &Packet{Type: Publish, resumes: true}}
	}
	ack := func(acked time.Duration) Event {
		return Event{At: 30 * ms, Kind: Pass, From: Broker, Packet: &Packet{Type: Puback, Acked: acked}}
	}
	for name, c := range map[string]struct {
		then     Event
		balancer bool
		breaks   Assumption
	}{
		"the next comes in time":    {then: next(1000 * ms)},
		"the next comes late":       {then: next(1100 * ms), breaks: ResendsKeepComing},
		"the connection ends":       {then: Event{At: 900 * ms, Kind: End}},
		"an ack is lost":            {then: ack(Never)},
		"a balancer hides the loss": {then: ack(Never), balancer: true, breaks: ResendsKeepComing},
		"the ack arrives":           {then: ack(40 * ms), breaks: ResendsKeepComing},
	} {
		h := History{Conns: []Conn{{}}, Events: []Event{
			{At: 10 * ms, Kind: Pass, From: Broker, Packet: &Packet{Type: Connack, Acked: 15 * ms}},
			{At: 20 * ms, Kind: Pass, Packet: &Packet{Type: Publish, resumes: true, skips: true}},
			c.then,
		}}
		assert.Equal(t, c.breaks, h.Breaks(Sight{Start: fullSight.Start, Acks: !c.balancer}), name)
	}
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
