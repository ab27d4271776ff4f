package rules

import (
	"errors"
	"slices"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/policy"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// This file takes a packet through the custom rules. They see it whether or not it is readable or in turn, since
// a broker may act on it all the same.

// customState is what few connections keep for the custom rules.
type customState struct {
	// undecided lists the rules that have said that they could not check a packet.
	undecided []string
	// aliasMatters lists the rules that may select a packet on a topic that has had a Topic Alias.
	aliasMatters []string
	early        []earlyCount
}

func (c *Conn) customState() *customState {
	if c.extras().custom == nil {
		c.extra.custom = new(customState)
	}
	return c.extra.custom
}

func (c *Conn) customRules() *customRules {
	set, _ := c.mqtt.Policy.Snapshot().Custom().(*customRules)
	return set
}

const packetParts = HeaderPart | TopicPart | BodyPart

// startView points the reader's View at the packet being read.
func (r *reader) startView() *View {
	m, p, v := &r.conn.mqtt, &r.Current, &r.view
	*v = View{conn: r.conn, packet: p, connect: &m.Connect}
	// The broker reads in order, so the latest CONNECT names the sender of what follows it.
	for _, later := range m.LaterConnects() {
		if later != nil && p.From == packet.Client {
			v.connect = later
		}
	}
	if !v.connect.Readable || m.Is(state.NameLost) {
		v.unknown = ConnectPart
	}
	if m.Env.Capture && m.Endpoints().Listener == "" {
		v.unknown |= ListenerPart
	}
	if m.Env.Capture && m.Is(state.TLS) && r.conn.subject() == "" {
		v.unknown |= SubjectPart
	}
	return v
}

// lacksOnlyOrigin reports whether the rule would have an answer, had a capture shown the listener and the subject.
func (r *customRule) lacksOnlyOrigin(v *View) bool {
	const originParts = ListenerPart | SubjectPart
	if v.Known(originParts) {
		return false
	}
	defer func(unknown Part) { v.unknown = unknown }(v.unknown)
	v.unknown &^= originParts
	_, err := r.selects(v)
	return !errors.Is(err, ErrUnknown)
}

func (r *reader) runCustom() {
	m, p, v := &r.conn.mqtt, &r.Current, r.startView()
	if p.Kind == decode.Connect && len(m.LaterConnects()) > 0 {
		second := m.ReadConnect(p)
		if v.connect, v.unknown = &second, v.unknown&^ConnectPart; !second.Readable {
			v.unknown |= ConnectPart
		}
	}
	if !p.Decoded.Readable() {
		v.unknown |= BodyPart
	}
	if p.Kind == decode.Publish && len(p.Topic) == 0 {
		v.unknown |= TopicPart
	}
	list := r.custom.byPacket[p.From][p.Kind]
	for _, rule := range list {
		r.conn.runRule(rule, v)
	}
	switch {
	case p.Kind == decode.Publish && p.Decoded.Version == decode.V5 && mayMapAlias(&p.Decoded):
		r.conn.noteAlias(list, v)
	case p.Kind == decode.Connect && p.From == packet.Client && (!p.Decoded.Readable() || p.Decoded.Connect.Flags.Will()):
		if v.will = true; !p.Decoded.Readable() {
			v.unknown |= packetParts
		}
		for _, rule := range r.custom.byPacket[packet.Client][decode.Publish] {
			if rule.declared.Count == 0 {
				r.conn.runRule(rule, v)
			}
		}
	}
}

// runCustomOnUnread is for a client's bytes behind lost framing, which may hold any packet. It returns at a kill.
func (r *reader) runCustomOnUnread(size int) {
	m, p := &r.conn.mqtt, &r.Current
	*p = packet.Current{Event: packet.Event{At: m.Now, End: m.Streams[Client].Offset, Size: uint32(size)}}
	for kind, list := range &r.custom.byPacket[packet.Client] {
		p.Kind = decode.Type(kind)
		v := r.startView()
		if v.unknown |= packetParts; p.Kind == decode.Connect {
			v.unknown |= ConnectPart
		}
		for _, rule := range list {
			if outcome := r.conn.customOutcome(rule, v); outcome >= policy.WouldKill && !m.Killed() {
				if selected, err := rule.selects(v); selected || err != nil {
					r.conn.reportUndecided(rule, v, outcome, framingLost)
				}
			}
		}
	}
}

func (r *customRule) selects(v *View) (bool, error) {
	when := *r.when.Load()
	if when == nil {
		return true, nil
	}
	v.missed = 0
	selected, err := when(v)
	if v.missed != 0 {
		return false, ErrUnknown
	}
	return selected && err == nil, err
}

// customOutcome is what the policy does if a rule fires. A client that hides its name gets the harshest of any name.
func (c *Conn) customOutcome(rule *customRule, v *View) policy.Outcome {
	m := &c.mqtt
	switch named := v.connect == &m.Connect && v.Known(ConnectPart); {
	case named && v.packet.Kind == decode.Connect && rule.declared.Count == 0:
		// A CONNECT and its Will have no effect unless the broker accepts the name, so an override may exempt it.
		return m.Policy.ClaimedOutcome(rule.declared, catalog.Certain)
	case named || m.Phase() == state.MidStream:
		return m.Policy.Outcome(rule.declared, catalog.Certain)
	}
	subject := m.Subject(v.connect)
	subject.HasNames = v.Known(ConnectPart)
	return max(m.Policy.Outcome(rule.declared, catalog.Certain), m.Policy.Snapshot().Harshest(&subject, rule.declared))
}

func (c *Conn) runRule(rule *customRule, v *View) {
	outcome := c.customOutcome(rule, v)
	if outcome == policy.Ignored {
		return
	}
	selected, err := rule.selects(v)
	cause := noCause
	switch {
	case errors.Is(err, ErrUnknown) && rule.lacksOnlyOrigin(v):
		if tell := c.engine.options.RuleFailed; tell != nil {
			tell(rule.declared.ID, c.id(), ErrNotCaptured)
		}
		return
	case err != nil:
		cause = c.causeOf(err, rule, v)
	case !selected:
		return
	case v.will && !v.Known(HeaderPart):
		cause = c.causeOf(ErrUnknown, rule, v) // there may be no Will
	}
	switch kills := outcome >= policy.WouldKill; {
	case cause == excused:
	case rule.declared.Count != 0 && (cause == noCause || kills):
		c.countTowardsRate(rule, v, outcome)
	case cause == noCause:
		c.reportSelected(rule, v, outcome)
	case kills || cause == tooLarge || cause == aliasForgotten:
		c.reportUndecided(rule, v, outcome, cause)
	}
}

// undecidedCause says why a rule could not check a packet. It is the value of "unchecked" in a finding's details.
type undecidedCause string

const (
	noCause undecidedCause = ""
	// excused is for what a capture lacks, and for a packet that is known to pass all the same.
	excused        undecidedCause = "excused"
	failed         undecidedCause = "error"
	tooLarge       undecidedCause = "too_large"
	malformed      undecidedCause = "malformed"
	aliasForgotten undecidedCause = "alias_forgotten"
	noConnect      undecidedCause = "no_connect"
	framingLost    undecidedCause = "framing_lost"
)

var undecidedTexts = map[undecidedCause]string{
	failed:         "its condition failed",
	tooLarge:       "it, or the client's CONNECT, is too large to hold",
	malformed:      "it, or the client's CONNECT, is malformed",
	aliasForgotten: "its Topic Alias has had to be forgotten",
	noConnect:      "the client has sent no CONNECT",
	framingLost:    "the client's bytes can no longer be read as packets",
}

func (c *Conn) causeOf(err error, rule *customRule, v *View) undecidedCause {
	m, p := &c.mqtt, v.packet
	aliased := p.Kind == decode.Publish && p.Decoded.Readable() && !v.Known(TopicPart)
	switch {
	case !errors.Is(err, ErrUnknown):
		if rule.failures.Add(1); c.engine.options.RuleFailed != nil {
			c.engine.options.RuleFailed(rule.declared.ID, c.id(), err)
		}
		return failed
	case m.Phase() == state.MidStream && !v.Known(ConnectPart):
		return excused
	case p.Decoded.Oversize || m.Is(state.NameLost) || v.connect.Oversize:
		return tooLarge
	case m.Phase() == state.NoConnect || m.Phase() == state.Opening:
		return noConnect
	case !aliased || !m.Streams[p.From].AliasesUnknown():
		return malformed
	case m.Env.Capture && m.Is(state.GapFrom(p.From)) || c.passesAnyAlias(rule):
		return excused
	default:
		return aliasForgotten
	}
}

func mayMapAlias(d *decode.Packet) bool {
	return !d.Readable() || len(d.Topic) > 0 && d.Properties.Has(decode.TopicAlias)
}

// noteAlias asks each rule whether the topic alone lets every packet pass. While that holds for all that a
// connection has mapped, an alias that we have had to forget need not cost a good device its connection.
func (c *Conn) noteAlias(list []*customRule, v *View) {
	v.unknown |= HeaderPart | BodyPart
	for _, rule := range list {
		if c.passesAnyAlias(rule) {
			// CONNACK can change the client's name.
			if selected, err := rule.selects(v); selected || err != nil || v.packet.BeforeConnack {
				c.customState().aliasMatters = append(c.customState().aliasMatters, rule.declared.ID)
			}
		}
	}
}

func (c *Conn) passesAnyAlias(rule *customRule) bool {
	m := &c.mqtt
	sameRules := m.Serial > c.customRules().openedBefore.Load()
	sameName := !m.Is(state.Restarted) && !m.Restarting()
	return sameRules && sameName && (c.extra == nil || c.extra.custom == nil || !slices.Contains(c.extra.custom.aliasMatters, rule.declared.ID))
}
