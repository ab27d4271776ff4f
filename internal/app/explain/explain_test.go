package explain

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
	"github.com/mqttwarden/mqttwarden/rules"
)

func listFor(t *testing.T, yaml string) *List {
	cfg, err := config.Load(testbed.WriteFile(t, "w.yaml", yaml))
	require.NoError(t, err)
	return Rules(cfg)
}

// words returns a page's text with its layout taken out.
func words(page Page) string { return strings.Join(strings.Fields(page.Text(terminal.Style{})), " ") }

func TestTheListShowsEachActionUnderItsMode(t *testing.T) {
	for yaml, want := range map[string]string{
		"":              `second-connect \w+ would kill .* The mode is monitor`,
		"mode: enforce": `second-connect \w+ kill .* The mode is enforce`,
		"{mode: strict, rules: {packet-id-zero: kill, second-connect: off}}": `packet-id-zero \w+ kill .* second-connect \w+ off .* The mode is strict`,
		"overrides: [{username: lab, mode: strict}]":                         "overrides change this for some devices",
	} {
		assert.Regexp(t, want, words(listFor(t, yaml)), yaml)
	}
}

func TestARuleHasOnlyTheSettingsThatItTakes(t *testing.T) {
	list := listFor(t, "rules: {resend-new-id: {after: 0, payloads: unique}}")
	for id, want := range map[string][3]string{"resend-new-id": {"0s", "", "unique"}, "second-connect": {"", "none"}, "packet-id-zero": {}} {
		assert.Equal(t, want, [3]string{list.Rule(id).After, list.Rule(id).Allow, list.Rule(id).Payloads}, id)
	}
}

func TestARuleIsExplainedWithTheOverridesThatTouchIt(t *testing.T) {
	list := listFor(t, `
rules: {second-connect: off}
overrides: [{username: lab, rules: {second-connect: {allow: any}, packet-id-zero: off}}, {username: new, mode: strict}]`)
	rule, _ := rules.Lookup("second-connect")
	text := words(list.Rule(rule.ID))
	for _, part := range []string{rule.Summary, rule.Why, rule.Cause, rule.Fix, "MQTT-3.1.0-2", "off (the default is kill)"} {
		assert.Contains(t, text, part)
	}
	assert.Equal(t, []string{`username ["lab"] => second-connect: allow any`}, list.Rule(rule.ID).Overrides)
	assert.Equal(t, []string{`username ["new"] => mode strict`}, list.Rule("resend-new-id").Overrides, "a mode touches a rule that kills")
	assert.Contains(t, words(list.Rule("resend-new-id")), "flag in monitor mode; kill in enforce and strict")
	assert.Empty(t, list.Rule("unexpected-ack").Overrides)
}

func TestAStatementHasAMeaningForEachVersionThatHasIt(t *testing.T) {
	list := listFor(t, "")
	both, err := list.Statement("3.1.0-2")
	require.NoError(t, err)
	assert.Regexp(t, `^MQTT-3.1.0-2 MQTT 3.1.1 .* MQTT 5.0 .*checked by .*second-connect.* fix `, words(both))

	// In 3.1.1 this one is about Packet Identifiers, and 5.0 has none of that number.
	one, err := list.Statement("2.3.1-1")
	require.NoError(t, err)
	require.Len(t, one.Meanings, 1)
	assert.Equal(t, "3.1.1", one.Meanings[0].Protocol)
	assert.Contains(t, one.Meanings[0].Rules, "packet-id-zero")

	_, err = list.Statement("9.9.9-9")
	assert.EqualError(t, err, "no rule cites MQTT-9.9.9-9")
}

func TestTheListIsAJSONArrayOfEveryRule(t *testing.T) {
	document, err := json.Marshal(listFor(t, ""))
	require.NoError(t, err)
	var listed []Rule
	require.NoError(t, json.Unmarshal(document, &listed))
	assert.Len(t, listed, len(rules.All()))
}

func TestRepairIsShownWhereItIsCarriedOut(t *testing.T) {
	for yaml, want := range map[string][2]string{
		"mode: repair":                                 {`resend-new-id \w+ repair .* second-connect \w+ would kill .* The mode is repair`, "repair in repair mode; kill in enforce"},
		"rules: {resend-new-id: repair}":               {`resend-new-id \w+ would repair`, "flag in monitor mode; repair in any other"},
		"{mode: repair, dry_run: true}":                {`resend-new-id \w+ would repair`, "would repair, but this is a dry run"},
		"{mode: repair, rules: {resend-new-id: flag}}": {`resend-new-id \w+ flag`, "action flag"},
		"{mode: enforce, rules: {resend-new-id: {action: repair, unique_topics: [a/#]}}}": {`resend-new-id \w+ repair .* second-connect \w+ kill`, "unique a/#"},
	} {
		list := listFor(t, yaml)
		assert.Regexp(t, want[0], words(list), yaml)
		assert.Contains(t, words(list.Rule("resend-new-id")), want[1], yaml)
	}
}

func TestASitesOwnRulesStandApart(t *testing.T) {
	list := listFor(t, `
custom_rules:
  - {id: chatty, packet: PUBLISH, when: retain, rate: {count: 100, within: 10s}, action: kill, message: "talks \e[2J a lot"}
rules: {chatty: {count: 7}}`)
	assert.Regexp(t, `BREACH OF THE STANDARD .* second-connect .* THIS SITE'S OWN RULE chatty medium would kill talks`, words(list))
	text := words(list.Rule("chatty"))
	assert.Contains(t, text, "packet PUBLISH from the client when retain action flag in monitor mode; kill in enforce and strict count 7 within 10s, for each client")
	assert.NotContains(t, text+words(list), "\x1b")
	assert.NotContains(t, text, "cause")
}
