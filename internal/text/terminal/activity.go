package terminal

import (
	"fmt"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// AppendActivity appends an activity as one line, so that a search for a device finds all of it: when,
// what, who, how it went, and the details.
func (s Style) AppendActivity(dst []byte, a *rules.Activity) []byte {
	var outcome string
	var details []string
	switch {
	case a.Connect != nil:
		outcome, details = s.handshake(a)
	case a.Request != nil:
		outcome = s.filters(a)
	case a.Close != nil:
		outcome, details = Safe(a.Message()), ending(a)
	}
	if a.Frame != 0 {
		details = append(details, fmt.Sprint("frame ", a.Frame))
	}
	device := a.ClientAddr.String()
	if a.ClientID != "" {
		device = s.Bold(Value(a.ClientID)) + " at " + device
	}
	dst = fmt.Appendf(dst, "%s  %-11s %s  %s", s.Dim(a.Time.UTC().Format(timeLayout)), a.Event, device, outcome)
	if len(details) > 0 {
		dst = append(dst, s.Dim("  ("+strings.Join(details, ", ")+")")...)
	}
	return append(dst, '\n')
}

func (s Style) handshake(a *rules.Activity) (outcome string, details []string) {
	h := a.Connect
	switch code, name := a.Code(); {
	case h.Accepted && h.Answered:
		outcome = "accepted"
	case h.Accepted:
		outcome = "CONNACK not seen"
	case h.Answered:
		outcome = fmt.Sprintf("%s: %s (0x%02x)", s.Alarm("refused"), name, code)
	default:
		outcome = s.Alarm("no answer")
	}
	add := func(wanted bool, text string) {
		if wanted {
			details = append(details, text)
		}
	}
	details = appendNamed(appendNamed(details, "MQTT", a.Protocol.String()), "user", a.Username)
	add(h.Flags.Password(), "password")
	add(a.TLS, "TLS")
	add(!a.TLS, "no TLS")
	details = appendNamed(details, "certificate", a.Subject)
	add(h.Flags.Clean(), "clean")
	add(h.SessionPresent, "session present")
	add(h.Readable && h.Accepted && h.Answered && !h.Flags.Clean() && !h.SessionPresent && a.Protocol != decode.V31, "new session")
	add(h.Readable, fmt.Sprintf("Keep Alive %ds", h.KeepAlive))
	add(h.Flags.Will(), "Will")
	add(h.AssignedID, "identifier assigned")
	add(h.Second, "second CONNECT")
	add(a.LocalAddr.IsValid(), "dialled from "+a.LocalAddr.String())
	return outcome, details
}

func (s Style) filters(a *rules.Activity) string {
	ack := decode.Suback
	if a.Event == rules.Unsubscribe {
		ack = decode.Unsuback
	}
	items := make([]string, len(a.Request.Filters))
	for i, f := range a.Request.Filters {
		switch items[i] = Value(f.Filter); {
		case !f.Answered:
			items[i] += " (no answer)"
		case f.Refused():
			name := strings.TrimSpace(fmt.Sprintf("%s 0x%02x", rules.CodeName(ack, a.Protocol, f.Code), f.Code))
			items[i] += " (" + s.Alarm("refused") + ": " + name + ")"
		case ack == decode.Unsuback:
		case f.Code != f.QoS:
			items[i] += fmt.Sprintf(" (QoS %d, asked for %d)", f.Code, f.QoS)
		default:
			items[i] += fmt.Sprintf(" (QoS %d)", f.Code)
		}
	}
	return strings.Join(items, ", ")
}

func ending(a *rules.Activity) []string {
	e, after := a.Close, "after "
	if a.MidStream {
		after = "seen for "
	}
	return []string{
		e.Reason.String(), after + e.Duration.Round(time.Millisecond).String(),
		"sent " + Count(e.Publishes[rules.Client], "message"), "received " + Number(e.Publishes[rules.Broker]),
	}
}
