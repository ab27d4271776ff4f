package rules

import (
	"unsafe"

	"github.com/mqttwarden/mqttwarden/decode"
)

// This file measures what a connection and a book hold, and frees it part by part. Whatever is
// forgotten counts as not seen, so it lowers the confidence and accuses nobody.

// What an entry takes, with the slack of its map or slice.
const (
	messageBytes   = int(unsafe.Sizeof(message{}))
	settledBytes   = int(unsafe.Sizeof(settled{}))
	mapEntryBytes  = 48
	suspicionBytes = 512 + MaxText
	countBytes     = 4 << 10
	ledgerBytes    = int(unsafe.Sizeof(ledger{})) + 64
)

func (h *history) memory() int {
	size := cap(h.first) * settledBytes
	if h.pages != nil {
		size += len(*h.pages) * (pageSize*settledBytes + 16)
	}
	if h.index != nil {
		size += 4 * len(h.index.slots)
	}
	return size
}

// exchangeMemory is all of a ledger but its history.
func (l *ledger) exchangeMemory() int {
	t, v := &l.flights, &l.visit
	return ledgerBytes + int(t.room)*messageBytes + len(t.buckets)*int(unsafe.Sizeof(bucket{})) + 8*(cap(t.displaced)+cap(l.lost)) +
		(len(v.spares)+len(v.explained)+len(v.reported))*mapEntryBytes
}

// usage is memory by the part that can be given up.
type usage [parts]int

type part uint8

const (
	historyPart part = iota
	exchangesPart
	subscriptionsPart
	aliasesPart
	packetPart
	heldPart
	countsPart
	namesPart
	parts
)

func (u *usage) total() (sum int) {
	for _, bytes := range u {
		sum += bytes
	}
	return sum
}

func (u *usage) largest() (largest part) {
	for p, bytes := range u {
		if bytes > u[largest] {
			largest = part(p)
		}
	}
	return largest
}

func (u *usage) addBook(b *book) {
	if b == nil {
		return
	}
	u[subscriptionsPart] += b.subscriptions.memory()
	for _, l := range b.ledgers {
		if l != nil {
			u[historyPart] += l.history.memory()
			u[exchangesPart] += l.exchangeMemory()
		}
	}
}

func (c *Conn) measure(u *usage) {
	u.addBook(c.book)
	u[subscriptionsPart] += c.terms.memory()
	u[namesPart] = c.hello.memory()
	for i := range c.streams {
		s := &c.streams[i]
		u[packetPart] += s.decoder.Memory()
		u[aliasesPart] += s.aliases.memory()
	}
	if c.claim != nil {
		u[exchangesPart] += int(c.claim.size.Load())
	}
	p := c.extra
	if p == nil {
		return
	}
	waiting := len(p.suspicions) + len(p.twins[Client].list) + len(p.twins[Broker].list)
	u[exchangesPart] += cap(p.early)*int(unsafe.Sizeof(event{})) + p.earlyTopicBytes + waiting*suspicionBytes
	u[countsPart] = p.counts * countBytes
	if c.is(holding) && !c.stopped() {
		u[heldPart] = 2 * int(c.held()) // as the caller's buffer may be
	}
	for _, h := range p.later {
		if h != nil {
			u[namesPart] += h.memory()
		}
	}
}

// memory counts only long names, since nothing frees the others.
func (h *hello) memory() int { return max(0, len(h.clientID)+len(h.username)-2*(MaxText+len(cutMark))) }

// updateAccount charges the connection for what it holds now.
func (c *Conn) updateAccount() {
	var u usage
	c.measure(&u)
	bytes, p := u.total(), &c.engine.budget.accepted
	if bytes <= ownMemory && (c.extra == nil || c.extra.account == nil) {
		return
	}
	if c.phase != accepted && c.phase != unseen {
		p = &c.engine.budget.unaccepted
		bytes = c.keepToShare(&u)
	}
	if c.pending().account == nil {
		c.extra.account = &account{user: c}
	}
	c.extra.account.set(p, max(0, bytes-ownMemory))
}

// keepToShare cuts down a connection that is not accepted, and returns what it then holds.
func (c *Conn) keepToShare(u *usage) int {
	for range parts {
		rest := *u
		rest[packetPart], rest[namesPart] = 0, 0
		if rest.total() <= unacceptedShare {
			break
		}
		c.engine.reached(limitMemory)
		c.free(rest.largest())
		*u = usage{}
		c.measure(u)
	}
	return u.total()
}

func (c *Conn) giveWay(*Engine) {
	c.lock()
	defer c.unlock()
	if c.extra == nil || c.extra.account == nil {
		return
	}
	wasHolding := c.is(holding)
	var u usage
	if c.measure(&u); u.total() > ownMemory {
		c.free(u.largest())
	}
	c.updateHold()
	c.updateAccount()
	if (wasHolding || c.stopped()) && c.info.Link != nil && !c.is(closed) {
		c.info.Link.Wake()
	}
}

func (c *Conn) free(p part) {
	switch p {
	case historyPart:
		c.book.halveHistory(c.engine)
	case exchangesPart:
		c.forgetExchanges()
	case subscriptionsPart:
		c.forgetSubscriptions()
	case aliasesPart:
		c.streams[Client].forgetAliases()
		c.streams[Broker].forgetAliases()
	case packetPart:
		c.skipPacket(Client)
		c.skipPacket(Broker)
	case heldPart:
		c.facts &^= holding
	case countsPart:
		c.reportCounts(true)
	default:
		c.cutNames()
	}
}

// forgetExchanges frees the messages in flight, and all that waits to be judged against them.
func (c *Conn) forgetExchanges() {
	if c.book != nil && c.book.shrinkFlights(c.engine) {
		return
	}
	if c.claim != nil && c.claim.size.Load() > 0 {
		c.claim.take()
		return
	}
	c.dropSuspicions()
	c.noteUnread(blurred)
	c.dropEarly()
	if c.book != nil {
		c.book.release(c.engine)
	}
}

// shrinkFlights frees the room that a burst has left, if that is most of it. It reports whether it was.
func (b *book) shrinkFlights(e *Engine) (shrunk bool) {
	b.each(func(_ Side, l *ledger) {
		if t := &l.flights; t.room > 2*t.count+assuredRoom {
			e.sessions.refund(t.shrink())
			shrunk = true
		}
	})
	return shrunk
}

// halveHistory frees half of the longer history.
func (b *book) halveHistory(e *Engine) {
	var longer *ledger
	b.each(func(_ Side, l *ledger) {
		if longer == nil || l.history.memory() > longer.history.memory() {
			longer = l
		}
	})
	longer.history.keepNewest(e, longer.history.count/2)
}

// skipPacket lets the packet that a side is sending pass unread, as one over Limits.HeaderBytes does.
func (c *Conn) skipPacket(from Side) {
	x := &inspection{conn: c}
	if s := &c.streams[from]; s.decoder.Shrink(&x.packet) {
		if s.dropPayload(); from == Client && x.packet.Type == decode.Connect {
			c.facts |= nameLost
		}
		if x.packetStart = s.offset; !c.stopped() && !c.is(closed) {
			x.judge(from, false)
			x.flushCounts(from)
		}
	}
}

// cutNames is the last resort against very long names. A second CONNECT is then compared with a part
// of them, so nothing on the connection is certain any more.
func (c *Conn) cutNames() {
	c.facts |= guessedBytes | nameLost
	for _, h := range append([]*hello{&c.hello}, c.pending().later...) {
		if h != nil {
			h.clientID, h.username = CutText(h.clientID), CutText(h.username)
		}
	}
}
