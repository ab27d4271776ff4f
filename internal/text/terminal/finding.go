package terminal

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mqttwarden/mqttwarden/rules"
)

const timeLayout = "2006-01-02 15:04:05.000Z"

// AppendFinding appends a finding as a paragraph: what happened, who did it, the evidence, the
// statement broken and what was done. With trail it adds the packets that led there.
func (s Style) AppendFinding(dst []byte, f *rules.Finding, trail bool) []byte {
	p := Page{Style: s, text: dst}
	p.Line(s.Dim(f.Time.UTC().Format(timeLayout)), s.Severity(f.Severity, strings.ToUpper(f.Severity.String())),
		s.Bold(f.Rule), f.Confidence.String())
	p.Line(indent + Safe(f.Message))
	if f.Count > 0 {
		p.Prose("count", Count(f.Count, "such fault")+" since "+f.FirstTime.UTC().Format(timeLayout)+", not shown one by one")
	}
	p.list("who", who(f))
	p.list("where", where(f))
	p.list("evidence", evidence(f))
	p.statements(f)
	p.Row("action", s.outcome(f))
	if trail {
		p.Row("packets", s.trail(f.Trail)...)
	}
	p.Line()
	return p.text
}

func who(f *rules.Finding) []string {
	device := "device"
	if f.ClientID != "" {
		device += " " + Value(f.ClientID)
	}
	if f.ClientAddr.IsValid() {
		device += " at " + f.ClientAddr.String()
	}
	if f.Sender == rules.Broker {
		device = "the broker, towards " + device
	}
	items := appendNamed([]string{device}, "user", f.Username)
	items = appendNamed(items, "certificate", f.Subject)
	return appendNamed(items, "MQTT", f.Protocol.String())
}

func where(f *rules.Finding) []string {
	var items []string
	if f.File != "" {
		items = append(items, Value(f.File))
	}
	if f.Frame != 0 {
		items = append(items, fmt.Sprint("frame ", f.Frame))
	}
	if f.BrokerAddr.IsValid() {
		items = append(items, "broker "+f.BrokerAddr.String())
	}
	return appendNamed(appendNamed(items, "listener", f.Listener), "sensor", f.Sensor)
}

func evidence(f *rules.Finding) []string {
	var items []string
	switch {
	case f.HasPacketID:
		items = append(items, strings.TrimSpace(fmt.Sprintf("%s id %d", f.PacketType, f.PacketID)))
	case f.PacketType != "":
		items = append(items, f.PacketType)
	}
	items = appendNamed(items, "topic", f.Topic)
	for _, key := range slices.Sorted(maps.Keys(f.Details)) {
		items = append(items, strings.ReplaceAll(key, "_", " ")+": "+detail(f.Details[key]))
	}
	return items
}

func appendNamed(items []string, name, value string) []string {
	if value == "" {
		return items
	}
	return append(items, name+" "+Value(value))
}

func detail(value any) string {
	switch v := value.(type) {
	case bool:
		if v {
			return "yes"
		}
		return "no"
	case []string:
		if len(v) == 0 {
			return "none"
		}
		values := make([]string, len(v))
		for i := range v {
			values[i] = Value(v[i])
		}
		return strings.Join(values, " and ")
	default:
		return Value(fmt.Sprint(v))
	}
}

func (p *Page) statements(f *rules.Finding) {
	cited, label := f.Cited(), "breaks"
	for _, id := range f.Spec {
		text := StatementName(id)
		if i := slices.IndexFunc(cited, func(s rules.Statement) bool { return s.ID == id }); i >= 0 {
			text += ": " + cited[i].Text
		}
		p.Prose(label, text)
		label = ""
	}
}

// StatementName tells a statement ID from a bare section number.
func StatementName(id string) string {
	if strings.HasPrefix(id, "MQTT") {
		return id
	}
	return "section " + id
}

func (s Style) outcome(f *rules.Finding) string {
	switch {
	case f.Killed():
		return s.Alarm("killed") + " the connection"
	case f.Action == rules.Kill:
		return s.Bold("would kill") + " the connection (dry run)"
	case f.Repaired():
		return s.Bold("repaired") + remedy(f)
	case f.Action == rules.Repair:
		return s.Bold("would repair") + " (dry run)" + remedy(f)
	case f.WouldRepair:
		return "flagged; any mode but monitor " + s.Bold("would repair") + remedy(f)
	case f.Details["not_repaired"] != nil && !f.WouldKill:
		return "flagged; " + s.Bold("not repaired") + ", so the copy passed"
	case f.WouldKill:
		return "flagged; enforce mode " + s.Bold("would kill") + " the connection"
	default:
		return "flagged"
	}
}

// remedies says what a repair does, in words that also fit one that is only marked.
var remedies = map[rules.Remedy]string{
	rules.Answered: "the copy is acknowledged, and kept from the broker",
	rules.Released: "the original gets its PUBREL, and the copy only an ack",
	rules.Restored: "the copy goes on under the original's identifier",
	rules.Withheld: "the copy is kept from the broker, with no ack",
}

func remedy(f *rules.Finding) string {
	name, _ := f.Details["repair"].(string)
	if text, known := remedies[rules.Remedy(name)]; known {
		return ": " + text
	}
	return ""
}
