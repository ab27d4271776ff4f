package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// scenario is one thing that a device may do.
type scenario struct {
	name string
	// weight is its share of 100 connections.
	weight int
	play   func(*device)
	// finding is the rule and action that it must earn, if any.
	finding string
	policy  policy
}

// policy says whether a scenario's device is one whose copies are repaired.
type policy int

const (
	// either is repairing for one connection in three.
	either policy = iota
	killing
	repairing
)

var scenarios = []scenario{
	{"chat", 32, (*device).chat, "", either},
	{"linger", 3, (*device).linger, "", either},
	{"stall", 3, (*device).stall, "", either},
	{"reset", 16, (*device).reset, "", either},
	{"resume", 10, (*device).resume, "", either},
	{"probe", 4, (*device).dial, "", either},
	{"second-connect", 6, (*device).connectTwice, "second-connect kill", either},
	{"renumber", 6, (*device).renumber, "resend-new-id kill", killing},
	{"copy-of-complete", 4, (*device).copyComplete, "resend-new-id repair", repairing},
	{"copy-of-unreleased", 4, (*device).copyUnreleased, "resend-new-id repair", repairing},
	{"no-connect", 4, (*device).skipConnect, "connect-not-first kill", either},
	{"malformed", 4, (*device).loseFraming, "malformed-packet kill", either},
	{"stray-ack", 4, (*device).strayAck, "unexpected-ack flag", either},
}

// pick starts a round with each scenario in turn, so that even the shortest has them all.
func pick(turn int, random *rand.Rand) scenario {
	if turn < len(scenarios) {
		return scenarios[turn]
	}
	n := random.IntN(100)
	return scenarios[slices.IndexFunc(scenarios, func(s scenario) bool {
		n -= s.weight
		return n < 0
	})]
}

func (d *device) chat() {
	d.connect(passing)
	d.subscribe()
	for range 1 + d.random.IntN(3) {
		d.exchange()
	}
	d.disconnect()
}

// exchange sends a few messages of any QoS and size in both directions at once.
func (d *device) exchange() {
	var messages [2][]encode.Packet
	var transfers []transfer
	for _, side := range []rules.Side{rules.Client, rules.Broker} {
		for range 1 + d.random.IntN(8) {
			size := d.random.IntN(200)
			if d.random.IntN(40) == 0 {
				size = d.random.IntN(300 << 10)
			}
			messages[side] = append(messages[side], d.message(side, uint8(d.random.IntN(3)), size))
		}
		transfers = append(transfers, d.from(side, d.bytes(messages[side]...)))
	}
	d.pass(transfers...)
	d.acknowledge(rules.Client, messages[rules.Client]...)
	d.acknowledge(rules.Broker, messages[rules.Broker]...)
}

// linger stays for up to 20 seconds, mostly idle.
func (d *device) linger() {
	d.connect(passing)
	d.subscribe()
	for n := d.random.IntN(20); n > 0 && time.Now().Before(d.roundEnd); n-- {
		time.Sleep(min(time.Second, time.Until(d.roundEnd)))
		d.send(rules.Client, encode.Packet{Type: decode.Pingreq})
		d.send(rules.Broker, encode.Packet{Type: decode.Pingresp})
		d.exchange()
	}
	d.disconnect()
}

// stall sends more than the sockets hold to a side that reads nothing for up to two seconds.
func (d *device) stall() {
	d.connect(passing)
	d.subscribe()
	from := d.anySide()
	message := d.message(from, 1, 6<<20)
	flood := d.from(from, d.bytes(message))
	flood.stall = min(time.Duration(d.random.Int64N(int64(2*time.Second))), time.Until(d.roundEnd))
	d.pass(flood)
	d.acknowledge(from, message)
	d.disconnect()
}

// reset has a side reset the connection in the middle of a packet. What arrives must be a prefix.
func (d *device) reset() {
	d.connect(passing)
	d.subscribe()
	if d.exchange(); d.err != nil {
		return
	}
	from := d.anySide()
	data := d.bytes(d.message(from, 0, 100), d.message(from, 0, d.random.IntN(20<<10)))
	data = data[:d.random.IntN(len(data))]
	d.fail(d.write(d.from(from, data)))
	d.rig.excuse(d.clientID(passing), "packet-incomplete", "reconnect-loop")
	d.abort(from)
	d.expectEnd(from.Peer(), data, 0, len(data))
}

// resume loses a connection with messages owed, and sends them again as the standard says.
func (d *device) resume() {
	d.connect(lasting)
	owed := []encode.Packet{d.message(rules.Client, 1, 40), d.message(rules.Client, 2, 40)}
	if d.send(rules.Client, owed...); d.err != nil {
		return
	}
	d.rig.excuse(d.clientID(lasting), "reconnect-loop")
	d.abort(rules.Client)
	d.expectEnd(rules.Broker, nil, 0, 0)
	d.connect(lasting)
	owed[0].Dup, owed[1].Dup = true, true
	d.send(rules.Client, owed...)
	d.acknowledge(rules.Client, owed...)
	d.disconnect()
}

func (d *device) connectTwice() {
	d.connect(passing)
	d.offend(d.connectPacket(passing))
}

func (d *device) renumber() {
	d.connect(passing)
	message := d.message(rules.Client, 2, d.random.IntN(100<<10))
	d.send(rules.Client, message)
	message.ID, message.Dup = d.nextID(rules.Client), true
	d.offend(d.bytes(message))
}

func (d *device) loseFraming() {
	d.connect(passing)
	d.offend([]byte{0x30, 0xff, 0xff, 0xff, 0xff})
}

// skipConnect opens with a PUBLISH. If that reached the broker, the switchboard would count it.
func (d *device) skipConnect() {
	if d.dial(); d.err == nil {
		d.fail(d.write(transfer{data: d.bytes(d.message(rules.Client, 0, 20))}))
		d.expectEnd(rules.Client, nil, 0, 0)
	}
}

// strayAck commits a fault that is only flagged, so the connection must go on.
func (d *device) strayAck() {
	d.connect(passing)
	d.subscribe()
	d.send(rules.Client, encode.Packet{Type: decode.Puback, ID: 999})
	d.exchange()
	d.disconnect()
}

// offend sends a good packet and a fatal one. The broker must get all of the first and not all of the
// second, and the device nothing but, in MQTT 5, a DISCONNECT with an error.
func (d *device) offend(offender []byte) {
	if d.err != nil {
		return
	}
	good := d.bytes(d.message(rules.Client, 0, 50))
	data := slices.Concat(good, offender)
	d.fail(d.write(d.from(rules.Client, data)))
	d.expectEnd(rules.Broker, data, len(good), len(data)-1)
	farewell := d.drain(rules.Client)
	var p decode.Packet
	n, event := (&decode.Decoder{Version: d.version}).Next(farewell, &p)
	told := event == decode.Done && n == len(farewell) && p.Type == decode.Disconnect && p.ReasonCode >= 0x80
	if d.version == decode.V5 && !told || d.version != decode.V5 && len(farewell) > 0 {
		d.fail(fmt.Errorf("the killed device got [% x]", farewell))
	}
}

// abort resets a side's socket, under any TLS.
func (d *device) abort(side rules.Side) {
	if side == rules.Client {
		testbed.Reset(d.socket)
	} else {
		testbed.Reset(d.ends[side])
	}
}

func (d *device) anySide() rules.Side { return rules.Side(d.random.IntN(2)) }
