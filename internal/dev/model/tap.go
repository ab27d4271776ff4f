package model

import (
	"net/netip"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/model/world"
	"github.com/mqttwarden/mqttwarden/rules"
)

// firstPort is the client's port on connection 0.
const firstPort = 40001

// tap feeds one connection to an engine, and is its rules.Link.
type tap struct {
	trial *Trial
	// conn is nil once it has closed.
	conn      *rules.Conn
	midStream bool
	frame     uint64
	streams   [2]stream
	// alarm is the time of the next planned Tick.
	alarm time.Duration
}

type stream struct {
	segments []segment
	size     uint64
	// unreported counts the dropped bytes that no Gap has told of, and hiddenUntil is when one must.
	unreported  uint64
	hiddenUntil time.Duration
}

type segment struct {
	start uint64
	acked time.Duration
}

func (t *Trial) newTap(number int, midStream bool) *tap {
	p := &tap{trial: t, midStream: midStream, alarm: world.Never}
	p.conn = t.nodes[t.Conns[number].Node].engine.Open(p.moment(), rules.ConnInfo{
		ClientAddr: netip.AddrPortFrom(clientAddr, uint16(firstPort+number)), BrokerAddr: brokerAddr,
		MidStream: midStream, Link: p,
	})
	if midStream {
		p.conn.AssumeVersion(decode.Version(t.Version))
	}
	return p
}

func (p *tap) moment() rules.Moment { return rules.Moment{Time: p.trial.agenda.Time(), Frame: p.frame} }

// Delivered implements rules.Link.
func (p *tap) Delivered(to rules.Side) (uint64, bool) {
	s := &p.streams[to.Peer()]
	for _, segment := range s.segments {
		if segment.acked > p.trial.agenda.Now && !p.trial.View.Balancer {
			return segment.start, true
		}
	}
	return s.size, true
}

// Wake implements rules.Link.
func (p *tap) Wake() { p.trial.agenda.After(0, p.tick) }

func (p *tap) play(i int, event world.Event) {
	from := rules.Side(event.From)
	p.frame = uint64(i + 1)
	switch event.Kind {
	case world.Pass:
		p.trial.missed[i] = !p.pass(from, event.Packet)
	case world.End:
		p.reveal(rules.Client)
		p.reveal(rules.Broker)
		p.conn.End(from, p.moment())
	default:
		p.close()
	}
	p.setAlarm()
}

func (p *tap) pass(from rules.Side, packet *world.Packet) (seen bool) {
	t, s := p.trial, &p.streams[from]
	data := wireBytes(packet, t.Version)
	s.segments = append(s.segments, segment{s.size, packet.Acked})
	s.size += uint64(len(data))
	// A connection whose CONNECT is dropped is one that the inspector does not see.
	if opening := packet.Type == world.Connect && !packet.Faulty; !opening && t.dice.Chance(t.View.Gaps) {
		if s.unreported == 0 {
			s.hiddenUntil = packet.Acked
		}
		s.unreported += uint64(len(data))
		return false
	}
	p.reveal(from)
	if p.streams[from.Peer()].hiddenUntil <= t.agenda.Now {
		p.reveal(from.Peer())
	}
	p.conn.Inspect(from, p.moment(), data)
	return true
}

func (p *tap) reveal(from rules.Side) {
	if s := &p.streams[from]; s.unreported > 0 && p.conn != nil {
		p.conn.Gap(from, p.moment(), s.unreported)
		s.unreported = 0
	}
}

func (p *tap) setAlarm() {
	if p.conn == nil {
		return
	}
	deadline := p.conn.Deadline()
	if due := deadline.Sub(world.Epoch); !deadline.IsZero() && due < min(p.alarm, world.Length) {
		p.alarm = due
		p.trial.agenda.At(due, func() {
			if p.alarm == due {
				p.alarm = world.Never
				p.tick()
			}
		})
	}
}

func (p *tap) tick() {
	if p.conn == nil {
		return
	}
	p.conn.Tick(p.moment())
	if deadline := p.conn.Deadline(); !deadline.IsZero() && !deadline.After(p.trial.agenda.Time()) {
		panic("the connection is still due after its Tick:\n" + p.trial.Transcript())
	}
	p.setAlarm()
}

func (p *tap) close() {
	if p.conn != nil {
		p.reveal(rules.Client)
		p.reveal(rules.Broker)
		p.conn.Close(p.moment())
		p.conn = nil
	}
}
