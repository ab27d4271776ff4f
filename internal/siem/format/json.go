package format

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/netip"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

func appendJSON(dst []byte, e *Event) []byte {
	confidence, sender := e.verdict()
	return appendObject(dst, func(o *object) {
		o.text("time", Timestamp(e.Time))
		o.text("id", e.ID)
		o.text("kind", string(e.Kind))
		if e.activity != nil {
			o.text("event", e.activity.Event)
		}
		if o.text("rule", e.Rule); e.Custom != nil {
			// The spool may outlast the config that has the rule.
			o.text("rule_summary", e.Custom.Summary)
		}
		o.text("severity", e.Severity.String())
		o.text("confidence", confidence)
		o.text("action", e.Action.String())
		o.flag("would_kill", e.WouldKill)
		o.flag("would_repair", e.WouldRepair)
		o.text("sender", sender)
		if e.activity == nil {
			o.Strs("spec", e.Spec)
		}
		o.text("message", e.Message)
		o.text("client_id", e.ClientID)
		o.text("username", e.Username)
		o.text("protocol", e.Protocol.String())
		o.text("client_addr", endpointText(e.ClientAddr))
		o.text("broker_addr", endpointText(e.BrokerAddr))
		o.text("sensor", e.Sensor)
		o.text("tls_subject", e.Subject)
		e.fillEvidence(o)
	})
}

func (e *Event) fillEvidence(o *object) {
	if e.fillPacket(o); e.activity != nil {
		e.activity.write(o)
	}
	e.fillCounts(o)
	o.child("details", e.fillDetails)
}

// fillPacket adds where the fault lies, under the same names in every JSON format.
func (e *Event) fillPacket(o *object) {
	o.text("listener", e.Listener)
	o.text("conn_id", e.ConnID)
	o.text("packet_type", e.PacketType)
	if e.HasPacketID {
		o.number("packet_id", int64(e.PacketID))
	}
	o.text("topic", e.Topic)
	o.text("file", e.File)
	o.positive("frame", int64(e.Frame))
}

func (e *Event) fillCounts(o *object) {
	o.positive("count", e.Count)
	o.positive("kills", e.Kills)
	if !e.First.IsZero() {
		o.text("first_time", Timestamp(e.First))
	}
	o.list("addresses", e.addressTexts()...)
	o.flag("truncated", e.Truncated)
}

// fillOwn adds what neither ECS nor OCSF has a field for.
func (e *Event) fillOwn(o *object) {
	confidence, sender := e.verdict()
	if o.text("kind", e.kindName()); e.activity != nil {
		o.text("event", e.activity.Event)
	}
	o.text("confidence", confidence)
	o.flag("would_kill", e.WouldKill)
	o.flag("would_repair", e.WouldRepair)
	o.text("sender", sender)
	o.list("spec", e.Spec...)
	o.text("client_id", e.ClientID)
	o.text("protocol", e.Protocol.String())
	e.fillEvidence(o)
}

type jsonEvent struct {
	activity
	Time        time.Time      `json:"time"`
	ID          string         `json:"id"`
	Kind        Kind           `json:"kind"`
	Rule        string         `json:"rule"`
	RuleSummary string         `json:"rule_summary"`
	Severity    rules.Severity `json:"severity"`
	Confidence  string         `json:"confidence"`
	Action      rules.Action   `json:"action"`
	WouldKill   bool           `json:"would_kill"`
	WouldRepair bool           `json:"would_repair"`
	Sender      string         `json:"sender"`
	Spec        []string       `json:"spec"`
	Message     string         `json:"message"`
	ClientID    string         `json:"client_id"`
	Username    string         `json:"username"`
	Protocol    string         `json:"protocol"`
	ClientAddr  netip.AddrPort `json:"client_addr"`
	BrokerAddr  netip.AddrPort `json:"broker_addr"`
	Sensor      string         `json:"sensor"`
	Subject     string         `json:"tls_subject"`
	Listener    string         `json:"listener"`
	ConnID      string         `json:"conn_id"`
	PacketType  string         `json:"packet_type"`
	PacketID    *uint16        `json:"packet_id"`
	Topic       string         `json:"topic"`
	File        string         `json:"file"`
	Frame       uint64         `json:"frame"`
	Count       int64          `json:"count"`
	Kills       int64          `json:"kills"`
	First       time.Time      `json:"first_time"`
	Addresses   []netip.Addr   `json:"addresses"`
	Truncated   bool           `json:"truncated"`
	Details     map[string]any `json:"details"`
}

// ParseJSON reads an event back from our JSON. Bytes that were invalid UTF-8 come back as U+FFFD.
func ParseJSON(line []byte) (*Event, error) {
	var j jsonEvent
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.UseNumber()
	if err := decoder.Decode(&j); err != nil {
		return nil, fmt.Errorf("reading an event: %w", err)
	}
	e := &Event{
		Kind: j.Kind, Count: j.Count, Kills: j.Kills, First: j.First, Addresses: j.Addresses, Truncated: j.Truncated,
		Finding: rules.Finding{
			Time: j.Time, ID: j.ID, Rule: j.Rule, Severity: j.Severity, Action: j.Action, WouldKill: j.WouldKill,
			WouldRepair: j.WouldRepair, Spec: j.Spec, Message: j.Message, ClientID: j.ClientID, Username: j.Username,
			ClientAddr: j.ClientAddr, BrokerAddr: j.BrokerAddr, Sensor: j.Sensor, Subject: j.Subject,
			Listener: j.Listener, ConnID: j.ConnID, PacketType: j.PacketType, Topic: j.Topic,
			File: j.File, Frame: j.Frame, Details: j.Details,
			Confidence: named(j.Confidence, rules.Suspected),
			Sender:     named(j.Sender, rules.Broker),
			Protocol:   named(j.Protocol, decode.V31, decode.V311, decode.V5),
		},
	}
	if j.RuleSummary != "" {
		e.Custom = &rules.Rule{ID: j.Rule, Kind: rules.CustomKind, Severity: j.Severity, Summary: j.RuleSummary}
	}
	if j.Kind == Activity {
		e.activity = new(j.activity)
	}
	if j.PacketID != nil {
		e.PacketID, e.HasPacketID = *j.PacketID, true
	}
	for key, value := range e.Details {
		e.Details[key] = detailValue(value)
	}
	return e, nil
}

// named returns the candidate with this name, or the zero value.
func named[T fmt.Stringer](name string, candidates ...T) (value T) {
	for _, candidate := range candidates {
		if candidate.String() == name {
			return candidate
		}
	}
	return value
}

// detailValue gives a decoded value the type that it has in a rules.Finding.
func detailValue(value any) any {
	switch value := value.(type) {
	case json.Number:
		if number, err := value.Int64(); err == nil {
			return number
		}
	case []any:
		list := make([]string, len(value))
		for i, item := range value {
			list[i] = fmt.Sprint(item)
		}
		return list
	}
	return value
}
