package peers

import (
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/model/world"
)

// exchange is a device's use of one identifier for one message.
type exchange struct {
	message *Message
	// id is 0 until it is sent.
	id            uint16
	dup, released bool
	// kept marks an original that is finished by the book beside its copy.
	kept   bool
	sentOn Socket
	sends  int
}

// flush sends, in order, what this connection has not carried yet and the broker has room for.
func (d *Device) flush() {
	if d.socket == nil || !d.accepted && !d.Eager {
		return
	}
	inFlight := 0
	for _, e := range d.exchanges {
		if e.sentOn == d.socket {
			inFlight++
		}
	}
	for _, e := range d.exchanges {
		if e.sentOn != d.socket && (e.released || d.limits.ReceiveMax == 0 || inFlight < d.limits.ReceiveMax) {
			inFlight++
			d.transmit(e)
		}
	}
}

func (d *Device) transmit(e *exchange) {
	if e.id == 0 {
		e.id = d.freeID()
	}
	e.sentOn = d.socket
	if e.sends++; e.released {
		d.send(&Packet{Type: world.Pubrel, ID: e.id, Message: e.message})
	} else {
		m := e.message
		d.publish(&Packet{Type: world.Publish, ID: e.id, Dup: e.dup, Content: m.Content, Expiry: m.Expiry, Message: m, Reused: d.everLeft[e.id]})
		e.dup = true
	}
	sends := e.sends
	d.afterTimeout(func() {
		if e.sends == sends && e.sentOn == d.socket && slices.Contains(d.exchanges, e) {
			d.timedOut(e)
		}
	})
}

func (d *Device) freeID() uint16 {
	id := d.lastID
	switch d.IDs {
	case lowestFree:
		id = 0
	case random:
		id = uint16(d.dice.IntN(60_000))
	default:
	}
	for id++; d.find(id) != nil; {
		id++
	}
	d.lastID = id
	delete(d.left, id)
	return id
}

func (d *Device) find(id uint16) *exchange {
	for _, e := range d.exchanges {
		if e.id == id {
			return e
		}
	}
	return nil
}

func (d *Device) renumbers(e *exchange) bool {
	return !d.Retry.Legal() && !e.kept && (!e.released || d.StartsOver)
}

func (d *Device) timedOut(e *exchange) {
	switch resending := d.OnTimeout == resends && d.accepted; {
	case resending && d.renumbers(e):
		d.renumber(e)
		d.flush()
	case resending && d.Version < 5:
		d.transmit(e)
	case d.OnTimeout != waits || d.Now >= d.Calm+Patience && d.Misses > 0:
		d.hangUp()
	case d.Misses > 0:
		// Nothing else would end the wait for an ack that it has dropped.
		sends, s := e.sends, d.socket
		d.After(max(d.Calm+Patience-d.Now, time.Second), func() {
			if e.sends == sends && d.socket == s && slices.Contains(d.exchanges, e) {
				d.hangUp()
			}
		})
	}
}

// resume decides what a new connection does with the unfinished exchanges.
func (d *Device) resume() {
	if d.IDs == restarting {
		d.lastID = 0
	}
	for _, e := range slices.Clone(d.exchanges) {
		switch {
		case e.sends == 0:
		case d.renumbers(e):
			d.renumber(e)
		case d.Clean:
			d.drop(e)
		}
	}
}

// renumber puts a copy in the place of an exchange.
func (d *Device) renumber(e *exchange) {
	d.Renumbered = true
	if d.mayTry(e.message) {
		next := &exchange{message: e.message, dup: d.Retry == NewIDAndDup, id: d.freeID()}
		d.exchanges = slices.Insert(d.exchanges, slices.Index(d.exchanges, e), next)
	}
	if d.Original == resent && !d.Clean && e.sentOn != d.socket {
		e.kept = true
	} else {
		d.abandon(e)
	}
}

func (d *Device) abandon(e *exchange) {
	d.remove(e)
	if e.sends > 0 {
		d.left[e.id], d.everLeft[e.id] = e, true
	}
}

// drop ends an exchange as the standards say, and leaves the rest to the application.
func (d *Device) drop(e *exchange) {
	d.remove(e)
	d.failed(e.message)
}

func (d *Device) remove(e *exchange) {
	d.exchanges = slices.DeleteFunc(d.exchanges, func(other *exchange) bool { return other == e })
	if len(d.exchanges) == 0 && len(d.backlog) > 0 {
		d.After(0, d.startNext)
	}
}

func (d *Device) acknowledged(p *Packet) {
	e := d.find(p.ID)
	if e == nil && d.Original == finished {
		e = d.left[p.ID]
	}
	if e == nil || e.sends == 0 || (p.Type == world.Puback) != (e.message.QoS == 1) || p.Type == world.Pubcomp && !e.released {
		return
	}
	if p.Request != nil && p.Request.Message != e.message || p.Unasked && p.Message != e.message {
		e.message.Mistaken = true
	}
	if p.Type == world.Pubrec && !p.Refuses() {
		e.released = true
		d.transmit(e)
		return
	}
	delete(d.left, p.ID)
	// A PUBCOMP that does not know the identifier is what follows a lost one.
	if p.Code == 0 || p.Type == world.Pubcomp {
		d.remove(e)
		d.accept(e.message, p)
	} else {
		d.drop(e)
	}
	d.flush()
}
