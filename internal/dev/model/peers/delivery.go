package peers

import (
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/model/world"
)

// This file takes a device's messages through the Broker to its subscriber.

// held is an identifier that awaits its PUBREL.
type held struct {
	id uint16
	// kept is the message that the broker has under it. all adds those that it has discarded, which the PUBCOMP seems to complete too.
	kept *Receipt
	all  []*Receipt
}

func (b *Broker) publish(p *Packet) {
	c := b.client
	if breach := b.breach(p); breach != "" {
		b.drop(breach)
		return
	}
	p.Reused = p.Reused || p.Conn < b.newest
	i := slices.IndexFunc(b.session.held, func(h *held) bool { return h.id == p.ID })
	switch isHeld := p.QoS == 2 && i >= 0; {
	case p.QoS > 0 && !isHeld && b.Now < b.Calm && b.dice.Chance(b.Refuses):
		b.refuse(p)
	case p.QoS == 2:
		if !slices.Contains(c.inFlight, p.ID) {
			c.inFlight = append(c.inFlight, p.ID)
		}
		if isHeld {
			b.takeAgain(b.session.held[i], p)
		} else {
			delete(b.lost, p.ID)
			h := &held{id: p.ID}
			b.keep(h, p)
			b.session.held = append(b.session.held, h)
		}
		b.answer(p, 0)
	default:
		r := b.receipt(p)
		if b.deliver(r); p.QoS == 1 {
			r.Final = b.answer(p, 0)
		}
	}
}

func (b *Broker) breach(p *Packet) Breach {
	c := b.client
	if p.Alias != 0 && !p.OmitTopic {
		if c.aliases == nil {
			c.aliases = map[int]string{}
		}
		c.aliases[p.Alias] = p.Topic
	}
	switch {
	case b.PacketSize > 0 && len(p.Raw) > b.PacketSize:
		return TooLarge
	case p.Alias > b.AliasMax, p.OmitTopic && c.aliases[p.Alias] != p.Topic:
		return WrongAlias
	case b.ReceiveMax > 0 && p.QoS > 0 && len(c.inFlight) >= b.ReceiveMax && !slices.Contains(c.inFlight, p.ID):
		return TooManyAtOnce
	default:
		return ""
	}
}

func (b *Broker) refuse(p *Packet) {
	switch {
	case b.Version < 5:
		b.Note("the broker refuses a message by closing")
		b.close(false)
	case p.QoS == 1:
		b.answer(p, world.Pick[uint8](b.dice, quotaExceeded, noSubscriber))
	default:
		b.answer(p, quotaExceeded)
	}
}

func (b *Broker) receipt(p *Packet) *Receipt {
	r := &Receipt{Publish: p, First: b.Now, Last: b.Now, latest: p}
	b.Receipts, p.Message.Receipts = append(b.Receipts, r), append(p.Message.Receipts, r)
	return r
}

func (b *Broker) keep(h *held, p *Packet) {
	h.kept = b.receipt(p)
	if h.all = append(h.all, h.kept); b.AtPublish {
		b.deliver(h.kept)
	}
}

// takeAgain handles a PUBLISH under an identifier that is held.
func (b *Broker) takeAgain(h *held, p *Packet) {
	switch first := h.kept; {
	case first.Publish.Message == p.Message:
		first.Last, first.latest = b.Now, p
	case b.Replaces && first.Publish.Content != p.Content:
		if first.Fate == Pending {
			first.Fate, first.Clash = Discarded, p
		}
		b.keep(h, p)
	default:
		r := b.receipt(p)
		r.Fate, r.Clash, h.all = Discarded, first.Publish, append(h.all, r)
		if first.latest.Conn == p.Conn {
			r.Clash = first.latest
		}
	}
}

func (b *Broker) release(p *Packet) {
	c, s := b.client, b.session
	c.inFlight = slices.DeleteFunc(c.inFlight, func(id uint16) bool { return id == p.ID })
	var completed []*Receipt
	var code uint8
	if i := slices.IndexFunc(s.held, func(h *held) bool { return h.id == p.ID }); i >= 0 {
		h := s.held[i]
		if s.held, completed = slices.Delete(s.held, i, i+1), h.all; h.kept.Fate == Pending {
			b.deliver(h.kept)
		}
	} else {
		// A proxy that releases what the broker has lost completes nothing: it had the copy to send.
		if !p.Made {
			completed = b.lost[p.ID]
			delete(b.lost, p.ID)
		}
		if b.Version == 5 {
			code = identifierGone
		}
	}
	final := b.answer(p, code)
	for _, r := range completed {
		r.Final = final
	}
}

func (b *Broker) deliver(r *Receipt) {
	r.Fate, r.Due = Delivered, b.Now+b.Lag
	if expiry := r.Publish.Expiry; expiry > 0 && b.Lag > time.Duration(expiry)*time.Second {
		r.Fate = Forgotten
	}
}

func (b *Broker) loseHeld() {
	if b.session == nil {
		return
	}
	for _, h := range b.session.held {
		if h.kept.Fate == Pending {
			h.kept.Fate = Forgotten
		}
		if b.lost == nil {
			b.lost = map[uint16][]*Receipt{}
		}
		b.lost[h.id] = h.all
	}
	b.session.held = nil
}

func (b *Broker) loseQueued() {
	for _, r := range b.Receipts {
		if r.Fate == Delivered && r.Due > b.Now {
			r.Fate = Forgotten
		}
	}
}
