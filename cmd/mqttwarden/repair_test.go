package main

import (
	"bytes"
	"fmt"
	"net/netip"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/capture/synth"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// resendingCapture has a meter that sends a message on each topic again, under a new identifier.
func resendingCapture(t *testing.T, topics ...string) string {
	var file bytes.Buffer
	c := synth.New(&file, synth.Options{Step: time.Millisecond})
	conn := c.Dial(netip.MustParseAddrPort("192.0.2.10:40001"), netip.MustParseAddrPort("192.0.2.1:1883"))
	conn.Send(rules.Client, analyzedConnect)
	conn.Send(rules.Broker, encode.Packet{Type: decode.Connack}.Bytes())
	for i, topic := range topics {
		first := uint16(2*i + 1)
		conn.Send(rules.Client, encode.Packet{Type: decode.Publish, QoS: 1, ID: first, Topic: topic, Payload: fmt.Append(nil, i)}.Bytes())
		c.Wait(3 * time.Second)
		conn.Send(rules.Client, encode.Packet{Type: decode.Publish, QoS: 1, ID: first + 1, Topic: topic, Payload: fmt.Append(nil, i)}.Bytes())
		conn.Send(rules.Broker, append(encode.Packet{Type: decode.Puback, ID: first}.Bytes(), encode.Packet{Type: decode.Puback, ID: first + 1}.Bytes()...))
		c.Wait(3 * time.Second)
	}
	conn.Close(rules.Client)
	require.NoError(t, c.Close())
	return testbed.WriteFile(t, "site.pcapng", file.String())
}

func TestTheSummaryLeadsFromACaptureToRepair(t *testing.T) {
	path, summary := resendingCapture(t, "meters/dev1/kwh", "meters/dev1/kwh", "a, b"), filepath.Join(t.TempDir(), "s.json")
	_, stdout, _ := invoke(t, "analyze", path)
	assert.Contains(t, stdout, "--mode repair --unique 'meters/+/kwh' --unique 'a, b'\n")

	_, _, stderr := invoke(t, "analyze", path, "--mode", "repair")
	assert.Contains(t, stderr, "add --unique FILTER")

	status, stdout, stderr := invoke(t, "analyze", path, "--mode", "repair", "--unique", "meters/+/kwh", "--summary", summary)
	assert.Equal(t, 1, status)
	assert.Empty(t, stderr)
	assert.Contains(t, stdout, "2 of 3 duplicates would be stopped: 2 answered\n")
	assert.Contains(t, contentOf(t, summary), `"not_unique": 1`)

	_, stdout, _ = invoke(t, "analyze", path, "--mode", "repair", "--unique", "meters/+/kwh", "--unique", "a, b")
	assert.Contains(t, stdout, "3 of 3 duplicates would be stopped")
	assert.Contains(t, stdout, `run "mqttwarden proxy"`)
}

func TestTheUniqueVariableHoldsSeveralFilters(t *testing.T) {
	file := testbed.WriteFile(t, "w.yaml", "")
	t.Setenv("MQTTWARDEN_UNIQUE", "a/#, b/+")
	assert.Contains(t, outputOf(t, "config", "check", file), `unique_topics ["a/#" "b/+"]`)
	_, _, stderr := invoke(t, "config", "check", file, "--unique", "a/#,b/+")
	assert.Contains(t, stderr, `--unique: in the topic filter "a/#,b/+"`)
	assert.Contains(t, stderr, "repeat --unique")
}
