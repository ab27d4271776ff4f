package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

const (
	meterStory  = "meter-17 sends four readings of 5 kWh. Twice it misses the ack, and sends the reading again."
	meterTopic  = "meters/meter-17/kwh"
	meterTopics = "meters/+/kwh"
)

// reading is a meter's payload. Its time makes it unique.
type reading struct {
	At  string `json:"at"`
	KWh int    `json:"kwh"`
}

func (r reading) String() string { return fmt.Sprintf(`{"at":%q,"kwh":%d}`, r.At, r.KWh) }

// meterRun is one mode, and what must come of the meter in it.
type meterRun struct {
	mode     string
	findings []string
	// received has the time of each reading that the subscriber must get.
	received []string
}

var meterRuns = []meterRun{
	{"monitor", slices.Repeat([]string{"resend-new-id suspected flagged"}, 2), []string{"10:00", "10:15", "10:15", "10:30", "10:45", "10:45"}},
	{"repair", slices.Repeat([]string{"resend-new-id suspected repaired"}, 2), []string{"10:00", "10:15", "10:30", "10:45"}},
}

// playMeter retries under a new identifier: once on the same connection, and once after a reconnect.
func playMeter(d *device) {
	id := uint16(0)
	send := func(at string) {
		id++
		d.send(publish(id, meterTopic, reading{at, 5}.String()))
		d.expect(decode.Puback)
	}
	d.connect()
	send("10:00")
	send("10:15")
	d.wait(ackTimeout)
	send("10:15")
	send("10:30")
	send("10:45")
	d.reconnect()
	send("10:45")
	d.disconnect()
}

// compareModes plays the meter in each mode, and returns a line for each on what a subscriber got.
// The first run is left as a capture.
func (d *demo) compareModes(capturePath string) string {
	capture, err := os.Create(capturePath)
	must(d.t, err)
	var lines []string
	for i, file := range []io.Writer{capture, io.Discard} {
		run, recording := meterRuns[i], newRecording(file)
		lines = append(lines, d.meterLine(run.mode, d.runMeter(run, recording)))
		must(d.t, recording.Close())
	}
	must(d.t, capture.Close())
	return strings.Join(lines, "\n")
}

// runMeter returns what a subscriber of the broker got.
func (d *demo) runMeter(run meterRun, recording *recording) []reading {
	subscriber := testbed.Dial(d.t, d.broker.addr)
	// Under one name, the broker's cleanup after the last run's subscriber could remove this one's subscription.
	subscriber.Connect(encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: "billing-" + run.mode, Clean: true}}.Bytes())
	subscriber.Send(encode.Packet{Type: decode.Subscribe, ID: 1, Filters: []encode.Filter{{Filter: meterTopics}}}.Bytes())
	subscriber.Expect(decode.Suback)

	d.playThrough(&device{name: "meter-17", recording: recording}, playMeter, run.findings, "--mode", run.mode, "--unique", meterTopics)

	// The broker keeps the order, so the subscriber's own message comes behind all of the meter's.
	const last = "meters/last/kwh"
	subscriber.Send(encode.Packet{Type: decode.Publish, Topic: last}.Bytes())
	var readings []reading
	var times []string
	for p := subscriber.Expect(decode.Publish); string(p.Topic) != last; p = subscriber.Expect(decode.Publish) {
		var r reading
		must(d.t, json.Unmarshal(p.Raw[len(p.Raw)-p.PayloadSize:], &r))
		readings, times = append(readings, r), append(times, r.At)
	}
	subscriber.Close()
	d.broker.delivered.Store(0)
	if !slices.Equal(times, run.received) {
		d.t.Fatalf("in %s mode the subscriber got %q, and should have got %q", run.mode, times, run.received)
	}
	return readings
}

func (d *demo) meterLine(mode string, readings []reading) string {
	var times []string
	billed, duplicates := 0, 0
	for i, r := range readings {
		billed += r.KWh
		if slices.Contains(readings[:i], r) {
			duplicates++
			r.At = d.style.Alarm(r.At)
		}
		times = append(times, r.At)
	}
	gap := strings.Repeat(" ", len("10:00 ")*(len(meterRuns[0].received)-len(readings)))
	return fmt.Sprintf("--mode %-8s a subscriber got %s%s  %s, %d kWh billed", mode, strings.Join(times, " "), gap, terminal.Count(duplicates, "duplicate"), billed)
}
