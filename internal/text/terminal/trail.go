package terminal

import (
	"fmt"
	"strings"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// trail returns a line for each packet, and for each reconnect and omission between them.
func (s Style) trail(packets []rules.Summary) []string {
	var lines []string
	for i := range packets {
		packet := &packets[i]
		if i > 0 && packet.ConnID != packets[i-1].ConnID {
			lines = append(lines, s.Dim(fmt.Sprintf("-- another connection, from %s --", packet.ClientAddr)))
		}
		if packet.Skipped > 0 {
			lines = append(lines, s.Dim(fmt.Sprintf("-- %d not shown --", packet.Skipped)))
		}
		when := packet.Time.UTC().Format("15:04:05.000")
		if packet.Frame != 0 {
			when += fmt.Sprintf(" #%-4d", packet.Frame)
		}
		sender := "device >"
		if packet.From == rules.Broker {
			sender = "broker <"
		}
		lines = append(lines, s.Dim(when)+" "+sender+" "+Packet(packet)+s.role(packet.Role))
	}
	return lines
}

func (s Style) role(role rules.Role) string {
	switch role {
	case rules.Original:
		return s.Bold("  <- the original")
	case rules.Offender:
		return s.Alarm("  <- the fault")
	case rules.LostAck:
		return s.Bold("  <- never arrived")
	case rules.ProxyAck:
		return s.Bold("  <- made by the repair")
	default:
		return ""
	}
}

// Packet describes one in a few words, which a terminal can only display.
func Packet(p *rules.Summary) string {
	if p.Unreadable {
		return fmt.Sprintf("%s, unreadable (%d B)", p.Type, p.Size)
	}
	words := []string{p.Type.String()}
	add := func(wanted bool, format string, args ...any) {
		if wanted {
			words = append(words, fmt.Sprintf(format, args...))
		}
	}
	publish := p.Type == decode.Publish
	add(Numbered(p), "id=%d", p.PacketID)
	add(publish, "qos=%d", p.Flags.QoS())
	add(publish && p.Flags.Dup(), "dup")
	add(publish && p.Flags.Retain(), "retain")
	add(p.Topic != "", "%s", Value(p.Topic))
	add(publish, "(%d B)", p.PayloadSize)
	add(p.ReasonCode != 0, "code=0x%02x", p.ReasonCode)
	add(p.SessionPresent, "session-present")
	if c := p.Connect; c != nil {
		add(true, "%s keep-alive=%ds", Value(c.ClientID), c.KeepAlive)
		add(c.Username != "", "user=%s", Value(c.Username))
		add(c.Flags.Clean(), "clean")
		add(c.Will != 0, "will")
	}
	return strings.Join(words, " ")
}

// Numbered reports whether a packet of its type and QoS has a Packet Identifier.
func Numbered(p *rules.Summary) bool {
	return p.Type == decode.Publish && p.Flags.QoS() > 0 || p.Type >= decode.Puback && p.Type <= decode.Unsuback
}
