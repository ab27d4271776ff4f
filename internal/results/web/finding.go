package web

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
	"github.com/mqttwarden/mqttwarden/rules"
)

// Row is what a page lists, counts and filters by. assets/finding.js has the same types.
type Row struct {
	ID         string `json:"id"`
	Time       int64  `json:"time"`
	Rule       string `json:"rule"`
	Severity   uint8  `json:"severity"`
	Confidence string `json:"confidence"`
	// Action is "kill" or "repair", or empty for a flag. Would says that it was not carried out.
	Action string `json:"action,omitempty"`
	Would  bool   `json:"would,omitempty"`
	Device string `json:"device"`
	// Broker is set if the fault is the broker's, and names it.
	Broker  string `json:"broker,omitempty"`
	Message string `json:"message"`
	// Count is that of a finding that stands for many.
	Count int `json:"count,omitempty"`
	// Terms holds the other texts that a filter searches.
	Terms string `json:"terms"`
}

// Evidence is what a page shows of an opened finding.
type Evidence struct {
	Facts      [][2]string `json:"facts"`
	Statements []statement `json:"statements,omitempty"`
	Client     string      `json:"client"`
	Broker     string      `json:"broker"`
	File       string      `json:"file,omitempty"`
	Frame      uint64      `json:"frame,omitempty"`
	Trail      []Step      `json:"trail,omitempty"`
}

type statement struct {
	ID      string `json:"id"`
	Version string `json:"version"`
	Text    string `json:"text"`
}

// Advice is how a page explains a rule. A site's own rule may leave any part empty.
type Advice struct {
	Summary string `json:"summary"`
	Why     string `json:"why"`
	Cause   string `json:"cause"`
	Fix     string `json:"fix"`
	// Expression is the condition of a site's own rule.
	Expression string `json:"expression,omitempty"`
}

// Explained is all that a page needs to show one finding.
type Explained struct {
	Row      Row      `json:"row"`
	Evidence Evidence `json:"evidence"`
	Sequel   []Step   `json:"sequel"`
	Advice   Advice   `json:"advice"`
}

// Explain describes a finding, with the packets that followed it if they are known.
func Explain(f *rules.Finding, sequel []rules.Summary, rule rules.Rule) Explained {
	return Explained{NewRow(f), NewEvidence(f), NewSequel(sequel), NewAdvice(rule)}
}

// NewAdvice describes a rule.
func NewAdvice(rule rules.Rule) Advice {
	return Advice{Text(rule.Summary), Text(rule.Why), Text(rule.Cause), Text(rule.Fix), Text(rule.Expression)}
}

// DeviceName names a device by its client identifier, or else by its IP address. A name that was cut
// has both, since another may start alike.
func DeviceName(clientID, ip string) string {
	if wasCut(clientID) && ip != "" {
		return Text(clientID) + " at " + ip
	}
	return cmp.Or(Text(clientID), ip, "unknown device")
}

// DeviceOf is DeviceName for the device on whose connection a finding was made.
func DeviceOf(f *rules.Finding) string {
	if !f.ClientAddr.IsValid() {
		return DeviceName(f.ClientID, "")
	}
	return DeviceName(f.ClientID, f.ClientAddr.Addr().String())
}

// NewRow describes a finding for a list.
func NewRow(f *rules.Finding) Row {
	terms := []string{f.Sender.String(), Text(f.Username), Text(f.Topic), address(f.ClientAddr), address(f.BrokerAddr), f.PacketType}
	row := Row{
		ID:         f.ID,
		Time:       Micros(f.Time),
		Rule:       f.Rule,
		Severity:   uint8(f.Severity),
		Confidence: f.Confidence.String(),
		Would:      f.WouldKill || f.WouldRepair,
		Device:     DeviceOf(f),
		Message:    Text(f.Message),
		Count:      f.Count,
		Terms:      strings.Join(append(terms, f.Spec...), " "),
	}
	switch {
	case f.Action == rules.Kill || f.WouldKill:
		row.Action = rules.Kill.String()
	case f.Action == rules.Repair || f.WouldRepair:
		row.Action = rules.Repair.String()
	}
	if f.Sender == rules.Broker {
		row.Broker = cmp.Or(address(f.BrokerAddr), "unknown")
	}
	return row
}

// NewEvidence describes a finding in full.
func NewEvidence(f *rules.Finding) Evidence {
	e := Evidence{
		Facts:  facts(f),
		Client: address(f.ClientAddr),
		Broker: address(f.BrokerAddr),
		File:   Text(f.File),
		Frame:  f.Frame,
		Trail:  draw(f),
	}
	for _, cited := range f.Cited() {
		e.Statements = append(e.Statements, statement{cited.ID, cited.Version.String(), cited.Text})
	}
	return e
}

// facts lists the fields that apply, then the details by name.
func facts(f *rules.Finding) [][2]string {
	var list [][2]string
	if f.Count > 0 {
		since := f.FirstTime.UTC().Format(time.DateTime)
		list = append(list, [2]string{"count", terminal.Count(f.Count, "such fault") + " since " + since + " UTC; this is the first"})
	}
	for _, fact := range [][2]string{
		{"client identifier", f.ClientID},
		{"user name", f.Username},
		{"certificate", f.Subject},
		{"MQTT version", f.Protocol.String()},
		{"packet", packetName(f)},
		{"topic", f.Topic},
		{"action", action(f)},
	} {
		if fact[1] != "" {
			list = append(list, [2]string{fact[0], Text(fact[1])})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(f.Details)) {
		list = append(list, [2]string{strings.ReplaceAll(key, "_", " "), Text(detailText(f.Details[key]))})
	}
	return list
}

func packetName(f *rules.Finding) string {
	if f.HasPacketID {
		return f.PacketType + " " + strconv.Itoa(int(f.PacketID))
	}
	return f.PacketType
}

func action(f *rules.Finding) string {
	switch {
	case f.WouldKill:
		return f.Action.String() + " (would kill)"
	case f.WouldRepair:
		return f.Action.String() + " (would repair)"
	default:
		return f.Action.String()
	}
}

func detailText(value any) string {
	switch v := value.(type) {
	case []string:
		return cmp.Or(strings.Join(v, ", "), "none")
	case bool:
		if v {
			return "yes"
		}
		return "no"
	default:
		return fmt.Sprint(v)
	}
}
