package devices_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

func TestATraceHasOneDevicesStepsInOrder(t *testing.T) {
	table, e := start(devices.Options{})
	var steps, texts []string
	table.Follow("meter", func(line devices.Line) { steps, texts = append(steps, line.Event+line.Type), append(texts, line.Text) })
	e.Connect("other").Publish("t", "x")
	c := e.Ask(encode.Connect{ClientID: "meter", Username: new("u"), Password: new("secret")}).Receive(connack).Publish("a\u202e", "secret")
	subscribe(c, "cmd", 0x80)
	c.Send(wildcard).Disconnect()
	assert.Equal(t, []string{
		"packetCONNECT", "packetCONNACK", "connect", "packetPUBLISH", "packetPUBACK", "packetSUBSCRIBE", "packetSUBACK", "subscribe",
		"packetPUBLISH", "finding", "packetDISCONNECT", "close",
	}, steps)
	assert.Subset(t, texts, []string{`PUBLISH id=1 qos=1 "a\u202e" (6 B)`, "subscribe cmd refused with 0x80"})
	for _, text := range texts {
		assert.NotContains(t, text, "secret")
	}
}

func TestAStalledTraceCostsNothingAndIsToldWhatItMissed(t *testing.T) {
	table, e := start(devices.Options{})
	c, ping := e.Connect("meter"), []byte{0x30, 3, 0, 1, 't'}
	trace := table.Trace("meter")
	defer trace.Close()
	const sent = 6000
	for range sent - 101 {
		c.Pass(0, ping)
	}
	assert.Zero(t, testing.AllocsPerRun(100, func() { c.Pass(0, ping) }))

	done := make(chan struct{})
	close(done)
	var lines []devices.Line
	for len(lines) == 0 || lines[len(lines)-1].Event != devices.MissedEvent {
		lines = append(lines, trace.Read(done, nil)...)
	}
	missed := lines[len(lines)-1].Missed
	require.NotZero(t, missed)
	assert.EqualValues(t, sent, uint64(len(lines)-1)+missed)
	c.Pass(0, ping)
	assert.Len(t, trace.Read(nil, nil), 1)
}
