package junit

import (
	"bytes"
	"encoding/xml"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/rules"
)

func roundTrip(t *testing.T, s *Suite, run Run) testSuites {
	var file bytes.Buffer
	run.Rules = append(rules.All(), run.Rules...)
	require.NoError(t, s.Write(&file, run))
	var document testSuites
	require.NoError(t, xml.Unmarshal(file.Bytes(), &document))
	return document
}

func (d testSuites) named(name string) testCase {
	return d.Suite.Cases[slices.IndexFunc(d.Suite.Cases, func(c testCase) bool { return c.Name == name })]
}

func TestACountAddsAllThatItStandsFor(t *testing.T) {
	s := New(rules.Low)
	for range maxQuoted + 1 {
		s.Add(rules.Finding{Rule: "unexpected-ack", Severity: rules.Low, Count: 1000, Message: strings.Repeat("m", 1000)})
	}
	failure := roundTrip(t, s, Run{}).named("unexpected-ack").Failure
	assert.Contains(t, failure.Message, "Findings: 51000.")
	assert.Contains(t, failure.Text, "m… [sent by the client; 1,000 such faults since 0001-01-01T00:00:00Z]\nand 1000 more\n")
}

func TestOutcomes(t *testing.T) {
	s := New(rules.High)
	for range maxQuoted + 2 {
		s.Add(rules.Finding{
			Rule: "second-connect", Severity: rules.High, Message: "again", ClientID: "pump",
			File: "site.pcap", Frame: 31, Spec: []string{"MQTT-3.1.0-2"},
		})
	}
	s.Add(rules.Finding{Rule: "packet-id-zero", Severity: rules.Medium, Message: "zero"})
	d := roundTrip(t, s, Run{Off: []string{"unexpected-ack"}, NotInspected: []string{"2 gaps"}})

	assert.Equal(t, counts{Tests: len(rules.All()) + 1, Failures: 1}, d.counts)
	failure := d.named("second-connect").Failure
	assert.Contains(t, failure.Message, "Findings: 52.")
	assert.Contains(t, failure.Text, "high certain: again [sent by the client; client pump; site.pcap frame 31; MQTT-3.1.0-2]\nand 2 more\n")
	assert.Contains(t, d.named("packet-id-zero").Output, "zero")
	assert.NotNil(t, d.named("unexpected-ack").Skipped)
	assert.Equal(t, 1, d.Suite.Skipped)
	assert.Equal(t, "not inspected: 2 gaps\n", d.named("analysis").Output)
}

func TestARunThatInspectedNothingDoesNotPass(t *testing.T) {
	d := roundTrip(t, New(rules.Low), Run{Problem: "no MQTT found"})
	assert.Equal(t, "no MQTT found", d.named("analysis").Error.Message)
	assert.Equal(t, 1, d.Errors)
	assert.Equal(t, d.Tests-1, d.Suite.Skipped)
}

func TestAnyTextGivesValidXMLAndOneLine(t *testing.T) {
	pieces := []string{"]]>", "</failure>", "&", `"`, "\x00", "\x1b", "\n", "\r", "\xff", "\xed\xa0\x80", "\uffff", "é"}
	text := strings.Join(pieces, "")
	s := New(rules.High)
	for _, piece := range pieces {
		s.Add(rules.Finding{Rule: "second-connect", Severity: rules.Low, Message: piece, ClientID: piece, File: text, Frame: 1})
	}
	output := roundTrip(t, s, Run{Sources: pieces, NotInspected: pieces, Problem: text}).named("second-connect").Output
	assert.Equal(t, len(pieces), strings.Count(output, "\n"))
	assert.NotContains(t, output, "\ufffd")
}

func TestCustomRulesAndRepairs(t *testing.T) {
	s := New(rules.Low)
	s.Add(rules.Finding{Rule: "own-tree", Severity: rules.Low})
	d := roundTrip(t, s, Run{Rules: []rules.Rule{{ID: "own-tree", Summary: "strays"}, {ID: "quiet"}}, Repairs: []string{"1 of 1"}})
	assert.Equal(t, "strays. Findings: 1.", d.named("own-tree").Failure.Message)
	assert.NotContains(t, d.named("own-tree").Failure.Text, "Fix")
	assert.Nil(t, d.named("quiet").Failure)
	assert.Equal(t, "repair: 1 of 1\n", d.named("analysis").Output)
}
