package report

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
	"github.com/mqttwarden/mqttwarden/rules"
)

// step is one arrow of a sequence diagram.
type step struct {
	Time       int64  `json:"time"`
	File       string `json:"file,omitempty"`
	Frame      uint64 `json:"frame,omitempty"`
	Conn       string `json:"conn"`
	Client     string `json:"client"`
	Skipped    int    `json:"skipped,omitempty"`
	Role       string `json:"role,omitempty"`
	FromBroker bool   `json:"fromBroker,omitempty"`
	Title      string `json:"title"`
	// Tags stand beside the title, and Note under the arrow.
	Tags []string `json:"tags,omitempty"`
	Note string   `json:"note,omitempty"`
}

var roleNames = map[rules.Role]string{rules.Original: "original", rules.Offender: "offender", rules.LostAck: "lost"}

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

// newSteps describes packets. With nil contents their content goes unnamed.
func newSteps(packets []rules.Summary, contents letters) []step {
	steps := make([]step, len(packets))
	for i := range packets {
		p := &packets[i]
		steps[i] = step{
			Time:       micros(p.Time),
			File:       wireText(p.File),
			Frame:      p.Frame,
			Conn:       p.ConnID,
			Client:     address(p.ClientAddr),
			Skipped:    p.Skipped,
			Role:       roleNames[p.Role],
			FromBroker: p.From == rules.Broker,
			Title:      title(p),
			Tags:       tags(p),
			Note:       note(p, contents),
		}
	}
	return steps
}

func title(p *rules.Summary) string {
	numbered := p.Type >= decode.Puback && p.Type <= decode.Unsuback || p.Type == decode.Publish && p.Flags.QoS() > 0
	if !numbered || p.Unreadable && p.PacketID == 0 {
		return p.Type.String()
	}
	return p.Type.String() + " " + strconv.Itoa(int(p.PacketID))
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
		add(true, fmt.Sprintf("code 0x%02X", p.ReasonCode))
	}
	add(p.Unreadable, "unreadable")
	return list
}

func note(p *rules.Summary, contents letters) string {
	var parts []string
	if c := p.Connect; c != nil {
		parts = append(parts, `client "`+wireText(c.ClientID)+`"`)
		if c.Username != "" {
			parts = append(parts, `user "`+wireText(c.Username)+`"`)
		}
	}
	if p.Topic != "" {
		parts = append(parts, wireText(p.Topic))
	}
	if p.Type == decode.Publish && !p.Unreadable {
		parts = append(parts, terminal.Count(max(p.PayloadSize, 0), "byte"))
	}
	if p.Content != 0 && contents != nil {
		parts = append(parts, "content "+contents.of(p.Content))
	}
	return strings.Join(parts, " · ")
}
