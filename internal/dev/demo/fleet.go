package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

// wrongPassword is the one that the broker refuses.
const wrongPassword = "expired"

// fleet returns the devices of the live demo. Most are correct.
func fleet() []member {
	members := []member{
		{name: "billing", session: bill},
		{name: "gateway-07", session: logInTwice, rest: 70 * time.Second},
		{name: "valve-12", session: publishToWildcard, rest: 50 * time.Second},
		{name: "camera-2", password: wrongPassword, rest: 5 * time.Second},
	}
	for n := 1; n <= 24; n++ {
		m := member{name: fmt.Sprintf("meter-%02d", n), lasting: true, session: meter(0), rest: 2 * time.Second}
		if slices.Contains([]int{4, 9, 17, 21}, n) {
			m.session = meter(0.12)
		}
		members = append(members, m)
	}
	for n := 1; n <= 10; n++ {
		members = append(members, member{name: fmt.Sprintf("climate-%02d", n), version: decode.V5, session: climate})
	}
	for n := 1; n <= 6; n++ {
		members = append(members, member{name: fmt.Sprintf("tank-%d", n), session: reportAndSleep, rest: 40 * time.Second})
	}
	for n := 1; n <= 3; n++ {
		members = append(members, member{name: fmt.Sprintf("tracker-%02d", n), keepAlive: 8, session: loseSignal, rest: 25 * time.Second})
	}
	return members
}

// meter misses its first ack and this share of the others. It then sends the reading again with DUP set,
// but under a new identifier.
func meter(missed float64) func(*link) {
	return func(l *link) {
		for l.ok() {
			again := l.unsent != ""
			if !again {
				l.unsent = reading{time.Now().UTC().Format(time.RFC3339Nano), 1 + l.random.IntN(9)}.String()
			}
			l.exchange(encode.Packet{Topic: "meters/" + l.name + "/kwh", Payload: []byte(l.unsent), Dup: again})
			if again || missed == 0 || l.lastID > 1 && l.random.Float64() >= missed {
				l.unsent = ""
				l.pause(l.about(3 * time.Second))
			} else if l.pause(ackTimeout); l.lastID > 1 && l.random.IntN(3) == 0 {
				return // It blames the link, and reconnects first.
			}
		}
	}
}

// climate repeats its values, as an honest sensor may.
func climate(l *link) {
	for l.ok() {
		l.publish("site/"+l.name+"/celsius", fmt.Sprint(20+l.random.IntN(3)))
		l.pause(l.about(4 * time.Second))
	}
}

func reportAndSleep(l *link) {
	l.publish("site/"+l.name+"/level", fmt.Sprint(l.random.IntN(100), "%"))
	l.send(encode.Packet{Type: decode.Disconnect})
}

// loseSignal falls silent until the broker gives up on it.
func loseSignal(l *link) {
	for range 4 + l.random.IntN(20) {
		l.publish("fleet/"+l.name+"/position", fmt.Sprint(l.random.Float64()))
		l.pause(l.about(2 * time.Second))
	}
	l.drain()
}

func logInTwice(l *link) {
	l.publish("site/gateway/status", "online")
	l.pause(l.about(10 * time.Second))
	l.send(connectAs("plant-admin"))
	l.drain()
}

func publishToWildcard(l *link) {
	l.publish("site/valves/12/state", "opened")
	l.pause(l.about(20 * time.Second))
	l.publish("site/valves/+/state", "closed")
}

// bill only listens, and so has no Keep Alive to honour.
func bill(l *link) {
	l.send(encode.Packet{Type: decode.Subscribe, ID: 1, Filters: []encode.Filter{{Filter: meterTopics}}})
	l.drain()
}
