package rules

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/zeebo/xxh3"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
)

// This file compiles a policy's custom rules into the set that the engine runs.

// customRule is a CustomRule as the engine runs it.
type customRule struct {
	// Findings point to these two. They stand apart, so that a finding does not keep the condition and its lists.
	declared  *catalog.Rule
	described *Rule
	// when is shared with the same rule in earlier policies. An idle connection keeps its policy, and would otherwise
	// keep that policy's lists.
	when    *atomic.Pointer[Condition]
	message string
	// salt tells its rates from those of other rules.
	salt     uint64
	failures *atomic.Uint64
}

// customRules is what a policy.Snapshot holds of Policy.Custom.
type customRules struct {
	all []*customRule
	// byPacket is indexed by the sending side and the type.
	byPacket [2][16][]*customRule
	// watched has a bit for each type that a side's rules look at, a CONNECT's Will included.
	watched [2]uint16
	// bytes is Policy.CustomBytes.
	bytes int
	// openedBefore is the serial of the last connection that may have run under another policy.
	openedBefore atomic.Uint64
}

// succeed readies the set to replace another.
func (set *customRules) succeed(old *customRules, bytes int) {
	set.bytes = bytes
	set.openedBefore.Store(math.MaxUint64)
	for _, r := range set.all {
		if i := slices.IndexFunc(old.all, func(was *customRule) bool { return was.declared.ID == r.declared.ID }); i >= 0 {
			r.succeed(old.all[i])
		}
	}
}

func (r *customRule) succeed(old *customRule) {
	r.failures = old.failures
	if was, is := old.described, r.described; is.Expression != "" && is.Expression == was.Expression && slices.Equal(is.Packets, was.Packets) {
		old.when.Store(r.when.Load())
		r.when = old.when
	}
}

func (set *customRules) failures() map[string]uint64 {
	byID := make(map[string]uint64, len(set.all))
	for _, r := range set.all {
		byID[r.declared.ID] = r.failures.Load()
	}
	return byID
}

// describe returns the description of a declared rule, or nil if it is built in.
func (set *customRules) describe(declared *catalog.Rule) *Rule {
	if declared.Kind != catalog.Custom {
		return nil
	}
	return set.all[declared.Index()-set.all[0].declared.Index()].described
}

// sameID holds for IDs that a reader would take for each other.
func sameID(a, b string) bool {
	return strings.EqualFold(strings.ReplaceAll(a, "_", "-"), strings.ReplaceAll(b, "_", "-"))
}

func compileCustom(list []CustomRule) (*customRules, error) {
	compiled := new(customRules)
	taken := slices.Collect(builtIn.All())
	for i := range list {
		r := &list[i]
		key, err := r.validate()
		if j := slices.IndexFunc(taken, func(other *catalog.Rule) bool { return sameID(other.ID, r.ID) }); j >= 0 {
			key, err = "id", fmt.Errorf("there is a rule %q already", taken[j].ID)
		}
		if err != nil {
			return nil, &CustomRuleError{Index: i, ID: r.ID, Key: key, Err: err}
		}
		taken = append(taken, compiled.add(r).declared)
	}
	return compiled, nil
}

func (set *customRules) add(r *CustomRule) *customRule {
	d := r.describe()
	rule := &customRule{described: &d, when: new(atomic.Pointer[Condition]), message: r.Message, declared: &catalog.Rule{
		ID: d.ID, Kind: catalog.Custom, Severity: catalog.Severity(d.Severity), Count: d.Count, Within: d.Within,
		Kills: d.Action == Kill, Off: d.Action == Off, OnlyFlags: d.From == Broker, ReasonCode: reasonNotAuthorized,
	}}
	rule.when.Store(new(r.When))
	rule.salt, rule.failures = xxh3.HashString(d.ID+" "+d.Per.String()), new(atomic.Uint64)
	if d.Count != 0 {
		rule.declared.ReasonCode = reasonQuotaExceeded
	}
	set.all = append(set.all, rule)
	for _, t := range slices.Compact(slices.Sorted(slices.Values(r.Packets))) {
		set.byPacket[r.From][t] = append(set.byPacket[r.From][t], rule)
		if set.watched[r.From] |= 1 << t; t == decode.Publish && r.From == Client {
			set.watched[Client] |= 1 << decode.Connect
		}
	}
	return rule
}

// What a killed MQTT 5 client is told.
const (
	reasonNotAuthorized = 0x87
	reasonQuotaExceeded = 0x97
)

func (set *customRules) declarations() []*catalog.Rule {
	all := make([]*catalog.Rule, len(set.all))
	for i, r := range set.all {
		all[i] = r.declared
	}
	return all
}
