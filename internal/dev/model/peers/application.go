package peers

import (
	"slices"
	"strconv"

	"github.com/mqttwarden/mqttwarden/internal/dev/model/world"
)

// This file is the part of a Device that makes messages, and decides how often to try.

// The device publishes on the first topics, and subscribes to the last.
var topics = [...]string{"meters/m1/kwh", "meters/m1/volts", "meters/m1/a-long-name/kwh", "commands/m1"}

// UniqueFilter matches the topics on which a device publishes.
const UniqueFilter = "meters/#"

// planReadings draws its own dice, so that a twin history has the same readings at the same times.
func (d *Device) planReadings(dice world.Dice) {
	count := 3 + dice.IntN(6)
	if d.Size == hugeSize {
		count = 2
	}
	for count > 0 {
		burst := min(count, 1+dice.IntN(d.Window))
		count -= burst
		at := dice.Millis(0, float64(d.Calm.Milliseconds()))
		for range burst {
			content := Content{Topic: topics[dice.IntN(d.Topics)], Size: d.Size, QoS: world.Pick(dice, d.QoS...), Retain: d.Retain, Value: dice.IntN(2)}
			d.At(at, func() {
				d.backlog = append(d.backlog, content)
				d.startNext()
			})
		}
	}
	if d.Payloads == Restarting {
		for range 1 + dice.IntN(2) {
			d.At(dice.Millis(0, float64(d.Calm.Milliseconds())), d.reboot)
		}
	}
}

func (d *Device) startNext() {
	for len(d.backlog) > 0 && d.active < d.Window && (d.Overlaps || len(d.exchanges) == 0) {
		m := &Message{Number: len(d.Messages) + 1, Content: d.backlog[0], Owner: d.username, Born: d.Now, Expiry: d.Expiry}
		d.backlog, d.Messages = d.backlog[1:], append(d.Messages, m)
		if d.counter++; d.Payloads != Repeating {
			m.Value = d.counter
		}
		if m.QoS == 0 {
			d.sendOnce(m)
			continue
		}
		d.active++
		d.try(m)
	}
}

// try gives a message to the library, or gives it up.
func (d *Device) try(m *Message) {
	if !d.mayTry(m) {
		return
	}
	d.exchanges = append(d.exchanges, &exchange{message: m})
	if tries := m.tries; d.Retry == Application {
		d.afterTimeout(func() {
			if m.tries == tries {
				d.try(m)
			}
		})
	}
	d.After(0, d.flush)
}

func (d *Device) mayTry(m *Message) bool {
	if m.tries++; m.tries > d.Tries {
		d.finish(m)
	}
	return !m.done
}

// failed says that the library has dropped an exchange.
func (d *Device) failed(m *Message) {
	if !d.sending(m) {
		d.try(m)
	}
}

func (d *Device) sending(m *Message) bool {
	return slices.ContainsFunc(d.exchanges, func(e *exchange) bool { return e.message == m })
}

func (d *Device) accept(m *Message, ack *Packet) {
	if m.Accepted == nil {
		m.Accepted, m.AcceptedAt = ack, d.Now
	}
	d.finish(m)
}

func (d *Device) finish(m *Message) {
	if !m.done {
		m.done = true
		d.active--
		d.After(0, d.startNext)
	}
}

// reboot loses all state. Now and then the device comes back as another user.
func (d *Device) reboot() {
	if d.socket != nil {
		d.hangUp()
	}
	for len(d.exchanges) > 0 {
		d.abandon(d.exchanges[0])
	}
	for _, m := range d.Messages {
		m.done = true
	}
	clear(d.left)
	d.active, d.counter, d.lastID, d.subscribed, d.Rebooted = 0, 0, 0, false, true
	if d.dice.Chance(20) {
		d.username = "user" + strconv.Itoa(d.dice.IntN(1000))
	}
	d.startNext()
}
