package rules_test

import (
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/transcript"
	"github.com/mqttwarden/mqttwarden/rules"
)

// row is one line of statements.tsv.
type row struct {
	version, id, sender, observable, text string
}

func (r row) name() string { return r.version + " " + r.id }

func (r row) provable() bool { return r.observable == "wire" || r.observable == "session" }

func (r row) binds(sender rules.Side) bool {
	return r.sender == "both" || (r.sender == "client") == (sender == rules.Client)
}

func loadRows(t *testing.T) []row {
	t.Helper()
	table, err := os.ReadFile("internal/catalog/statements.tsv")
	require.NoError(t, err)
	var rows []row
	for line := range strings.Lines(string(table)) {
		f := strings.Split(strings.TrimSpace(line), "\t")
		require.Len(t, f, 5, line)
		rows = append(rows, row{f[0], f[1], f[2], f[3], f[4]})
	}
	return rows[1:]
}

// excuse says why no rule cites a row: it repeats the row sameAs, or else the wire cannot prove it.
type excuse struct{ sameAs, why string }

var excuses = map[string]excuse{
	"3.1.1 MQTT-3.1.4-3":  {"3.1.1 MQTT-3.1.2-4", "It only points to the rules for the clean flag."},
	"3.1.1 MQTT-3.10.4-3": {"3.1.1 MQTT-4.3.3-1", "An unfinished delivery looks the same whether or not its subscription was removed."},
	"5.0 MQTT-3.1.0-1":    {"3.1.1 MQTT-3.1.0-1", "A client that has sent no CONNECT has no version yet, and both standards use this ID."},
	"5.0 MQTT-3.1.4-4":    {"5.0 MQTT-3.1.2-4", "It only points to the rules for the clean flag."},
	"5.0 MQTT-3.10.4-3":   {"5.0 MQTT-4.3.3-4", "An unfinished delivery looks the same whether or not its subscription was removed."},
	"5.0 MQTT-4.3.2-3":    {"5.0 MQTT-4.3.2-1", "It shows as an identifier that is reused too soon, or as a missing re-send."},
	"5.0 MQTT-4.3.3-5":    {"5.0 MQTT-4.3.3-1", "It shows as an identifier that is reused too soon, or as a missing re-send."},
	"5.0 MQTT-4.3.3-7":    {"5.0 MQTT-4.4.0-1", "It shows as a missing re-send, whose cause cannot be seen."},
	"5.0 MQTT-4.3.3-10":   {"5.0 MQTT-4.3.3-8", "It shows as a missing PUBREC."},
	"5.0 MQTT-4.3.3-13":   {"5.0 MQTT-4.3.3-11", "It shows as a missing PUBCOMP, whose cause cannot be seen."},
	"5.0 MQTT-4.8.2-4":    {"5.0 MQTT-4.4.0-1", "It shows as a missing re-send."},
	"5.0 MQTT-4.9.0-1":    {"5.0 MQTT-4.9.0-2", "Only exceeding the quota can be seen."},
	"5.0 MQTT-4.9.0-3":    {"5.0 MQTT-3.3.4-1", "It shows as a missing answer, whose cause cannot be seen."},
}

// earned returns the findings of every script, by its name.
var earned = sync.OnceValue(func() map[string][]rules.Finding {
	scripts, _ := loadScripts()
	all := map[string][]rules.Finding{}
	for _, script := range scripts {
		if runs := script.Runs(); len(runs) > 1 && len(script.Expects()) > 0 {
			// TestTranscripts reports the errors.
			all[script.Name], _ = script.Play(runs[0])
		}
	}
	return all
})

func versionCited(f *rules.Finding) decode.Version {
	if f.Protocol == decode.UnknownVersion {
		return decode.V311
	}
	return f.Protocol
}

func isCited(r row) bool {
	for _, findings := range earned() {
		for i := range findings {
			if f := &findings[i]; slices.Contains(f.Spec, r.id) && versionCited(f).String() == r.version && r.binds(f.Sender) {
				return true
			}
		}
	}
	return false
}

