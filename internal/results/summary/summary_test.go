package summary

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
	"github.com/mqttwarden/mqttwarden/pcap"
	"github.com/mqttwarden/mqttwarden/rules"
)

func faulty() *Run {
	first := time.Date(2026, 3, 1, 10, 0, 0, 0, time.UTC)
	r := New()
	r.Summary = pcap.Summary{
		Files: []string{"a\u202e.pcap"}, Frames: 12_345, Bytes: 2e6, First: first, Last: first.Add(time.Hour),
		Connections: 2, Decrypted: 1, Packets: 1000, Findings: 3,
		Other:        map[string]uint64{"ARP frames": 1, "UDP frames": 2000},
		NotInspected: []pcap.Omission{{Kind: "limit_connections", Text: "4 closed"}, {Kind: "limit_sessions", Text: "5 forgotten"}},
	}
	r.Add(&rules.Finding{Rule: "second-connect", Severity: rules.High, Confidence: rules.Certain, WouldKill: true})
	for range 2 {
		r.Add(&rules.Finding{Rule: "unexpected-ack", Severity: rules.Low, Confidence: rules.Suspected})
	}
	return r
}

func TestText(t *testing.T) {
	assert.Equal(t, `3 findings in 1,000 MQTT packets of 2 connections: 1 certain, 2 suspected; 1 would kill
  read        "a\u202e.pcap": 12,345 frames, 2.0 MB, 2026-03-01T10:00:00Z to 2026-03-01T11:00:00Z; 1 TLS connection decrypted
  rules       2 unexpected-ack
              1 second-connect
  other       2,000 UDP frames, 1 ARP frame
Not inspected
  - 4 closed: raise --max-open
  - 5 forgotten: raise limits.sessions in the config
`, faulty().Text(terminal.Style{Width: 200}))
}

func TestJSONHasTheCountsAndNothingThatATerminalObeys(t *testing.T) {
	var document strings.Builder
	require.NoError(t, faulty().WriteJSON(&document))
	assert.NotContains(t, document.String(), "\u202e")
	var fields map[string]any
	require.NoError(t, json.Unmarshal([]byte(document.String()), &fields))
	assert.Subset(t, fields, map[string]any{
		"findings_by_severity": map[string]any{"high": 1.0, "low": 2.0}, "suspected": 2.0, "would_kill": 1.0,
	})
	assert.NotContains(t, fields, "Worst")
}

func TestACountAddsAllItsFaults(t *testing.T) {
	r := New()
	r.Add(&rules.Finding{Rule: "unexpected-ack", Severity: rules.Low, Confidence: rules.Suspected, WouldKill: true, Count: 500})
	assert.Equal(t, [4]uint64{500, 500, 500, 500}, [4]uint64{r.ByRule["unexpected-ack"], r.BySeverity["low"], r.Suspected, r.WouldKill})
}

func TestRefusalsAndSecondLegsAreNamed(t *testing.T) {
	r := faulty()
	r.SecondLegs, r.Refused = 1, map[string]uint64{"192.0.2.1:1883": 3}
	text := r.Text(terminal.Style{Width: 200})
	assert.Contains(t, text, "both legs of a proxy or NAT, for 1 connection")
	assert.Contains(t, text, "refused     3 connections to 192.0.2.1:1883")
	assert.ErrorContains(t, r.NoMQTT(), "3 connections to 192.0.2.1:1883 refused")
}
