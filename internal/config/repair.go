package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/rules"
)

// repairRule is the rule that can repair, and that has the unique topics.
const repairRule RuleID = "resend-new-id"

// UniqueKey is the key that --unique sets.
const UniqueKey = "rules." + string(repairRule) + ".unique_topics"

// Filter is a valid topic filter.
type Filter string

// UnmarshalText takes the text as it is, since a topic may hold spaces and commas.
func (f *Filter) UnmarshalText(text []byte) error {
	*f = Filter(text)
	err := rules.ValidateFilter(string(text))
	if strings.ContainsAny(string(text), ", ") {
		return hint.With(err, oneFilterEach)
	}
	return hint.With(err, `write it like "meters/+/kwh" or "meters/#"`)
}

const (
	oneFilterEach   = "for several filters, repeat --unique, or write a list: [a/b, c/d]"
	hashNeedsQuotes = `# starts a comment in YAML: write the filter as "#"`
)

func hashHint(key string) string {
	if strings.HasSuffix(key, ".unique_topics") {
		return hashNeedsQuotes
	}
	return ""
}

func texts[Text ~string](list []Text) []string {
	plain := make([]string, len(list))
	for i, text := range list {
		plain[i] = string(text)
	}
	return plain
}

// preferUniqueFlag lets --unique beat the file's "payloads: unique", which is a list of unique topics too.
func (c *Config) preferUniqueFlag() {
	if c.origins.has(UniqueKey) && !c.origins[UniqueKey].inFile {
		setting := c.Rules[repairRule]
		setting.Payloads = 0
		c.Rules[repairRule] = setting
	}
}

// UniqueTopics returns the filters in force where no override has its own.
func (c *Config) UniqueTopics() []string { return c.uniqueTopics(&Override{}) }

func (c *Config) uniqueTopics(o *Override) []string {
	for _, s := range []RuleSetting{o.Rules[repairRule], c.Rules[repairRule]} {
		switch {
		case s.Payloads == rules.PayloadsUnique:
			return []string{"#"}
		case s.UniqueTopics != nil:
			return texts(*s.UniqueTopics)
		case s.Payloads != 0:
			return nil
		}
	}
	return nil
}

// profiles returns the overrides, behind an empty one for the devices that match none.
func (c *Config) profiles() []Override { return append([]Override{{}}, c.Overrides...) }

func (c *Config) repairAction(o *Override) rules.Action {
	return cmp.Or(o.Rules[repairRule].Action, c.Rules[repairRule].Action, rules.Kill)
}

// asksForRepair reports whether copies under o are repaired, or marked as those that would be.
func (c *Config) asksForRepair(o Override) bool {
	action := c.repairAction(&o)
	return action == rules.Repair || action == rules.Kill && cmp.Or(o.Mode, c.Mode) == rules.RepairMode
}

// Repairs reports whether any device's copies are repaired, or marked as those that would be.
func (c *Config) Repairs() bool { return slices.ContainsFunc(c.profiles(), c.asksForRepair) }

// repairWarnings tells where repair will do less than its settings suggest.
func (c *Config) repairWarnings() (warnings []string) {
	repairing := slices.DeleteFunc(c.profiles(), func(o Override) bool { return !c.asksForRepair(o) })
	if len(repairing) == 0 {
		if i := slices.IndexFunc(c.profiles(), func(o Override) bool { return o.Mode == rules.RepairMode }); i >= 0 || c.Mode == rules.RepairMode {
			warnings = append(warnings, fmt.Sprintf("the mode is repair, but nothing is repaired while the action of %s is %s",
				repairRule, c.repairAction(&c.profiles()[max(i, 0)])))
		}
		return append(warnings, c.filterWarnings()...)
	}
	if !slices.ContainsFunc(repairing, func(o Override) bool { return cmp.Or(o.Mode, c.Mode) != rules.Monitor }) {
		warnings = append(warnings, `the mode is monitor, so "action: repair" only marks what would be repaired; --mode repair carries it out`)
	}
	if !slices.ContainsFunc(repairing, func(o Override) bool { return len(c.uniqueTopics(&o)) > 0 }) {
		warnings = append(warnings, "no topic is set to be unique, so only the few copies that the wire proves are repaired, and most duplicates pass; "+
			"add --unique FILTER (the key unique_topics of "+string(repairRule)+") for the topics whose payloads never repeat, as with a timestamp")
	}
	return append(warnings, c.filterWarnings()...)
}

// filterWarnings names the filters that are legal, and hardly match what their author meant.
func (c *Config) filterWarnings() (warnings []string) {
	for i, o := range append([]Override{{Rules: c.Rules}}, c.Overrides...) {
		filters, key := o.Rules[repairRule].UniqueTopics, UniqueKey
		if filters == nil {
			continue
		}
		if i > 0 {
			key = subkey(itemKey("overrides", i-1), key)
		}
		for j, filter := range *filters {
			if doubt := doubtAbout(string(filter)); doubt != "" {
				warnings = append(warnings, fmt.Sprintf("the unique topic %q (%s) %s", filter, c.origins.nearest(itemKey(key, j)).place, doubt))
			}
		}
	}
	return warnings
}

func doubtAbout(filter string) string {
	switch {
	case strings.HasPrefix(filter, "$share/"):
		return "is a shared subscription, which no message is published to; leave out $share and the group"
	case strings.Contains(filter, "*"):
		return `matches only a topic with "*" in its name; the wildcards of MQTT are "+" and "#"`
	case strings.Contains(filter, ","):
		return "is one filter with a comma in it; " + oneFilterEach
	case strings.Trim(filter, " '\"‘’“”") != filter:
		return "matches only a topic with that space or quotation mark in its name"
	}
	return ""
}