func TestEveryStatementIsCitedOrExcused(t *testing.T) {
	rows := slices.DeleteFunc(loadRows(t), func(r row) bool { return !r.provable() })
	require.Len(t, rows, 97+220)
	var excused, unprovable int
	for _, r := range rows {
		e, hasExcuse := excuses[r.name()]
		if !hasExcuse {
			assert.True(t, isCited(r), "no transcript makes a rule cite %s against the %s", r.name(), r.sender)
			continue
		}
		excused++
		assert.False(t, isCited(r), "%s is cited, and needs no excuse", r.name())
		assert.NotEmpty(t, e.why, r.name())
		if version, id, repeats := strings.Cut(e.sameAs, " "); !repeats {
			unprovable++
		} else {
			assert.True(t, isCited(row{version: version, id: id, sender: r.sender}), "%s repeats %s, which is not cited", r.name(), e.sameAs)
		}
	}
	assert.Equal(t, len(excuses), excused, "an excuse names no row")
	assert.LessOrEqual(t, unprovable, len(rows)*5/100)
}

func breaksNoStatement(rule rules.Rule) bool {
	return rule.Kind == rules.HealthKind || rule.ID == "duplicate-message" || rule.ID == "topic-not-unique"
}

func TestFindingsCiteWhatTheirRuleDeclares(t *testing.T) {
	for script, findings := range earned() {
		for _, f := range findings {
			rule, _ := rules.Lookup(f.Rule)
			assert.Equal(t, f.Protocol == decode.V31 || breaksNoStatement(rule), len(f.Spec) == 0, "%s: %s cites %v", script, f.Rule, f.Spec)
			assert.Len(t, slices.Compact(slices.Sorted(slices.Values(f.Spec))), len(f.Spec), "%s: %v", script, f.Spec)
			assert.Len(t, f.Cited(), len(f.Spec), script)
			assert.Subset(t, rule.Statements, f.Cited(), "%s: %s", script, f.Rule)
		}
	}
}

func TestASectionOfSeveralDutiesIsExplainedByTheRightOne(t *testing.T) {
	for _, c := range []struct{ rule, section, words string }{
		{"topic-alias-unmapped", "3.3.4", "Topic Alias"},
		{"delivery-subscription-id", "3.3.4", "Subscription Identifier"},
		{"property-value", "3.2.2.3.11", "above 1"},
		{"subscription-unavailable", "3.2.2.3.11", "subscribing"},
		{"property-repeated", "3.2.2.3.11", "twice"},
	} {
		f := rules.Finding{Rule: c.rule, Protocol: decode.V5, Sender: rules.Broker, Spec: []string{c.section}}
		assert.Contains(t, f.Cited()[0].Text, c.words, c.rule)
	}
}

func TestRulesDeclareOnlyStatementsThatExist(t *testing.T) {
	rows := loadRows(t)
	for _, rule := range rules.All() {
		assert.NotContains(t, []string{rule.Summary, rule.Why, rule.Cause, rule.Fix}, "", rule.ID)
		assert.Equal(t, breaksNoStatement(rule), len(rule.Statements) == 0, rule.ID)
		for _, s := range rule.Statements {
			exists := slices.ContainsFunc(rows, func(r row) bool { return r.id == s.ID && r.version == s.Version.String() })
			assert.True(t, exists || !strings.HasPrefix(s.ID, "MQTT-"), "%s cites %s, which MQTT %s does not have", rule.ID, s.ID, s.Version)
		}
	}
}

func TestEveryRuleFiresAndSparesANearMiss(t *testing.T) {
	scripts, err := loadScripts()
	require.NoError(t, err)
	fired, spared := map[string]bool{}, map[string]bool{}
	for _, script := range scripts {
		for _, f := range earned()[script.Name] {
			fired[f.Rule] = fired[f.Rule] || slices.ContainsFunc(script.Expects(), func(e transcript.Expect) bool { return e.Required && e.Matches(&f) })
		}
		for _, id := range script.Spares {
			_, exists := rules.Lookup(id)
			assert.True(t, exists, "%s spares %s, which is no rule", script.Name, id)
			assert.Empty(t, script.Expects(), "%s is a near miss, so it must be legal", script.Name)
			spared[id] = true
		}
	}
	for _, rule := range rules.All() {
		assert.True(t, fired[rule.ID], "no transcript earns %s", rule.ID)
		assert.True(t, spared[rule.ID], "no transcript spares %s", rule.ID)
	}
}
