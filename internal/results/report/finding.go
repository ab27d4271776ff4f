package report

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

// row is what the page lists, counts and filters by. assets/data.js has the same types.
type row struct {
	ID         string `json:"id"`
	Time       int64  `json:"time"`
	Rule       string `json:"rule"`
	Severity   uint8  `json:"severity"`
	Confidence string `json:"confidence"`
	Kill       bool   `json:"kill,omitempty"`
	Sender     string `json:"sender"`
	Device     string `json:"device"`
	Message    string `json:"message"`
	// Count is that of a finding that stands for many.
	Count int `json:"count,omitempty"`
	// Terms holds the other texts that the filter searches.
	Terms string `json:"terms"`
}

// evidence is what the page shows of an opened finding.
type evidence struct {
	Facts      [][2]string `json:"facts"`
	Statements []statement `json:"statements,omitempty"`
	Client     string      `json:"client"`
	Broker     string      `json:"broker"`
	File       string      `json:"file,omitempty"`
	Frame      uint64      `json:"frame,omitempty"`
	Trail      []step      `json:"trail,omitempty"`
}

type statement struct {
	ID      string `json:"id"`
	Version string `json:"version"`
	Text    string `json:"text"`
}

// deviceName names a device by its client identifier, or else by its address.
func deviceName(f *rules.Finding) string {
	switch {
	case f.ClientID != "":
		return f.ClientID
	case f.ClientAddr.IsValid():
		return f.ClientAddr.Addr().String()
	default:
		return "unknown device"
	}
}

func newRow(f *rules.Finding) row {
	terms := []string{wireText(f.Username), wireText(f.Topic), address(f.ClientAddr), address(f.BrokerAddr), f.PacketType}
	return row{
		ID:         f.ID,
		Time:       micros(f.Time),
		Rule:       f.Rule,
		Severity:   uint8(f.Severity),
		Confidence: f.Confidence.String(),
		Kill:       f.Action == rules.Kill || f.WouldKill,
		Sender:     f.Sender.String(),
		Device:     wireText(deviceName(f)),
		Message:    wireText(f.Message),
		Count:      f.Count,
		Terms:      strings.Join(append(terms, f.Spec...), " "),
	}
}

func newEvidence(f *rules.Finding) evidence {
	e := evidence{
		Facts:  facts(f),
		Client: address(f.ClientAddr),
		Broker: address(f.BrokerAddr),
		File:   wireText(f.File),
		Frame:  f.Frame,
		Trail:  newSteps(f.Trail, letters{}),
	}
	for _, cited := range f.Cited() {
		e.Statements = append(e.Statements, statement{cited.ID, cited.Version.String(), cited.Text})
	}
	return e
}

// facts lists the fields that apply, then the details by name.
func facts(f *rules.Finding) [][2]string {
	packet := f.PacketType
	if f.HasPacketID {
		packet += " " + strconv.Itoa(int(f.PacketID))
	}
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
		{"packet", packet},
		{"topic", f.Topic},
	} {
		if fact[1] != "" {
			list = append(list, [2]string{fact[0], wireText(fact[1])})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(f.Details)) {
		list = append(list, [2]string{strings.ReplaceAll(key, "_", " "), wireText(detailText(f.Details[key]))})
	}
	return list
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
