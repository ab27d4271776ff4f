package format

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// activity holds what only an Activity event has. The tags are for ParseJSON, and write has the same names.
type activity struct {
	Event     string         `json:"event"`
	TLS       bool           `json:"tls"`
	LocalAddr netip.AddrPort `json:"local_addr"`
	MidStream bool           `json:"mid_stream"`
	Code      *int64         `json:"code"`
	CodeName  string         `json:"code_name"`

	Accepted       bool   `json:"accepted"`
	Clean          *bool  `json:"clean"`
	SessionPresent *bool  `json:"session_present"`
	HasPassword    *bool  `json:"has_password"`
	HasWill        *bool  `json:"has_will"`
	KeepAlive      *int64 `json:"keep_alive_seconds"`
	SessionExpiry  *int64 `json:"session_expiry_seconds"`
	AssignedID     bool   `json:"assigned_id"`
	Second         bool   `json:"second_connect"`

	Filters []string `json:"filters"`
	QoS     []int64  `json:"qos"`
	Granted []int64  `json:"granted"`
	Codes   []int64  `json:"codes"`
	Refused []string `json:"refused"`

	Reason          string         `json:"reason"`
	ClosedBy        string         `json:"closed_by"`
	KilledFor       string         `json:"killed_for"`
	TakenBy         netip.AddrPort `json:"taken_by"`
	Millis          int64          `json:"duration_ms"`
	ClientPackets   int64          `json:"client_packets"`
	BrokerPackets   int64          `json:"broker_packets"`
	ClientPublishes int64          `json:"client_publishes"`
	BrokerPublishes int64          `json:"broker_publishes"`
	ClientBytes     int64          `json:"client_bytes"`
	BrokerBytes     int64          `json:"broker_bytes"`

	// bared says that the details have been left out.
	bared bool
}

// NewActivity returns the event for an activity. It has no rule, severity or verdict.
func NewActivity(from *rules.Activity) *Event {
	e := &Event{Kind: Activity, Finding: rules.Finding{
		Time: from.Time, ID: from.ID, Message: from.Message(), ClientID: from.ClientID, Username: from.Username,
		Protocol: from.Protocol, ClientAddr: from.ClientAddr, BrokerAddr: from.BrokerAddr, ConnID: from.ConnID,
		Sensor: from.Sensor, Listener: from.Listener, Subject: from.Subject, File: from.File, Frame: from.Frame,
	}}
	a := &activity{Event: from.Event.String(), TLS: from.TLS, LocalAddr: from.LocalAddr, MidStream: from.MidStream}
	if code, name := from.Code(); name != "" {
		a.Code, a.CodeName = new(int64(code)), name
	}
	switch e.activity = a; {
	case from.Connect != nil:
		a.setHandshake(from.Connect, from.Protocol)
	case from.Request != nil:
		e.PacketID, e.HasPacketID = from.Request.PacketID, true
		a.setFilters(from.Request.Filters, from.Protocol)
	case from.Close != nil:
		e.WouldKill = from.Close.WouldKill
		a.setEnding(from.Close)
	}
	return e
}

func (a *activity) setHandshake(h *rules.Handshake, version decode.Version) {
	a.Accepted, a.AssignedID, a.Second = h.Accepted, h.AssignedID, h.Second
	// MQTT 3.1 has no such bit.
	if h.Accepted && h.Answered && version != decode.V31 {
		a.SessionPresent = new(h.SessionPresent)
	}
	if !h.Readable {
		return
	}
	a.Clean, a.HasPassword, a.HasWill = new(h.Flags.Clean()), new(h.Flags.Password()), new(h.Flags.Will())
	if a.KeepAlive = new(int64(h.KeepAlive)); version == decode.V5 {
		a.SessionExpiry = new(int64(h.SessionExpiry))
	}
}

func (a *activity) setFilters(filters []rules.Filter, version decode.Version) {
	subscribes := a.is(rules.Subscribe)
	for _, f := range filters {
		if a.Filters = append(a.Filters, f.Filter); subscribes {
			a.QoS = append(a.QoS, int64(f.QoS))
		}
		switch {
		case !f.Answered:
		case subscribes:
			a.Granted = append(a.Granted, int64(f.Code))
		case version == decode.V5:
			a.Codes = append(a.Codes, int64(f.Code))
		}
		if f.Refused() {
			a.Refused = append(a.Refused, f.Filter)
		}
		a.Accepted = a.Accepted || f.Answered && !f.Refused()
	}
}

func (a *activity) setEnding(e *rules.Ending) {
	a.Reason, a.ClosedBy, a.KilledFor, a.TakenBy = e.Reason.String(), e.By.String(), e.Rule, e.TakenBy
	a.Millis = e.Duration.Milliseconds()
	a.ClientPackets, a.BrokerPackets = int64(e.Packets[rules.Client]), int64(e.Packets[rules.Broker])
	a.ClientPublishes, a.BrokerPublishes = int64(e.Publishes[rules.Client]), int64(e.Publishes[rules.Broker])
	a.ClientBytes, a.BrokerBytes = int64(e.Bytes[rules.Client]), int64(e.Bytes[rules.Broker])
}

