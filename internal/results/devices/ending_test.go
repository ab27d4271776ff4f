package devices_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

func TestEachEndingHasItsWords(t *testing.T) {
	for want, c := range map[string]devices.Connection{
		"":                                       {Accepted: true},
		"disconnected by the broker (code 0xf0)": {Reason: "disconnect", ClosedBy: "broker", Code: 0xf0},
		"closed by the client with no DISCONNECT": {Reason: "closed", ClosedBy: "client", Accepted: true},
		"closed by the broker with no CONNACK":    {Reason: "closed", ClosedBy: "broker"},
		"closed by the proxy (no broker)":         {Reason: "closed", ClosedBy: "proxy", Cause: "no broker"},
		"reset by the client":                     {Reason: "reset", ClosedBy: "client"},
		"taken over":                              {Reason: "taken-over", ClosedBy: "broker"},
		"silent past its Keep Alive":              {Reason: "keep-alive", ClosedBy: "broker"},
		"killed for a-rule":                       {Reason: "killed", ClosedBy: "proxy", Rule: "a-rule", Code: 0x82},
		"closed by the broker after a-rule":       {Reason: "killed", ClosedBy: "broker", Rule: "a-rule"},
		"the broker shut down":                    {Reason: "shutdown", ClosedBy: "broker"},
	} {
		assert.Equal(t, want, c.Ending())
	}
}

func TestADeviceThatIsKeptOutSaysSo(t *testing.T) {
	table, e := start(devices.Options{})
	why := func() string { return new(only(t, table, "meter")).WhyOffline() }
	const refused = "refused by the broker (not authorized)"
	e.Ask(encode.Connect{ClientID: "meter"}).Refuse(notAuthorized)
	assert.Equal(t, refused, why())
	c := e.Connect("meter")
	assert.Empty(t, why())
	c.Disconnect()
	assert.Equal(t, "disconnected by the client", why())
	e.Ask(encode.Connect{ClientID: "meter"}).Refuse(notAuthorized)
	assert.Equal(t, "disconnected by the client; a later attempt: "+refused, why())
}
