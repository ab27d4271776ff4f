package web

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
	"github.com/mqttwarden/mqttwarden/rules"
)

// Step is one line of a sequence diagram: a packet, one that is missing, or a remark.
type Step struct {
	Time    int64  `json:"time"`
	File    string `json:"file,omitempty"`
	Frame   uint64 `json:"frame,omitempty"`
	Conn    string `json:"conn"`
	Client  string `json:"client"`
	Skipped int    `json:"skipped,omitempty"`
	// Kind is empty for a packet that was recorded.
	Kind kind `json:"kind,omitempty"`
	// Role colours the step, and Mark says its part in words.
	Role       role   `json:"role,omitempty"`
	Mark       string `json:"mark,omitempty"`
	FromBroker bool   `json:"fromBroker,omitempty"`
	// Only is "client" or "broker" if the packet passes only between that side and the proxy.
	Only  string `json:"only,omitempty"`
	Title string `json:"title"`
	// Tags stand beside the title, and Notes under the arrow.
	Tags  []string `json:"tags,omitempty"`
	Notes []string `json:"notes,omitempty"`

	// packet is never nil. It is zero in a step that was not recorded.
	packet *rules.Summary
}

type kind string

const (
	// inferred is a packet that the finding tells of. If it is recorded later, that takes its place.
	inferred kind = "inferred"
	// expected is the same, but is not drawn unless it is recorded.
	expected kind = "expected"
	// planned is a packet that a repair would send.
	planned kind = "planned"
	missing kind = "missing"
	remark  kind = "remark"
)

type role string

const (
	original role = "original"
	offender role = "offender"
	lost     role = "lost"
	repair   role = "repair"
)

// letters names the digests of one trail A, B, C and on, so that equal content can be seen at a
// glance and no hash of a payload leaves in the page.
type letters map[uint64]string

func (l letters) of(digest uint64) string {
	if l[digest] == "" {
		name := string(rune('A' + len(l)%26))
		if round := len(l) / 26; round > 0 {
			name += strconv.Itoa(round + 1)
		}
		l[digest] = name
	}
	return l[digest]
}

// NewSequel describes the packets that followed a finding. Their content goes unnamed.
func NewSequel(packets []rules.Summary) []Step { return newSteps(packets, nil) }

func newSteps(packets []rules.Summary, contents letters) []Step {
	steps := make([]Step, len(packets))
	for i := range packets {
		p := &packets[i]
		steps[i] = Step{
			Time:       Micros(p.Time),
			File:       Text(p.File),
			Frame:      p.Frame,
			Conn:       p.ConnID,
			Client:     address(p.ClientAddr),
			Skipped:    p.Skipped,
			FromBroker: p.From == rules.Broker,
			Title:      title(p),
			Tags:       tags(p),
			Notes:      notes(p, contents),
			packet:     p,
		}
		switch step := &steps[i]; p.Role {
		case rules.Original:
			step.mark(original, "original")
		case rules.Offender:
			step.mark(offender, "at fault")
		case rules.LostAck:
			step.mark(lost, "ack never arrived")
		case rules.ProxyAck:
			step.mark(repair, "by the proxy")
			step.FromBroker, step.Only = true, rules.Client.String()
			markAnswered(steps[:i], p)
		default:
		}
	}
	return steps
}

// markAnswered ends at the proxy the packet that it has answered itself.
func markAnswered(before []Step, ack *rules.Summary) {
	for i, s := range slices.Backward(before) {
		if s.packet.From == rules.Client && s.packet.PacketID == ack.PacketID && s.Conn == ack.ConnID {
			before[i].Only = rules.Client.String()
			return
		}
	}
}

func (s *Step) mark(r role, words string) { s.Role, s.Mark = r, words }

func title(p *rules.Summary) string {
	if !terminal.Numbered(p) || p.Unreadable && p.PacketID == 0 {
		return p.Type.String()
	}
	return numberedTitle(p.Type, int64(p.PacketID))
}

func numberedTitle(t decode.Type, id int64) string {
	return t.String() + " " + strconv.FormatInt(id, 10)
}

func tags(p *rules.Summary) []string {
	var list []string
	add := func(applies bool, tag string) {
		if applies {
			list = append(list, tag)
		}
	}
	if p.Type == decode.Publish {
		add(true, "QoS "+strconv.Itoa(int(p.Flags.QoS())))
		add(p.Flags.Dup(), "DUP")
		add(p.Flags.Retain(), "retain")
	}
	if p.Connect != nil {
		add(p.Connect.Flags.Clean(), "clean")
		add(!p.Connect.Flags.Clean(), "keep session")
		add(p.Connect.Flags.Will(), "will")
	}
	add(p.SessionPresent, "session present")
	if p.ReasonCode != 0 {
		add(true, strings.TrimSpace(fmt.Sprintf("code 0x%02X %s", p.ReasonCode, rules.CodeName(p.Type, p.Version, p.ReasonCode))))
	}
	add(p.Unreadable, "unreadable")
	return list
}

func notes(p *rules.Summary, contents letters) []string {
	var parts []string
	if c := p.Connect; c != nil {
		parts = append(parts, `client "`+Text(c.ClientID)+`"`)
		if c.Username != "" {
			parts = append(parts, `user "`+Text(c.Username)+`"`)
		}
	}
	if p.Topic != "" {
		parts = append(parts, Text(p.Topic))
	}
	if p.Type == decode.Publish && !p.Unreadable {
		parts = append(parts, terminal.Count(max(p.PayloadSize, 0), "byte"))
	}
	if p.Content != 0 && contents != nil {
		parts = append(parts, "content "+contents.of(p.Content))
	}
	return parts
}
