package rules_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

//go:generate go test -run TestManualIsCurrent . -write-manual

var writeManual = flag.Bool("write-manual", false, "write the generated pages under docs")

const generatedNote = "<!-- Generated from the rules' declarations by `make docs`. Do not edit. -->\n"

func TestManualIsCurrent(t *testing.T) {
	for path, want := range map[string]string{"../docs/rules.md": rulesPage(), "../docs/statements.md": statementsPage(loadRows(t))} {
		require.NotContains(t, want, "|  |", "a cell of %s is empty", path)
		if *writeManual {
			require.NoError(t, os.WriteFile(path, []byte(want), 0o644))
		}
		got, err := os.ReadFile(path)
		require.NoError(t, err)
		require.True(t, want == strings.ReplaceAll(string(got), "\r\n", "\n"), "%s is stale: run make docs", path)
	}
}

// markdown keeps $ from starting a formula, and the rest from starting markup.
var markdown = strings.NewReplacer("$", `\$`, "|", `\|`, "*", `\*`, "<", `\<`)

const rulesIntro = `# Rules

A rule names one kind of fault. ~mqttwarden rules~ lists the rules with the action in force, and
~mqttwarden rules RULE~ explains one. [Statements](statements.md) leads from a standard's number to its rule.

Any rule can be set to ~off~ or ~flag~, and one for a breach of the standard to ~kill~. ~resend-new-id~ can also
[~repair~](repair.md), which is what the mode ~repair~ makes of its ~kill~. A rule that waits takes ~after~, and one that
counts takes ~count~ and ~within~. See [Configuration](configuration.md), which also has overrides for some devices, and
[A site's own rules](site-rules.md).

~~~yaml
mode: enforce
rules:
  topic-wildcard: {action: kill}
  answer-missing: {after: 2m}
  unsubscribed-delivery: {action: off}
  connect-refused: {count: 30, within: 10m}
~~~

| Case | What the rules do |
|---|---|
| A broker is at fault | The finding is flagged, and never costs the device its connection. |
| A packet cannot be read | It takes at least the action of ~malformed-packet~, whichever rule names it. |
| A length has been shown wrong | A run of unreadable packets is one finding, and all later findings against that side are ~suspected~, since its packet boundaries are a guess. A reserved type is a fault at its first byte, and ends the reading of that direction. |
| A connection repeats a fault | After 100 like findings the rest are [counted](formats.md). |
| One string has several faults | It earns one finding, from the rule with the harshest action. |
| A client breaks a limit in CONNACK | Nothing is said of packets ahead of CONNACK. Later ones may have crossed it, so they are ~suspected~ until the client, in a clean session, has answered a QoS 1 or 2 packet from the broker. |
| A delivery does not fit the subscriptions | A broker may assign subscriptions unseen, so it is ~suspected~, once for each rule and connection. Only a session that was seen from its start and has subscribed is judged. A capture gap, an unanswered SUBSCRIBE, a full table or resuming through a shared store ends that. A delivery whose match would take over 100 steps, and two for each byte of its header, is not judged. |
| MQTT 3.1 | It has no numbered statements, so its findings cite none. It is spared what only later versions forbid. |

## Breaches of the standard

`

const healthIntro = `
## Trouble that breaks no statement

These rules are always ~suspected~, and only flag.

| Case | What the rules do |
|---|---|
| The trouble goes on | There is one finding. The next comes only after it has stopped for a whole ~within~, or after a connection that ends without it. |
| Several rules fit the end of a connection | The first of these names it: ~packet-incomplete~, ~poison-message~, ~answer-missing~, ~reconnect-loop~. |
| A client is silent in a packet for longer than its Keep Alive allows | That is a ~packet-incomplete~, also ahead of ~after~, and no ~keep-alive-overrun~ unless that kills. |
| The end has another cause | It does not count: a finding that kills or would, a broker's close right after a certain fault, a ~client-id-conflict~, or the proxy's own shutdown. While ~requests-refused~ lasts, there is no ~reconnect-loop~. |
| A client gives up | ~answer-missing~ also fires when ~count~ connections in a row are ended by a client that has waited half a second or more. |
| An identifier and its address are both refused | The first to reach ~count~ gets the finding, and in a tie the identifier. A CONNACK that only names another server is no refusal. |
| Passwords are guessed | ~connect-refused~ is ~high~ if most of the refusals were of a login, with credentials that differ. It describes up to the last 16. |
| Events go on for longer than ~within~ | They are counted as [a rate](site-rules.md#rates) is. |
| A client has no identifier | It is known by its address and user name. Connections that were open together are taken for different devices. |
| There are very many clients | The counts have a fixed part of ~limits.memory~, and the lowest go first. Those of clients that the broker has not accepted are kept apart. Each node counts for itself. |

`

