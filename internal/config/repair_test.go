package config

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/rules"
)

func TestTheUniqueFlagReplacesOnlyTheGeneralList(t *testing.T) {
	const overrides = "\noverrides: [{username: a, mode: strict}, {username: b, rules: {resend-new-id: {unique_topics: []}}}]"
	for _, general := range []string{"unique_topics: [x, y]", "payloads: unique"} {
		c := parse(t, "rules: {packet-id-zero: kill, resend-new-id: {action: repair, "+general+"}}"+overrides, flag(UniqueKey, "a b/+", "c/#"))
		policy := c.Policy()
		assert.Equal(t, map[string]rules.Setting{
			"packet-id-zero": {Action: rules.Kill},
			"resend-new-id":  {Action: rules.Repair, UniqueTopics: &[]string{"a b/+", "c/#"}},
		}, policy.Rules)
		assert.Equal(t, []string{"a b/+", "c/#"}, c.uniqueTopics(&c.Overrides[0]))
		assert.Equal(t, &[]string{}, policy.Overrides[1].Rules["resend-new-id"].UniqueTopics)
	}
}

func TestMistakesInTheSettingsOfRepair(t *testing.T) {
	const start = "rules:\n  resend-new-id:\n    "
	for text, want := range map[string]string{
		start + "unique_topics:\n    - a\n    - a/#/b":     `w.yaml:5: rules.resend-new-id.unique_topics[1]: in the topic filter "a/#/b"`,
		start + "unique_topics: a/#, b/#":                  "write a list",
		start + "unique_topics: ''":                        "cannot be empty",
		start + "unique_topics: #":                         `write the filter as "#"`,
		start + "unique_topics:\n    - #":                  `write the filter as "#"`,
		start + "unique_topics: [a, #]":                    `write the filter as "#"`,
		start + "payloads: unique\n    unique_topics: a":   "w.yaml:4: rules.resend-new-id.unique_topics: \"payloads: unique\" beside it",
		"rules:\n  second-connect: repair":                 `w.yaml:2: rules.second-connect.action: rule "second-connect" cannot repair`,
		"rules:\n  second-connect: {unique_topics: [a/b]}": `w.yaml:2: rules.second-connect.unique_topics: rule "second-connect" has no`,
	} {
		assert.Contains(t, mistakeIn(t, text), want)
	}
}

func TestReviewOfRepair(t *testing.T) {
	const unique = "resend-new-id: {unique_topics: a/+}"
	for text, want := range map[string]string{
		"mode: enforce":                                                     "",
		"mode: repair\nrules: {" + unique + "}":                             "",
		"mode: repair\nrules: {resend-new-id: {payloads: unique}}":          "",
		"overrides: [{username: a, mode: repair, rules: {" + unique + "}}]": "",
		"mode: repair": "add --unique FILTER",
		"mode: strict\nrules: {resend-new-id: repair}": "add --unique FILTER",
		"rules: {" + unique + "}\noverrides: [{username: a, mode: repair, rules: {resend-new-id: {payloads: may-repeat}}}]": "add --unique FILTER",
		"mode: repair\nrules: {resend-new-id: flag}":                                      "nothing is repaired while the action of resend-new-id is flag",
		"rules: {resend-new-id: {action: repair, unique_topics: a}}":                      "only marks",
		"rules: {resend-new-id: {unique_topics: 'a/*'}}":                                  `"a/*" (w.yaml:1) matches only`,
		"overrides:\n- {username: a, rules: {resend-new-id: {unique_topics: 'a,b'}}}":     `"a,b" (w.yaml:2) is one filter`,
		"mode: repair\nrules: {" + unique + "}\noverrides: [{username: a, mode: strict}]": "the mode is repair, but overrides[0] (w.yaml:3) can kill",
	} {
		if warnings := parse(t, text).Review().Warnings; want == "" {
			assert.Empty(t, warnings, text)
		} else if assert.Len(t, warnings, 1, text) {
			assert.Contains(t, warnings[0], want)
		}
	}
}
