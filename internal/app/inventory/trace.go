package inventory

import (
	"fmt"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
	"github.com/mqttwarden/mqttwarden/rules"
)

// tracePrinter sets the lines of a trace as text. It names the day and the connection whenever they change.
type tracePrinter struct {
	style       terminal.Style
	day, connID string
}

func (p *tracePrinter) text(line *devices.Line) string {
	s, text, heading := p.style, terminal.Safe(line.Text), ""
	if line.Event == devices.StartEvent {
		return s.Dim("-- "+text+"; Ctrl-C ends --") + "\n"
	}
	if day := line.Time.UTC().Format(time.DateOnly); line.ConnID != "" && (day != p.day || line.ConnID != p.connID) {
		p.day, p.connID = day, line.ConnID
		heading = s.Dim(fmt.Sprintf("-- %s UTC, the connection from %s --", day, terminal.Safe(line.ClientAddr))) + "\n"
	}
	when := line.Time.UTC().Format("15:04:05.000")
	if line.Frame != 0 {
		when += fmt.Sprintf(" #%-4d", line.Frame)
	}
	switch {
	case line.Event == devices.FindingEvent:
		var severity rules.Severity
		_ = severity.UnmarshalText([]byte(line.Severity)) // it only chooses the colour
		text = s.Severity(severity, "       ! "+terminal.Safe(line.Rule)) + ": " + text
	case line.Event == devices.MissedEvent:
		text = s.Alarm("       ! " + text)
	case line.Event != devices.PacketEvent:
		text = s.Bold("       * " + text)
	case line.Sender == rules.Broker.String():
		text = "broker < " + text
	default:
		text = "device > " + text
	}
	return heading + s.Dim(when) + " " + text + "\n"
}
