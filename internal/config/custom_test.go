package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/rules"
)

// mistakeIn returns the error for a file, with its hints.
func mistakeIn(t *testing.T, text string) string {
	t.Helper()
	_, err := Parse("w.yaml", []byte(text))
	require.Error(t, err, text)
	return strings.Join(append([]string{err.Error()}, hint.Of(err)...), "\n")
}

func TestAnyKeyMayNameACustomRuleThatStandsBelowIt(t *testing.T) {
	c := parse(t, `
rules: {Too_Chatty: {count: 7, within: 5m}}
overrides: [{username: lab, rules: {too-chatty: kill}}]
sinks: [{url: "file:a", rules: too_chatty}, "file:b?exclude_rules=too-chatty"]
custom_rules:
  - {id: too-chatty, packet: [publish, SUBSCRIBE], rate: {count: 100, within: 10s, per: address}, action: off, fix: "https://wiki/?page=7"}
  - {id: refused, packet: CONNACK, from: broker, severity: High}
`)
	policy := c.Policy()
	assert.Equal(t, []rules.CustomRule{
		{
			ID: "too-chatty", Packets: []decode.Type{decode.Publish, decode.Subscribe}, Action: rules.Off, Fix: "https://wiki/?page=7",
			Rate: rules.Rate{Count: 100, Within: 10 * time.Second, Per: rules.PerAddress},
		},
		{ID: "refused", Packets: []decode.Type{decode.Connack}, From: rules.Broker, Severity: rules.High},
	}, policy.Custom)
	assert.Equal(t, map[string]rules.Setting{"too-chatty": {Count: 7, Within: 5 * time.Minute}}, policy.Rules)
	assert.Equal(t, []string{"too-chatty"}, c.Sinks[0].Rules)
	assert.Empty(t, c.RulesOff(), "an override turns it on")
	assert.Equal(t, []string{"a"}, parse(t, "custom_rules: {id: a, packet: PUBLISH, action: off}").RulesOff())
}

func TestMistakesInCustomRulesAndThresholds(t *testing.T) {
	const rule = "custom_rules:\n- id: mine\n  packet: PUBLISH\n  "
	for text, want := range map[string]string{
		"custom_rules:\n- packet: PUBLISH":                                          "w.yaml:2: custom_rules[0]: this rule has no id",
		"custom_rules:\n- id: a":                                                    "w.yaml:2: custom_rules[0].packet: it names no packet type",
		"custom_rules:\n- {id: a b, packet: PUBLISH}":                               "w.yaml:2: custom_rules[0].id: an ID starts with a letter",
		"custom_rules:\n- {id: a, packet: PUBLSH}":                                  `closest name is "PUBLISH"`,
		"custom_rules:\n- {id: a, packet: CONNACK}":                                 `needs "from: broker"`,
		"custom_rules: {id: SecondConnect, packet: AUTH}":                           `there is a rule "second-connect" already`,
		rule + "\n- {id: Mine, packet: AUTH}":                                       `w.yaml:5: custom_rules[1].id: there is a rule "mine" already`,
		rule + "\nrules: {mien: off}":                                               `closest name is "mine"`,
		rule + "\nrules: {mine: {count: 5}}":                                        "w.yaml:5: rules.mine.count:",
		rule + "wen: tls":                                                           `closest name is "when"`,
		rule + "action: repair":                                                     "want one of off, flag, kill",
		rule + "rate:":                                                              "w.yaml:4: custom_rules[0].rate: this key has no value",
		rule + "rate: {}":                                                           "needs a count and a time",
		rule + "rate: {count: 5, within: 10}":                                       "has no unit",
		`custom_rules: [{id: a, packet: SUBSCRIBE, when: "#" in filters}]`:          "single quotes",
		`custom_rules: [{id: a, packet: PUBLISH, when: topic_matches("a", topic)}]`: "a value with a comma needs quotes",
		rule + `when: 'topic == "a:b" ? tls : topci'`:                               "? tls : topci\n",
		rule + "when:":                                                              "this key has no value",
		rule + "when: ' '":                                                          "this condition is empty",
		rule + "when: [tls, retain]":                                                "want one condition",
		rule + "when: !tls":                                                         `w.yaml:4: custom_rules[0].when: YAML drops the "!"`,
		rule + "when: ! tls":                                                        `YAML drops the "!"`,
		rule + "when: &a ! tls":                                                     `YAML drops the "!"`,
		rule + "when: !(qos in [1])":                                                `YAML drops the "!"`,
		rule + `when: "a" == topic`:                                                 "w.yaml:4: not valid YAML\nput the whole condition in single quotes",
		rule + `when: tls ? retain : dup`:                                           "single quotes",
		rule + `when: topic == "a #b"`:                                              "w.yaml:4: custom_rules[0].when:",
		rule + "when: topic in lists.knwon\nlists: {known: []}":                     `closest name is "known"`,
		"lists:\n  a: {file: x, names: [b]}":                                        "w.yaml:2: lists.a: the list a needs either a file or names",
		"rules:\n  reconnect-loop: kill":                                            "w.yaml:2: rules.reconnect-loop.action:",
		"rules:\n  poison-message: {within: 1m}":                                    "w.yaml:2: rules.poison-message.within:",
		"lists:\n  a:":                                                              "the list a needs either",
		"lists:\n  a: absent.txt":                                                   "w.yaml:2: lists.a.file: cannot read absent.txt",
		"lists:\n  a b: []":                                                         "w.yaml:2:",
		rule + "rate: {count: 5, within: 1s}\nrules: {mine: {count: 0}}":            "w.yaml:5: rules.mine.count: must be above 0",
	} {
		assert.Contains(t, mistakeIn(t, text), want)
	}
}

