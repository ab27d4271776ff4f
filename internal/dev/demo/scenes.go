package main

import (
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

// ackTimeout is how long the impatient device waits: longer than resend-new-id's default wait.
const ackTimeout = 1200 * time.Millisecond

// scene is one device, and what must come of it.
type scene struct {
	title, story string
	mode         string
	device       string
	play         func(*device)
	// findings are those to expect, as outcome writes them.
	findings []string
	// delivered counts the messages that the broker must end up with.
	delivered int
	// moral says what the checks have just shown.
	moral string
}

var scenes = []scene{
	{
		title: "A correct device",
		story: "It publishes one reading twice, loses its link before an ack, and re-sends under the same identifier.",
		mode:  "enforce", device: "meter-03", play: playCorrect, delivered: 3,
		moral: "No finding. The broker has all three messages.",
	},
	{
		title: "A second CONNECT",
		story: "The device logs in again on the same connection, under another name.",
		mode:  "enforce", device: "gateway-07", play: playSecondConnect, findings: []string{"second-connect certain killed"}, delivered: 1,
		moral: "Killed. The broker never saw the second CONNECT.",
	},
	{
		title: "A re-send under a new identifier, with DUP=1",
		story: "Message 7 has no ack when the link fails. After the reconnect it comes back as 8.",
		mode:  "enforce", device: "valve-12", play: playRenumbered, findings: []string{"resend-new-id certain killed"},
		moral: "Held for a second, and killed: DUP=1 marks a re-send, and 7 never came back. The copy never reached the broker.",
	},
	{
		title: "The commonest fault",
		story: "No ack, a timeout, and the same message as 8 instead of 7, with DUP=0.",
		mode:  "enforce", device: "pump-21", play: playImpatient, findings: []string{"resend-new-id suspected flagged"}, delivered: 1,
		moral: "Flagged and let through, since a sensor may publish one value twice.",
	},
	{
		title: "The same fault in strict mode",
		story: "For fleets whose payloads are unique, a suspicion is enough.",
		mode:  "strict", device: "pump-22", play: playImpatientAndCutOff, findings: []string{"resend-new-id suspected killed"},
		moral: "Killed. The copy never reached the broker.",
	},
}

func publish(id uint16, topic, payload string) encode.Packet {
	return encode.Packet{Type: decode.Publish, QoS: 1, ID: id, Topic: topic, Payload: []byte(payload)}
}

func playCorrect(d *device) {
	d.connect()
	for _, id := range []uint16{5, 6} {
		d.send(publish(id, "plant/meter", "21.5"))
		d.expect(decode.Puback)
	}
	reading := publish(7, "plant/meter", "21.6")
	d.sendUnanswered(reading)
	d.reconnect()
	reading.Dup = true
	d.send(reading)
	d.expect(decode.Puback)
	d.disconnect()
}

func playSecondConnect(d *device) {
	d.connect()
	d.send(publish(1, "plant/gateway", "online"))
	d.expect(decode.Puback)
	d.send(connectAs("plant-admin"))
	d.expectCutOff()
}

func playRenumbered(d *device) {
	d.connect()
	command := publish(7, "plant/valve", "opened")
	d.sendUnanswered(command)
	d.reconnect()
	command.ID, command.Dup = 8, true
	d.send(command)
	d.recording.Wait(ackTimeout) // the proxy holds the copy, in case the original follows it
	d.expectCutOff()
}

// pauseAllowance is for a busy machine: the proxy takes the time in which it stood still out of its waits.
const pauseAllowance = 800 * time.Millisecond

func retryUnderNewID(d *device, allowance time.Duration) {
	d.connect()
	d.sendUnanswered(publish(7, "plant/pump", "dosed 5 ml"))
	d.wait(ackTimeout)
	time.Sleep(allowance)
	d.send(publish(8, "plant/pump", "dosed 5 ml"))
}

func playImpatient(d *device) {
	retryUnderNewID(d, 0)
	d.expect(decode.Puback)
	d.disconnect()
}

func playImpatientAndCutOff(d *device) {
	retryUnderNewID(d, pauseAllowance)
	d.expectCutOff()
}
