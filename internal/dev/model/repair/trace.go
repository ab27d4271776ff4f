package repair

import (
	"fmt"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/model/peers"
	"github.com/mqttwarden/mqttwarden/rules"
)

var sideNames = [...]string{"device", "broker"}

// line is one of a trace. Its arrows are those of the device's hop and of the broker's.
type line struct {
	at     time.Duration
	conn   int
	arrows [2]string
	packet *peers.Packet
	text   string
}

var arrows = [...]string{"-->", "<--"}

func (t *Trial) note(c *conn, format string, args ...any) {
	if !t.Tracing {
		return
	}
	l := line{at: t.agenda.Now, text: "# " + fmt.Sprintf(format, args...)}
	if c != nil {
		l.conn = c.number
	}
	t.lines = append(t.lines, l)
}

func (t *Trial) noteFinding(who string, f *rules.Finding) {
	if !t.Tracing {
		return
	}
	t.note(nil, "%s finds %s, %s, by the %s: %s", who, f.Rule, f.Confidence, sideNames[f.Sender], f.Message)
	for _, key := range []string{"repair", "not_repaired"} {
		if value, ok := f.Details[key]; ok {
			t.lines[len(t.lines)-1].text += fmt.Sprintf(" [%s: %v]", key, value)
		}
	}
}

func (c *conn) noteIn(from rules.Side, p *peers.Packet) {
	if c.Tracing {
		l := line{at: p.In, conn: c.number, packet: p, text: p.String()}
		l.arrows[from] = arrows[from]
		c.lines = append(c.lines, l)
	}
}

// noteOut completes the line of a packet that passes straight through, and gives any other one of its own.
func (c *conn) noteOut(to rules.Side, p *peers.Packet) {
	if !c.Tracing {
		return
	}
	text := p.String()
	for i := len(c.lines) - 1; i >= 0 && c.lines[i].at == p.Out && c.lines[i].arrows[to] != arrows[to.Peer()]; i-- {
		if l := &c.lines[i]; l.packet == p && l.text == text {
			l.arrows[to] = arrows[to.Peer()]
			return
		}
	}
	if p.Made {
		text += "  MADE BY THE PROXY"
	}
	l := line{at: p.Out, conn: c.number, text: text}
	l.arrows[to] = arrows[to.Peer()]
	c.lines = append(c.lines, l)
}

// Trace returns both sides of the history as the proxy saw them, with the truth in comments. It needs Setup.Tracing.
func (t *Trial) Trace() string {
	var text strings.Builder
	fmt.Fprintf(&text, "seed %d, protocol level %d, view %+v\ndevice %+v\nbroker %+v\n", t.Seed, t.env.Version, t.view, t.device.Habits, t.broker.Traits)
	text.WriteString("    time conn device broker\n")
	for _, l := range t.lines {
		conn := ""
		if l.conn != 0 {
			conn = fmt.Sprint(l.conn)
		}
		fmt.Fprintf(&text, "%8.3f %4s  %3s    %3s   %s\n", l.at.Seconds(), conn, l.arrows[0], l.arrows[1], l.text)
	}
	return text.String()
}
