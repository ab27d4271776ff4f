package rules

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/policy"
)

// CustomRule is a site's own rule. Its findings are Certain.
//
// A rule whose action is Kill lets a packet pass only if its condition is known to be false. So it also fires if the
// condition fails, or needs a part of the packet that the client has kept from being read.
type CustomRule struct {
	// ID starts with a letter, and has at most 64 letters, digits, dots, hyphens and underscores.
	ID string
	// Packets lists the types that the rule looks at, as sent by From. A rule for a client's PUBLISH also sees
	// the Will of a CONNECT, unless it has a Rate.
	Packets []decode.Type
	From    Side
	// When selects packets. Nil selects all.
	When Condition
	// Expression is When as text, for display. While it and the ID stay, SetPolicy frees the old When at once.
	Expression string
	// Rate, unless it is zero, makes the rule fire only for many selected packets.
	Rate Rate
	// Severity is Medium and Action is Flag unless they are set. Only a rule for the client's packets can kill.
	Severity Severity
	Action   Action
	// Message says what the sender does, such as "publishes outside its own topics". It and the rest may be empty.
	Message, Why, Cause, Fix string
}

// Condition reports whether a rule selects a packet. Its result must depend on the View alone. It is called from
// several goroutines at once, under the terms of Options.Report, and must keep nothing that the View gives it.
type Condition func(*View) (bool, error)

// Rate fires at the Count-th packet within a time, and then rests for that time. A rule that kills stops every
// packet that would reach the Count. The counts of a rule outlast SetPolicy while its ID, Within and Per stay.
type Rate struct {
	Count  int
	Within time.Duration
	Per    Per
}

// Per says whose packets a Rate adds up. The zero value means PerClient.
type Per uint8

// What a Rate counts for.
const (
	// PerClient is a client identifier. A client that has none is counted for each connection.
	PerClient Per = iota + 1
	// PerAddress is the client's IP address.
	PerAddress
)

var perNames = []string{"", "client", "address"}

// String returns "client" or "address".
func (p Per) String() string { return nameOf(perNames, p) }

// UnmarshalText reads what String writes, in any case.
func (p *Per) UnmarshalText(text []byte) error { return parseName("per", perNames, text, p) }

// CustomRuleError says which part of a CustomRule is not valid.
type CustomRuleError struct {
	// Index is the rule's place in Policy.Custom.
	Index int
	ID    string
	// Key is "id", "packet", "from", "severity", "action", "rate.count", "rate.within" or "rate.per".
	Key string
	Err error
}

func (e *CustomRuleError) Error() string { return fmt.Sprintf("custom rule %q: %v", e.ID, e.Err) }

func (e *CustomRuleError) Unwrap() error { return e.Err }

var customID = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9._-]{0,63}$`)

// validate returns the first mistake and its key.
func (r *CustomRule) validate() (key string, err error) {
	switch {
	case !customID.MatchString(r.ID):
		return "id", errors.New("an ID starts with a letter, and has at most 64 letters, digits, dots, hyphens and underscores")
	case len(r.Packets) == 0:
		return "packet", errors.New("it names no packet type, such as PUBLISH")
	case r.From > Broker:
		return "from", errors.New("the sender is neither the client nor the broker")
	case r.Severity > Critical:
		return "severity", fmt.Errorf("unknown severity %d", r.Severity)
	case r.Action > Kill:
		return "action", errors.New(`its action is "off", "flag" or "kill"`)
	case r.Action == Kill && r.From == Broker:
		return "action", errors.New("it cannot kill: what a broker sends never costs the client its connection")
	}
	for _, t := range r.Packets {
		if t < decode.Connect || t > decode.Auth {
			return "packet", fmt.Errorf("%s is no packet type", t)
		}
		if !packet.MaySend(packet.Side(r.From), t, decode.V5) {
			return "packet", fmt.Errorf(`only a %s sends %s, so the rule needs "from: %[1]s"`, r.From.Peer(), t)
		}
	}
	return r.Rate.validate()
}

func (r Rate) validate() (key string, err error) {
	if r == (Rate{}) {
		return "", nil
	}
	if err := policy.ValidateCount(r.Count); err != nil {
		return "rate.count", err
	}
	if r.Per > PerAddress {
		return "rate.per", fmt.Errorf("unknown per %d", r.Per)
	}
	return "rate.within", policy.ValidateWithin(r.Within)
}

func (r *CustomRule) describe() Rule {
	described := Rule{
		ID: r.ID, Kind: CustomKind, Severity: cmp.Or(r.Severity, Medium), Action: cmp.Or(r.Action, Flag),
		Count: r.Rate.Count, Within: r.Rate.Within, Summary: r.Message, Why: r.Why, Cause: r.Cause, Fix: r.Fix,
		Packets: slices.Clone(r.Packets), From: r.From, Expression: r.Expression,
	}
	if r.Rate != (Rate{}) {
		described.Per = cmp.Or(r.Rate.Per, PerClient)
	}
	if r.Message == "" {
		described.Summary = r.summary()
	}
	return described
}

// summary stands in for a missing Message.
func (r *CustomRule) summary() string {
	text := "A " + r.From.String() + " sends " + typeNames(r.Packets)
	if r.Rate != (Rate{}) {
		text += " too often"
	}
	if r.Expression != "" {
		return text + " where " + oneLine(r.Expression)
	}
	return text + "."
}

func typeNames(packets []decode.Type) string {
	names := make([]string, len(packets))
	for i, t := range packets {
		names[i] = t.String()
	}
	return strings.Join(names, " or ")
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }
