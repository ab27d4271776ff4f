package peers

import (
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/model/world"
)

// Retry is how a device sends a message again.
type Retry string

// The ways to retry. The first two are legal.
const (
	SameID      Retry = "same identifier"
	Application Retry = "application above a library that re-sends too"
	NewID       Retry = "new identifier"
	NewIDAndDup Retry = "new identifier and DUP"
)

// Legal reports whether it keeps to the standards.
func (r Retry) Legal() bool { return r == SameID || r == Application }

// Payloads says when a device's payloads are equal.
type Payloads uint8

// The kinds of payload.
const (
	Unique Payloads = iota
	// Repeating ones take two values.
	Repeating
	// Restarting ones count from 1 at each boot.
	Restarting
)

// The choices of a device.
type (
	numbering string
	onTimeout string
	original  string
)

const (
	counting   numbering = "counts"
	restarting numbering = "counts from 1 at each connection"
	lowestFree numbering = "takes the lowest"
	random     numbering = "draws"

	waits      onTimeout = "waits"
	reconnects onTimeout = "reconnects"
	resends    onTimeout = "re-sends"

	// A device that renumbers does one of these with the exchange that it has left.
	ignored  original = "ignored"
	finished original = "finished if its answer comes"
	resent   original = "re-sent behind the copy"
)

// The sizes of payloads. A huge one is more than a proxy would hold.
const (
	largeSize = 20_000
	hugeSize  = 1100 << 10
)

// Kind is what a run fixes of its devices and brokers. All else follows from the seed.
type Kind struct {
	Retries  []Retry
	Payloads Payloads
	// Pipelining is the percentage of devices that have several messages in flight.
	Pipelining int
	// AtPublish is the percentage of brokers that deliver QoS 2 at PUBLISH, and not at PUBREL.
	AtPublish int
	// Plain leaves out all that puts an original in doubt: MQTT 3.1, retained, expiring and huge messages, the reuse of
	// identifiers, and brokers that refuse or forget.
	Plain bool
}

// Habits describe a device.
type Habits struct {
	Retry    Retry
	Payloads Payloads
	// Window is how many messages its application has in flight, and Tries how often it sends each.
	Window, Tries int
	// Overlaps lets the application count a message out at its first ack, while the library still has a copy of it in flight.
	Overlaps  bool
	QoS       []uint8
	Clean     bool
	IDs       numbering
	Original  original
	OnTimeout onTimeout
	Timeout   time.Duration
	KeepAlive int
	// Eager sends ahead of CONNACK. StartsOver sends a PUBLISH again where a PUBCOMP is missing.
	Eager, StartsOver bool
	// Misses is the percentage of acks that it reads and drops.
	Misses               int
	Topics, Size, Expiry int
	Retain, Subscribes   bool
}

// DrawVersion returns a protocol level.
func (k Kind) DrawVersion(d world.Dice) uint8 {
	if !k.Plain && d.Chance(10) {
		return 3
	}
	return world.Pick[uint8](d, 4, 5)
}

func (k Kind) drawHabits(d world.Dice, version uint8) Habits {
	h := Habits{
		Retry: world.Pick(d, k.Retries...), Payloads: k.Payloads, Window: 1, Tries: world.Pick(d, 3, 6, 6, 12),
		QoS:   world.Pick(d, []uint8{1}, []uint8{1}, []uint8{2}, []uint8{2}, []uint8{0, 1, 2}),
		Clean: d.Chance(40), IDs: counting, Original: ignored,
		OnTimeout: world.Pick(d, waits, reconnects, resends, resends), Timeout: d.Millis(400, 2500),
		KeepAlive: world.Pick(d, 0, 1, 2, 60, 60), Eager: d.Chance(15),
		Topics: world.Pick(d, 1, 1, 2, 3), Subscribes: d.Chance(20),
	}
	if d.Chance(k.Pipelining) {
		h.Window, h.Overlaps = world.Pick(d, 1, 2, 4, 20), true
	}
	if !h.Retry.Legal() {
		h.Original, h.StartsOver, h.Misses = world.Pick(d, ignored, ignored, finished, resent), d.Chance(60), world.Pick(d, 0, 0, 10, 30)
	}
	if d.Chance(4) {
		h.Size = largeSize
	}
	if k.Plain {
		return h
	}
	h.IDs, h.Retain = world.Pick(d, counting, counting, counting, random, restarting, lowestFree), d.Chance(8)
	if version == 5 && d.Chance(12) {
		h.Expiry = world.Pick(d, 1, 2, 60)
	}
	if d.IntN(2000) == 0 {
		h.Size = hugeSize
	}
	return h
}

// Traits describe a broker.
type Traits struct {
	AtPublish bool
	// Replaces lets other content under an identifier that is held displace the first, as Mosquitto does. Other brokers
	// take it for a re-send.
	Replaces bool
	// RepeatsPubrec sends the PUBREC of each held message again when a session resumes, as Mosquitto does.
	RepeatsPubrec bool
	// Refuses and Forgets are percentages, of messages and of resumed sessions.
	Refuses, Forgets int
	// Lag is the time that a message waits for the subscriber.
	Lag time.Duration
	Limits
}

func (k Kind) drawTraits(d world.Dice, version uint8, size int) Traits {
	t := Traits{AtPublish: d.Chance(k.AtPublish), Replaces: d.Chance(50), RepeatsPubrec: d.Chance(30)}
	if version == 5 {
		t.Limits = Limits{ReceiveMax: world.Pick(d, 0, 0, 1, 2, 20), AliasMax: world.Pick(d, 0, 1, 10)}
		if d.Chance(15) {
			t.PacketSize = size + 60
		}
	}
	if !k.Plain {
		t.Refuses, t.Forgets, t.Lag = world.Pick(d, 0, 0, 0, 15), world.Pick(d, 0, 0, 0, 20), world.Pick(d, 0, 0, d.Millis(0, 1500))
	}
	return t
}
