package model

import (
	"fmt"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/model/world"
)

// slowAck is the wait for a TCP acknowledgement from which a transcript calls the downlink off.
const slowAck = 700 * time.Millisecond

// Transcript writes the trial in the syntax of the rules' transcripts. Its comments hold the findings,
// and the truth that the wire does not show. The timing of TCP's acknowledgements is approximate.
func (t *Trial) Transcript() string {
	w := writer{Trial: t, deafUntil: make([]time.Duration, len(t.Conns)), ended: make([]bool, len(t.Conns))}
	w.printf("# seed %d, %+v", t.Seed, t.Options)
	w.printf("# %+v", t.View)
	for i, event := range t.Events {
		w.event(i, event)
		for _, f := range t.Findings {
			if f.Frame == uint64(i+1) {
				w.printf("# FINDING at %s: %s, %s: %s", f.Time.Sub(world.Epoch).Round(time.Millisecond), f.Rule, f.Confidence, f.Message)
			}
		}
	}
	return w.text.String()
}

type writer struct {
	*Trial
	text      strings.Builder
	at        time.Duration
	conn      int
	blind     bool
	deafUntil []time.Duration
	ended     []bool
}

func (w *writer) printf(format string, args ...any) { fmt.Fprintf(&w.text, format+"\n", args...) }

func (w *writer) event(i int, event world.Event) {
	if wait := (event.At - w.at).Truncate(time.Millisecond); wait > 0 {
		w.printf("wait %gs", float64(wait.Milliseconds())/1000)
		w.at += wait
	}
	if w.blind != w.missed[i] {
		w.blind = w.missed[i]
		w.printf("capture %s", onOff(!w.blind))
	}
	switch event.Kind {
	case world.Open:
		w.printf("# connection %d opens, on node %d", event.Conn+1, w.Conns[event.Conn].Node)
	case world.Crash:
		w.printf("# node %d crashes", event.Conn)
	case world.Restart:
		w.printf("# node %d restarts", event.Conn)
	case world.End:
		w.printf("# the %s ends connection %d", [...]string{"client", "broker"}[event.From], event.Conn+1)
		w.ended[event.Conn] = true
	case world.Close:
		w.switchTo(event.Conn)
		w.printf("%s", map[bool]string{true: "close", false: "abandon"}[w.ended[event.Conn]])
		w.conn = -1
	case world.Pass:
		w.switchTo(event.Conn)
		w.packet(event)
	}
}

func (w *writer) switchTo(conn int) {
	if conn != w.conn {
		w.conn = conn
		w.printf("conn %d", conn+1)
	}
}

func (w *writer) packet(event world.Event) {
	p, deafUntil := event.Packet, &w.deafUntil[event.Conn]
	if *deafUntil != 0 && *deafUntil <= event.At {
		*deafUntil = 0
		w.printf("downlink on")
	}
	if event.From == world.Broker && *deafUntil == 0 && p.Acked-event.At > slowAck && !w.View.Balancer {
		*deafUntil = p.Acked
		w.printf("downlink off")
	}
	if p.Faulty {
		w.printf("# FAULT")
	}
	if p.Replayed {
		w.printf("# replayed from a discarded session")
	}
	if p.Type == world.Publish && p.Copy > 0 {
		w.printf("# copy %d of message %d", p.Copy+1, p.Message)
	}
	w.printf("%c %s", "><"[event.From], scriptLine(p, w.Version))
}

func onOff(on bool) string {
	if on {
		return "on"
	}
	return "off"
}