func TestAMistakeInAConditionGetsItsLineAndACaret(t *testing.T) {
	const rule = "custom_rules:\n- id: mine\n  packet: PUBLISH\n  when: "
	for when, want := range map[string][2]string{
		`'tls && topci == "a"'`:                          {"4", "    tls && topci == \"a\"\n           ^"},
		`'username == "温度''" && topci == ""'`:            {"4", "    username == \"温度'\" && topci == \"\"\n                           ^"},
		"|\n    tls ||\n\n      topci == 'a'\n":          {"7", "    topci == 'a'\n    ^"},
		">-\n    tls ||\n    retain ||\n    topci == ''": {"7", "    tls || retain || topci == ''\n                     ^"},
		"\"tls || topic == \\\"a\\\"\n    || topci\"":    {"5", "    tls || topic == \"a\" || topci\n                           ^"},
		"\n    topci == 'a'":                             {"5", "    topci == 'a'\n    ^"},
		strings.Repeat("tls && ", 30) + "topci":          {"4", "    …ls && " + strings.Repeat("tls && ", 6) + "topci\n" + strings.Repeat(" ", 53) + "^"},
	} {
		got := mistakeIn(t, rule+when)
		assert.Regexp(t, "^w.yaml:"+want[0]+`: custom_rules\[0\].when: `, got)
		assert.Contains(t, got, "\n"+want[1]+"\n")
		assert.Contains(t, got, `closest name is "topic"`)
	}
}

func TestAListIsFoundBesideTheConfigAndMayNotBecomeEmpty(t *testing.T) {
	path := testbed.WriteFile(t, "w.yaml", "lists: {headers: ids.txt, staff: [a, b]}\ncustom_rules: {id: a, packet: CONNECT, when: client_id in lists.headers}")
	ids := filepath.Join(filepath.Dir(path), "ids.txt")
	unread, err := LoadWithoutLists(path)
	require.NoError(t, err)
	assert.Equal(t, []string{"headers: the names in " + ids, "staff: 2 names"}, unread.DescribeLists())
	assert.Equal(t, []string{"no custom rule uses lists.staff (" + path + ":1), so it has no effect"}, unread.Review().Warnings)

	with := func(content string) *Config {
		require.NoError(t, os.WriteFile(ids, []byte(content), 0o600))
		c, err := Load(path)
		require.NoError(t, err)
		return c
	}
	full := with("x\r\ny\r\nz")
	assert.Equal(t, "headers: 3 names in "+ids, full.DescribeLists()[0])
	assert.Positive(t, full.Policy().CustomBytes)
	assert.Empty(t, full.NeedRestart(with("x")))
	for _, blank := range []string{"", "\n", " \r\n", "\ufeff", "\xff\xfe"} {
		assert.ErrorContains(t, full.CheckReplacement(with(blank)), "ids.txt is now empty", "%q", blank)
	}
	assert.NoError(t, full.CheckReplacement(with("# none")))
	assert.Contains(t, with("").RuleWarnings(), ids+" is empty, so lists.headers holds no name")
	assert.NoError(t, with("").CheckReplacement(with("")))
}
