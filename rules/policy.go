package rules

import (
	"net/netip"
	"time"
)

// Mode says which findings may kill. The zero value inherits, and at the top means Monitor.
type Mode uint8

// The modes.
const (
	// Monitor kills nothing.
	Monitor Mode = iota + 1
	// Enforce kills on a certain finding of a rule whose action is Kill.
	Enforce
	// Strict kills on a suspected one too.
	Strict
	// RepairMode kills nothing, and repairs the copies of resend-new-id unless its action is Off or Flag.
	RepairMode
)

var modeNames = []string{"", "monitor", "enforce", "strict", "repair"}

// String returns "monitor", "enforce", "strict" or "repair".
func (m Mode) String() string { return nameOf(modeNames, m) }

// UnmarshalText reads what String writes, in any case.
func (m *Mode) UnmarshalText(text []byte) error { return parseName("mode", modeNames, text, m) }

// Action is what a rule does about a fault. The zero value inherits.
type Action uint8

// The actions.
const (
	Off Action = iota + 1
	Flag
	Kill
	// Repair is for resend-new-id only. It keeps a copy from subscribers, in any mode but Monitor. See Options.Edits.
	Repair
)

var actionNames = []string{"", "off", "flag", "kill", "repair"}

// String returns "off", "flag", "kill" or "repair".
func (a Action) String() string { return nameOf(actionNames, a) }

// UnmarshalText reads what String writes, in any case.
func (a *Action) UnmarshalText(text []byte) error { return parseName("action", actionNames, text, a) }

// Allow says which second CONNECTs are permitted. The zero value inherits.
type Allow uint8

// The policies for a second CONNECT, from the standard's own.
const (
	AllowNone Allow = iota + 1
	AllowSameClientID
	AllowAny
)

var allowNames = []string{"", "none", "same-client-id", "any"}

// String returns "none", "same-client-id" or "any".
func (a Allow) String() string { return nameOf(allowNames, a) }

// UnmarshalText reads what String writes, in any case.
func (a *Allow) UnmarshalText(text []byte) error { return parseName("allow", allowNames, text, a) }

// Payloads says whether a client may publish one content twice. The zero value inherits.
type Payloads uint8

// What an operator knows of a client's payloads.
const (
	// PayloadsMayRepeat leaves it to the wire to tell a copy from a repeated reading.
	PayloadsMayRepeat Payloads = iota + 1
	// PayloadsUnique makes every topic a unique one, as the filter "#" in Setting.UniqueTopics does.
	PayloadsUnique
)

var payloadsNames = []string{"", "may-repeat", "unique"}

// String returns "may-repeat" or "unique".
func (p Payloads) String() string { return nameOf(payloadsNames, p) }

// UnmarshalText reads what String writes, in any case.
func (p *Payloads) UnmarshalText(text []byte) error {
	return parseName("payloads", payloadsNames, text, p)
}

// Setting changes one rule. A zero field leaves that part as it is.
type Setting struct {
	Action Action
	// After is the wait of a rule whose Rule.After is not zero.
	After *time.Duration
	// Count and Within are the threshold of a rule whose Rule.Count and Rule.Within are not zero.
	Count  int
	Within time.Duration
	// Allow is for second-connect only.
	Allow Allow
	// Payloads is for resend-new-id only.
	Payloads Payloads
	// UniqueTopics is for resend-new-id only. It lists filters of the topics on which equal content from one
	// client is always the same message. It replaces the list that is inherited, and so does Payloads.
	UniqueTopics *[]string
}

// Policy says what to do about each fault. The zero value monitors, with every rule at its default.
type Policy struct {
	Mode Mode
	// DryRun kills, holds and repairs nothing, under any override. Findings mark what the mode in force would do.
	DryRun bool
	// Custom lists a site's own rules. Rules and Overrides change them as they do the built-in ones.
	Custom []CustomRule
	// CustomBytes is the memory that their conditions hold, such as lists of names. It is taken from Limits.Memory.
	CustomBytes int
	// Rules is keyed by rule ID.
	Rules map[string]Setting
	// Overrides are tried in order, and the first that matches a connection applies to it.
	Overrides []Override
	// ListenerNames gives the name that Overrides and conditions know a listener by, where that is no longer
	// its ConnInfo.Listener.
	ListenerNames map[string]string
}

// Override changes the policy for some connections. A connection must match every list that is not
// empty, by any one of its entries.
//
// A client can claim any name, so until the broker has accepted the CONNECT an override that
// matches by name only tightens. It does exempt the CONNECT itself, and its Will, from a custom rule with no Rate.
type Override struct {
	// ClientIDs and Usernames are globs: * matches any run of characters, ? any one, and a
	// backslash makes the next one literal.
	ClientIDs, Usernames []string
	Networks             []netip.Prefix
	Listeners            []string

	Mode  Mode
	Rules map[string]Setting
}
