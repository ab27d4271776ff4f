package pcap

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/capture/synth"
	"github.com/mqttwarden/mqttwarden/rules"
)

func TestRepairIsMarkedAndTheCaptureIsReadAsItPassed(t *testing.T) {
	policy := rules.Policy{Mode: rules.RepairMode, Rules: map[string]rules.Setting{"resend-new-id": {UniqueTopics: &[]string{"plant/+"}}}}
	segments := record(t, func(c *synth.Capture) {
		conn := accepted(c, deviceAddr, connack)
		conn.Send(client, publish(7, "open"))
		conn.Deaf(client, true)
		conn.Send(broker, puback(7))
		conn.Reset(client)
		conn = accepted(c, withPort(deviceAddr, 40002), resumed)
		for id, payload := range []string{"open", "shut"} {
			conn.Send(client, publish(uint16(8+id), payload))
			conn.Send(broker, puback(uint16(8+id)))
		}
		conn.Close(client)
	})
	// A caller's promise of edits cannot hold for a capture.
	o := analyzeSegments(t, Options{Rules: rules.Options{Policy: policy, Edits: true}}, segments)
	require.Len(t, o.findings, 1)
	f := o.findings[0]
	assert.Equal(t, []any{"resend-new-id", true, string(rules.Answered)}, []any{f.Rule, f.WouldRepair, f.Details["repair"]})
	assert.EqualValues(t, 1, o.Repairs.WouldRepair[rules.Answered])
	assert.Zero(t, o.Repairs.Repaired[rules.Answered])
}