func writeTable(page *strings.Builder, kind rules.Kind) {
	page.WriteString("| Rule | Severity | Default | Fault |\n|---|---|---|---|\n")
	for _, r := range rules.All() {
		action := r.Action.String()
		if r.After > 0 {
			action += " after " + r.After.String()
		}
		if r.After > 0 && r.Count > 0 {
			action += ", or"
		}
		if r.Within > 0 {
			action += fmt.Sprintf(" at %d within %s", r.Count, r.Within)
		} else if r.Count > 0 {
			action += fmt.Sprintf(" at %d in a row", r.Count)
		}
		if r.Kind == kind {
			fmt.Fprintf(page, "| [%s](#%[1]s) | %s | %s | %s |\n", r.ID, r.Severity, action, markdown.Replace(r.Summary))
		}
	}
}

func rulesPage() string {
	var page strings.Builder
	page.WriteString(generatedNote + strings.ReplaceAll(rulesIntro, "~", "`"))
	writeTable(&page, rules.StandardKind)
	page.WriteString(strings.ReplaceAll(healthIntro, "~", "`"))
	writeTable(&page, rules.HealthKind)
	for _, r := range rules.All() {
		fmt.Fprintf(&page, "\n## %s\n\n%s\n\n- **Why it matters:** %s\n- **Usual cause:** %s\n- **Fix:** %s\n",
			r.ID, markdown.Replace(r.Summary), markdown.Replace(r.Why), markdown.Replace(r.Cause), markdown.Replace(r.Fix))
		for _, version := range []decode.Version{decode.V311, decode.V5} {
			if ids := declaredIDs(r, version.String()); len(ids) > 0 {
				fmt.Fprintf(&page, "- **MQTT %s:** %s\n", version, strings.Join(ids, ", "))
			}
		}
	}
	return page.String()
}

func declaredIDs(r rules.Rule, version string) (ids []string) {
	for _, s := range r.Statements {
		if s.Version.String() == version {
			ids = append(ids, s.ID)
		}
	}
	return ids
}

const statementsIntro = `# Statements

These tables list every requirement of MQTT 3.1.1 and 5.0 that one connection or one session can show, with the
[rules](rules.md) that cite it. An ID means nothing without its version: the two standards often give one number to
different things. A bare section number stands for a requirement that has no ID.

The requirements are in our words, and their division by what the wire can show is model-labelled. Not listed are
those that need a comparison between clients, such as forwarding and Wills, those that only say how to react to a
fault, and those that leave no trace.
`

func statementsPage(rows []row) string {
	var page strings.Builder
	page.WriteString(generatedNote + statementsIntro)
	all := rules.All()
	for _, version := range []string{"3.1.1", "5.0"} {
		listed := slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r.version != version || !r.provable() })
		var table strings.Builder
		cited := 0
		for _, r := range listed {
			answer := citingRules(all, r)
			if e, excused := excuses[r.name()]; !excused {
				cited++
			} else if answer = e.why; e.sameAs != "" {
				answer += " See " + strings.TrimPrefix(e.sameAs, version+" ") + "."
			}
			fmt.Fprintf(&table, "| %s | %s | %s | %s |\n", r.id, strings.Replace(r.sender, "server", "broker", 1), markdown.Replace(r.text), answer)
		}
		fmt.Fprintf(&page, "\n## MQTT %s\n\nRules cite %d of these %d. The rest say why not.\n\n| Statement | Binds | Requirement | Rules |\n|---|---|---|---|\n%s",
			version, cited, len(listed), &table)
	}
	return page.String()
}

func citingRules(all []rules.Rule, r row) string {
	var links []string
	for _, rule := range all {
		if slices.Contains(rule.Statements, rules.Statement{Version: r.protocol(), ID: r.id, Text: r.text}) {
			links = append(links, fmt.Sprintf("[%s](rules.md#%[1]s)", rule.ID))
		}
	}
	return strings.Join(links, ", ")
}

func (r row) protocol() decode.Version {
	if r.version == decode.V5.String() {
		return decode.V5
	}
	return decode.V311
}
