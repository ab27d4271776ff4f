package report

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strings"

	"github.com/mqttwarden/mqttwarden/internal/results/web"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
	"github.com/mqttwarden/mqttwarden/rules"
)

// maxDevices bounds the devices that are told apart for the verdict's count.
const maxDevices = 200_000

// tally counts every fault, listed or not.
type tally struct {
	Total, Listed, Certain, Kills, ByBroker int

	rules   map[string]*ruleTally
	devices map[uint64]struct{}
	seed    maphash.Seed
}

// ruleTally is a rule that has findings.
type ruleTally struct {
	ID       string
	Severity rules.Severity
	Count    int
	Advice   web.Advice

	// rows counts its findings, of which one may stand for many faults.
	rows int
}

// verdict is the page's first words. Its Tone is a CSS class.
type verdict struct{ Tone, Headline, Detail string }

func newTally() tally {
	return tally{rules: map[string]*ruleTally{}, devices: map[uint64]struct{}{}, seed: maphash.MakeSeed()}
}

// count adds a finding, and returns how many its rule now has.
func (t *tally) count(f *rules.Finding) int {
	faults := f.Faults()
	t.Total += faults
	if f.Confidence == rules.Certain {
		t.Certain += faults
	}
	if f.Action == rules.Kill || f.WouldKill {
		t.Kills += faults
	}
	if f.Sender == rules.Broker {
		t.ByBroker += faults
	} else if len(t.devices) < maxDevices {
		t.devices[maphash.String(t.seed, web.DeviceOf(f))] = struct{}{}
	}
	entry := t.rules[f.Rule]
	if entry == nil {
		rule, _ := f.Describe()
		entry = &ruleTally{ID: f.Rule, Advice: web.NewAdvice(rule)}
		t.rules[f.Rule] = entry
	}
	entry.Severity = max(entry.Severity, f.Severity)
	entry.Count += faults
	entry.rows++
	return entry.rows
}

// Rules returns the rules that have findings, the worst first.
func (t *tally) Rules() []*ruleTally {
	return slices.SortedFunc(maps.Values(t.rules), func(a, b *ruleTally) int {
		return cmp.Or(cmp.Compare(b.Severity, a.Severity), cmp.Compare(b.Count, a.Count), cmp.Compare(a.ID, b.ID))
	})
}

// verdict is green only if all MQTT met every rule. relaxed says that some rule was off or relaxed.
func (t *tally) verdict(run Run, relaxed bool) verdict {
	suspected := t.Total - t.Certain
	switch {
	case t.Certain > 0 && suspected > 0:
		return verdict{"bad", fmt.Sprintf("%s proven, %s suspected", terminal.Count(t.Certain, "fault"), terminal.Number(suspected)), t.blame(run.Policy.Mode)}
	case t.Certain > 0:
		return verdict{"bad", terminal.Count(t.Certain, "fault") + " proven", t.blame(run.Policy.Mode)}
	case suspected > 0:
		return verdict{"doubt", terminal.Count(suspected, "fault") + " suspected", t.blame(run.Policy.Mode) + " Legal traffic can look the same."}
	case run.Problem != "" || run.Packets == 0:
		return verdict{"doubt", "No verdict", "The analysis did not get far enough to clear this traffic."}
	case len(run.NotInspected) > 0:
		return verdict{"doubt", "No faults in what was inspected", "Some traffic could not be read, and is not cleared."}
	case relaxed:
		return verdict{"doubt", "No faults under the rules that were on", "Some rules were off or relaxed, so the traffic is not cleared of their faults."}
	default:
		return verdict{"good", "No faults found", "No MQTT packet broke a rule that was checked."}
	}
}

// blame says who sent the faults, and what a proxy would do about them.
func (t *tally) blame(mode rules.Mode) string {
	var senders []string
	if len(t.devices) == maxDevices {
		senders = append(senders, "at least "+terminal.Count(maxDevices, "device"))
	} else if len(t.devices) > 0 {
		senders = append(senders, terminal.Count(len(t.devices), "device"))
	}
	if t.ByBroker > 0 {
		senders = append(senders, "the broker")
	}
	text := fmt.Sprintf("Sent by %s, against %s.", strings.Join(senders, " and "), terminal.Count(len(t.rules), "rule"))
	if t.Kills > 0 {
		killing := rules.Enforce
		if mode == rules.Strict {
			killing = mode
		}
		text += fmt.Sprintf(" In %s mode, %s would cut the connection.", killing, terminal.Count(t.Kills, "finding"))
	}
	return text
}
