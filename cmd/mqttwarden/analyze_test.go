package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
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

// captureOf returns a capture in which a device sends each of the parts.
func captureOf(t *testing.T, parts ...[]byte) string {
	var file bytes.Buffer
	c := synth.New(&file, synth.Options{Step: time.Millisecond})
	conn := c.Dial(netip.MustParseAddrPort("192.0.2.10:40001"), netip.MustParseAddrPort("192.0.2.1:1883"))
	for _, part := range parts {
		conn.Send(rules.Client, part)
	}
	require.NoError(t, c.Close())
	return file.String()
}

var analyzedConnect = encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: "dev1", Clean: true}}.Bytes()

func faultyCapture(t *testing.T) string {
	return testbed.WriteFile(t, "faulty.pcapng", captureOf(t, analyzedConnect, analyzedConnect))
}

func contentOf(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func TestAnalyzeExitStatus(t *testing.T) {
	whole := captureOf(t, analyzedConnect)
	clean, faulty := testbed.WriteFile(t, "clean.pcapng", whole), faultyCapture(t)
	settings := testbed.WriteFile(t, "w.yaml", "mode: enforce")
	for _, c := range []struct {
		args   []string
		status int
		says   string
	}{
		{[]string{clean}, 0, "No findings in 1 MQTT packet of 1 connection"},
		{[]string{testbed.WriteFile(t, "cut", whole[:len(whole)-9])}, 0, "is cut short after frame 4"},
		{[]string{faulty}, 1, "1 finding in 2 MQTT packets"},
		{[]string{faulty, "--fail-on", "high"}, 1, "second-connect"},
		{[]string{faulty, "--fail-on", "critical"}, 0, "second-connect"},
		{[]string{faulty, "--fail-on", "grave"}, 2, `--fail-on: unknown severity "grave"`},
		{[]string{testbed.WriteFile(t, "tls", captureOf(t, []byte("\x16\x03\x01\x00\x01\x01")))}, 2, "hint: give the TLS secrets with --keylog"},
		{[]string{testbed.WriteFile(t, "idle", captureOf(t))}, 2, "found no MQTT in 3 frames"},
		{[]string{testbed.WriteFile(t, "notes", "some text")}, 2, "not a pcap or pcapng capture"},
		{[]string{clean, "missing.pcap"}, 2, "missing.pcap: "},
		{[]string{clean, "--keylog", "missing.keys"}, 2, "--keylog: open missing.keys"},
		{[]string{clean, "--report", filepath.Join("no", "such", "r.html")}, 2, "--report: open"},
		{[]string{clean, "--max-open", "0"}, 2, "--max-open: 0 is not between"},
		{[]string{clean, "--interface", "eth0"}, 2, "not both"},
		{[]string{"--interface", "no-such-one"}, 2, `capturing on "no-such-one"`},
		{[]string{"--summary", clean, faulty}, 2, "would overwrite the capture"},
		{[]string{clean, "--config", settings, "--junit", settings}, 2, "--config and --junit name the same file"},
		{nil, 2, "no capture was given"},
	} {
		status, stdout, stderr := invoke(t, append([]string{"analyze"}, c.args...)...)
		assert.Equal(t, c.status, status, "%v: %s", c.args, stderr)
		assert.Contains(t, stdout+stderr, c.says)
	}
	assert.Equal(t, whole, contentOf(t, clean))
	assert.Equal(t, "mode: enforce", contentOf(t, settings))
}

func TestAnalyzeWritesItsResultsAndKeepsStandardOutputForFindings(t *testing.T) {
	folder := t.TempDir()
	summary, page, suite := filepath.Join(folder, "s.json"), filepath.Join(folder, "r.html"), filepath.Join(folder, "j.xml")
	status, stdout, stderr := invoke(t, "analyze", "--format", "json", "--mode", "enforce",
		"--summary", summary, "--report", page, "--junit", suite, faultyCapture(t))
	require.Equal(t, 1, status, stderr)
	findings := testbed.ParseFindings(t, stdout)
	require.Len(t, findings, 1)
	assert.True(t, findings[0].Action == "kill" && findings[0].WouldKill, "a dry run marks the kill")
	assert.Contains(t, stderr, "1 finding in")

	var document map[string]any
	require.NoError(t, json.Unmarshal([]byte(contentOf(t, summary)), &document))
	assert.Subset(t, document, map[string]any{
		"connections": 1.0, "packets": 2.0, "packets_by_type": map[string]any{"CONNECT": 2.0}, "findings": 1.0,
		"findings_by_rule": map[string]any{"second-connect": 1.0}, "not_inspected": []any{},
	})
	assert.Contains(t, contentOf(t, page), "faulty.pcapng")
	assert.Contains(t, contentOf(t, suite), "<failure")
}

func TestAnalyzeLeavesNoStaleResultWhenItFails(t *testing.T) {
	suite := testbed.WriteFile(t, "j.xml", "the last run passed")
	status, _, _ := invoke(t, "analyze", "--junit", suite, "missing.pcap")
	assert.Equal(t, 2, status)
	assert.Contains(t, contentOf(t, suite), "missing.pcap")
	assert.NotContains(t, contentOf(t, suite), "the last run")
}

// quietPipe interrupts the program when it asks for more.
type quietPipe struct {
	interrupt func()
	closed    <-chan struct{}
}

func (p quietPipe) Read([]byte) (int, error) {
	p.interrupt()
	<-p.closed
	return 0, io.EOF
}

func TestAnalyzeGivesItsSummaryAfterAnInterrupt(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	stdin := io.MultiReader(strings.NewReader(captureOf(t, analyzedConnect, analyzedConnect)), quietPipe{interrupt, t.Context().Done()})
	var stdout, stderr strings.Builder
	assert.Equal(t, 1, run(ctx, []string{"analyze", "-"}, stdin, &stdout, &stderr), stderr.String())
	assert.Contains(t, stdout.String(), "1 finding in 2 MQTT packets")

	assert.Equal(t, 2, run(ctx, []string{"analyze", faultyCapture(t)}, nil, &stdout, &stderr), "a file that was not read to its end is no pass")
	assert.Contains(t, stderr.String(), "interrupted")
}

func TestAnalyzeTakesTheBrokersNameFromAFlagOrTheConfig(t *testing.T) {
	var file bytes.Buffer
	c := synth.New(&file, synth.Options{Step: time.Millisecond})
	for n, address := range []string{"192.0.2.1:1883", "192.0.2.2:1883"} {
		conn := c.Dial(netip.MustParseAddrPort("192.0.2.10:40001"), netip.MustParseAddrPort(address))
		conn.Send(rules.Client, encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: "dev1"}}.Bytes())
		conn.Send(rules.Broker, encode.Packet{Type: decode.Connack, AckFlags: uint8(n)}.Bytes())
		conn.Send(rules.Client, encode.Packet{Type: decode.Publish, QoS: 1, ID: uint16(n + 1), Dup: n > 0, Topic: "a"}.Bytes())
		c.Wait(3 * time.Second)
		conn.Close(rules.Client)
	}
	require.NoError(t, c.Close())
	path := testbed.WriteFile(t, "two.pcapng", file.String())
	configured := func(text string) []string { return []string{"--config", testbed.WriteFile(t, "w.yaml", text)} }
	for _, c := range []struct {
		args    []string
		certain bool
	}{
		{nil, false},
		{[]string{"--broker-name", "cloud"}, true},
		{configured("upstream: {name: cloud}"), true},
		{configured("listeners: [{listen: ':1884', upstream: {name: cloud}}]"), true},
		{configured("listeners: [{listen: ':1884', upstream: {name: a}}, {listen: ':1885', upstream: {name: b}}]"), false},
	} {
		status, stdout, stderr := invoke(t, append([]string{"analyze", path}, c.args...)...)
		require.Less(t, status, 2, stderr)
		assert.Equal(t, c.certain, strings.Contains(stdout, "resend-new-id  certain"), "%v: %s", c.args, stdout)
	}
}

func TestAnalyzeWritesActivityOnlyIfAskedAndCountsItAsNoFinding(t *testing.T) {
	clean := testbed.WriteFile(t, "clean.pcapng", captureOf(t, analyzedConnect))
	assert.Empty(t, outputOf(t, "analyze", "--format", "json", clean))
	assert.Empty(t, outputOf(t, "analyze", "--format", "json", "--events", "subscribe", clean))
	assert.Contains(t, outputOf(t, "analyze", "--format", "json", "--events", "subscribe, connect", clean), `"event":"connect"`)
	assert.Contains(t, outputOf(t, "analyze", "-c", testbed.WriteFile(t, "w.yaml", "events: all"), clean), "No findings")
	_, _, stderr := invoke(t, "analyze", "--events", "conect", clean)
	assert.Contains(t, stderr, `--events: unknown event "conect"`)
	assert.Contains(t, stderr, `closest name is "connect"`)
}
