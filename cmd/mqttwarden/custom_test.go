package main

import (
	"bytes"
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

func TestACustomRuleIsARuleLikeAnyOther(t *testing.T) {
	list := testbed.WriteFile(t, "known.txt", "dev2\r\n")
	file := testbed.WriteFile(t, "w.yaml", "lists: {known: '"+list+`'}
custom_rules:
  - {id: stranger, packet: CONNECT, when: '!(client_id in lists.known)', severity: high, message: is not on the list}
  - {id: number, packet: CONNECT, when: 'int(client_id) > 5'}
  - {id: outside, packet: CONNECT, when: 'listener != "inside"'}
  - {id: unused, packet: PUBLISH, action: off}
`)
	assert.Regexp(t, `(?m)^stranger +high +flag`, outputOf(t, "rules", "--config", file))
	assert.Contains(t, outputOf(t, "rules", "Stranger", "--config", file), "lists.known")

	capture, suite := testbed.WriteFile(t, "c.pcapng", captureOf(t, analyzedConnect)), filepath.Join(t.TempDir(), "j.xml")
	status, stdout, stderr := invoke(t, "analyze", capture, "--config", file, "--junit", suite, "--fail-on", "high")
	assert.Equal(t, 1, status)
	assert.Contains(t, stdout, "1 stranger\n")
	assert.Contains(t, stdout, "1 packet on which the condition of number failed")
	assert.Contains(t, stderr, "rule=number")
	assert.NotContains(t, stdout, "1 outside")
	assert.Contains(t, stdout, "1 packet for which outside needs the listener")
	assert.Regexp(t, `(?s)name="stranger">\s*<failure message="is not on the list.*name="unused">\s*<skipped`, contentOf(t, suite))

	_, _, stderr = invoke(t, "analyze", capture, "--config", file, "--summary", list)
	assert.Contains(t, stderr, "--summary would overwrite the list known")
}

func TestOnlyACommandThatJudgesNeedsTheLists(t *testing.T) {
	file := testbed.WriteFile(t, "w.yaml", "lists: {known: absent.txt}\ncustom_rules: {id: a, packet: CONNECT, when: client_id in lists.known}")
	outputOf(t, "rules", "--config", file)
	outputOf(t, "config", "check", file, "--skip-files")
	for _, command := range [][]string{{"config", "check"}, {"analyze", "c.pcap"}, {"proxy", "-u", "127.0.0.1:1"}} {
		status, _, stderr := invoke(t, append(command, "--config", file)...)
		assert.Equal(t, statusFailed, status)
		assert.Contains(t, stderr, "w.yaml:1: lists.known.file: cannot read")
	}
}

func TestAThresholdCanBeLowered(t *testing.T) {
	var file bytes.Buffer
	c := synth.New(&file, synth.Options{Step: time.Millisecond})
	for port := range uint16(3) {
		conn := c.Dial(netip.AddrPortFrom(netip.MustParseAddr("192.0.2.10"), 40000+port), netip.MustParseAddrPort("192.0.2.1:1883"))
		conn.Send(rules.Client, analyzedConnect)
		conn.Send(rules.Broker, encode.Packet{Type: decode.Connack, Code: 5}.Bytes())
		conn.Close(rules.Broker)
		c.Wait(5 * time.Second)
	}
	require.NoError(t, c.Close())
	capture := testbed.WriteFile(t, "c.pcapng", file.String())
	for setting, want := range map[string]string{"{}": "No findings", "{count: 3}": "1 connect-refused", "{count: 3, within: 6s}": "No findings"} {
		_, stdout, _ := invoke(t, "analyze", capture, "-c", testbed.WriteFile(t, "w.yaml", "rules: {connect-refused: "+setting+"}"))
		assert.Contains(t, stdout, want, setting)
	}
}

func TestTheCaretStandsUnderTheMistake(t *testing.T) {
	_, _, stderr := invoke(t, "config", "check", testbed.WriteFile(t, "w.yaml", "custom_rules: {id: a, packet: PUBLISH, when: tls && retian}"))
	assert.Contains(t, stderr, "\n    tls && retian\n           ^\n  hint: the closest name is \"retain\"\n")
}