func (a *activity) is(event rules.Event) bool { return a.Event == event.String() }

func (a *activity) duration() time.Duration { return time.Duration(a.Millis) * time.Millisecond }

// outcome is that of a request in the words of ECS, which CEF and LEEF share. A close has none.
func (a *activity) outcome() string {
	switch {
	case a.is(rules.Close):
		return ""
	case len(a.Refused) > 0 || a.Code != nil && *a.Code != 0:
		return "failure"
	case a.Accepted:
		return "success"
	default:
		return "unknown"
	}
}

// fieldWriter is a format that takes fields under their names in our JSON. It leaves out empty texts and lists.
type fieldWriter interface {
	text(key, value string)
	number(key string, value int64)
	boolean(key string, value bool)
	texts(key string, values []string)
	numbers(key string, values []int64)
}

// write gives w each field that applies.
func (a *activity) write(w fieldWriter) {
	if a.is(rules.Close) {
		a.writeEnding(w)
	} else {
		w.boolean("accepted", a.Accepted)
	}
	writeIfSet(w.number, "code", a.Code)
	if a.bared {
		return
	}
	w.text("code_name", a.CodeName)
	writeIfSet(w.boolean, "clean", a.Clean)
	writeIfSet(w.boolean, "session_present", a.SessionPresent)
	writeIfSet(w.number, "session_expiry_seconds", a.SessionExpiry)
	writeIfSet(w.number, "keep_alive_seconds", a.KeepAlive)
	writeIfSet(w.boolean, "has_password", a.HasPassword)
	writeIfSet(w.boolean, "has_will", a.HasWill)
	w.texts("filters", a.Filters)
	w.numbers("qos", a.QoS)
	w.numbers("granted", a.Granted)
	w.numbers("codes", a.Codes)
	w.texts("refused", a.Refused)
	w.boolean("tls", a.TLS)
	w.text("local_addr", endpointText(a.LocalAddr))
	writeIfTrue(w, "assigned_id", a.AssignedID)
	writeIfTrue(w, "second_connect", a.Second)
	writeIfTrue(w, "mid_stream", a.MidStream)
}

func (a *activity) writeEnding(w fieldWriter) {
	w.text("reason", a.Reason)
	w.text("closed_by", a.ClosedBy)
	if a.bared {
		return
	}
	w.text("killed_for", a.KilledFor)
	w.text("taken_by", endpointText(a.TakenBy))
	w.number("duration_ms", a.Millis)
	w.number("client_packets", a.ClientPackets)
	w.number("broker_packets", a.BrokerPackets)
	w.number("client_publishes", a.ClientPublishes)
	w.number("broker_publishes", a.BrokerPublishes)
	w.number("client_bytes", a.ClientBytes)
	w.number("broker_bytes", a.BrokerBytes)
}

func writeIfSet[T any](write func(string, T), key string, value *T) {
	if value != nil {
		write(key, *value)
	}
}

func writeIfTrue(w fieldWriter, key string, set bool) {
	if set {
		w.boolean(key, true)
	}
}

// clipped returns a copy whose filters have gone through short. None is left out, since the lists run in step.
func (a *activity) clipped(short func(string) string) *activity {
	c := *a
	c.Filters, c.Refused = slices.Clone(a.Filters), slices.Clone(a.Refused)
	for _, list := range [][]string{c.Filters, c.Refused} {
		for i := range list {
			list[i] = short(list[i])
		}
	}
	return &c
}

// bare keeps what happened, with none of its details.
func (a *activity) bare() *activity {
	return &activity{Event: a.Event, Accepted: a.Accepted, Code: a.Code, Reason: a.Reason, ClosedBy: a.ClosedBy, bared: true}
}

// flatFields writes an activity's fields to CEF or LEEF: under names in camel case, and a list as JSON.
type flatFields struct {
	prefix string
	add    func(key, value string)
}

func (f flatFields) text(key, value string) {
	name := f.prefix
	for word := range strings.SplitSeq(key, "_") {
		if name != "" {
			word = strings.ToUpper(word[:1]) + word[1:]
		}
		name += word
	}
	f.add(name, value)
}

func (f flatFields) number(key string, value int64) { f.text(key, strconv.FormatInt(value, 10)) }

func (f flatFields) boolean(key string, value bool) { f.text(key, strconv.FormatBool(value)) }

func (f flatFields) texts(key string, values []string) {
	f.list(key, func(o *object) { o.texts("", values) })
}

func (f flatFields) numbers(key string, values []int64) {
	f.list(key, func(o *object) { o.numbers("", values) })
}

// list takes the array out of an object that has only that, under an empty name.
func (f flatFields) list(key string, fill func(*object)) {
	if array, filled := strings.CutPrefix(string(appendObject(nil, fill)), `{"":`); filled {
		f.text(key, strings.TrimSuffix(array, "}"))
	}
}
