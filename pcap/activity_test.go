package pcap

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/internal/capture/synth"
	"github.com/mqttwarden/mqttwarden/rules"
)

func TestCloseEventSaysWhoEndedTheConnectionAndHow(t *testing.T) {
	for want, end := range map[string]func(*synth.Conn){
		"close closed client": func(c *synth.Conn) { c.Close(client) },
		"close closed broker": func(c *synth.Conn) { c.Close(broker) },
		"close reset client":  func(c *synth.Conn) { c.Reset(client) },
		"close reset broker":  func(c *synth.Conn) { c.Reset(broker) },
		"still-open  ":        func(*synth.Conn) {},
	} {
		var got []string
		observer := rules.ActivityFunc(func(a rules.Activity) {
			if a.Close != nil {
				got = append(got, fmt.Sprintf("%s %s %s", a.Event, a.Close.Reason, a.Close.By))
			}
		})
		analyzeSegments(t, Options{Rules: rules.Options{Observer: observer}}, record(t, func(c *synth.Capture) { end(accepted(c, deviceAddr, connack)) }))
		assert.Equal(t, []string{want}, got)
	}
}
