package rules

import (
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
)

// book holds the messages of a session, or of a connection that has none.
type book struct {
	// ledgers is indexed by the sending Side. Each is made on first use.
	ledgers       [2]*ledger
	subscriptions *subscriptionTable
}

// ledger holds what one side has sent under Packet Identifiers.
type ledger struct {
	flights flightTable
	history history
	// lost lists the places in history whose last ack never arrived on an earlier connection.
	lost []uint64
	// suspicions are those not yet ripe, by the serial of their original.
	suspicions map[uint32]*suspicion
	// markedBeforeGap is the first place in history that no gap has marked.
	markedBeforeGap uint64
	serial          uint32
	// disordered says that the sender has been seen to re-send out of order.
	disordered bool
	visit      visit
}

// visit is the part of a ledger that lasts for one connection.
type visit struct {
	// start is the first place in history that this connection filled.
	start uint64
	acks  ackWatch
	// counter follows the identifiers of a sender whose session does not.
	counter idCounter
	spares  map[uint16]spare
	// explained holds the contents that were sent with DUP=1 and were no twin.
	explained map[digest]struct{}
	// reported holds the originals that have had their finding, by serial.
	reported map[uint32]Confidence
	// nextScan is the earliest time to search for overdue answers again.
	nextScan time.Duration
	// resendsDue is set while Receive Maximum may hold re-sends back.
	resendsDue time.Duration
	// unfinished counts the publishes that use up the peer's Receive Maximum.
	unfinished int32
	// opening counts the packets that may be re-sends, and the new messages ahead of a waiting twin.
	opening    int32
	order      [decode.Pubrel - decode.Puback + 1]ackOrder
	lastResent uint32
	// hadStrayDup says that the sender has had a dup-without-original.
	hadStrayDup                            bool
	resendsJudged                          bool
	toldAckOrder, toldDisorder, toldExcess bool
}

func (b *book) ledger(from Side) *ledger {
	if b.ledgers[from] == nil {
		b.ledgers[from] = new(ledger)
	}
	return b.ledgers[from]
}

func (b *book) each(visit func(Side, *ledger)) {
	for from, l := range b.ledgers {
		if l != nil {
			visit(Side(from), l)
		}
	}
}

func (b *book) inFlight() (count int) {
	b.each(func(_ Side, l *ledger) { count += int(l.flights.count) })
	return count
}

// unfinished reports whether a re-send is due.
func (b *book) unfinished() (due bool) {
	b.each(func(_ Side, l *ledger) { due = due || l.flights.count > 0 || len(l.lost) > 0 })
	return due
}

// room is how much of the budget the book holds.
func (b *book) room() (room int) {
	b.each(func(_ Side, l *ledger) { room += l.room() })
	return room
}

func (l *ledger) room() int { return int(l.flights.room) + int(l.history.size) }

// resume readies the book for a new owner.
func (b *book) resume(c *Conn) {
	b.each(func(from Side, l *ledger) {
		// Without Session Present, nothing says that the broker still has its messages.
		doubted := l.history.cut || from == Broker && !c.is(resumed)
		// A QoS 1 message of a shared subscription may go to another member.
		reassigned := from == Broker && b.subscriptions.shares()
		for _, m := range l.flights.unordered() {
			if !m.has(carried) {
				m.marks &^= overdue // that was its answer, and now its re-send is due
			}
			if m.marks |= carried; doubted || reassigned && !m.has(exactlyOnce) {
				m.marks |= inDoubt
			}
			if m.kind != decode.Publish {
				l.flights.remove(m)
			}
		}
		l.visit = visit{start: l.history.total, acks: ackWatch{confirmed: l.history.total}}
		l.history.cut = false
		if l.flights.count > 0 {
			c.arm(c.answered + c.wait(resendMissing))
		}
	})
	if c.is(blurred) {
		c.bridgeResumed()
	}
}

func (b *book) doubt() {
	b.each(func(_ Side, l *ledger) {
		// Any stranger's CONNECT can cause this, so a large table is doubted as a whole.
		if len(l.flights.buckets) > widestBridged {
			l.history.cut = true
			return
		}
		for m := range l.flights.holders {
			m.marks |= inDoubt
		}
	})
}

// keepOldest bounds the messages in flight that outlast a connection, and so the work of each reconnect.
func (b *book) keepOldest(e *Engine) {
	b.each(func(_ Side, l *ledger) {
		if l.flights.count <= assumedHistory {
			return
		}
		for _, m := range l.flights.all()[assumedHistory:] {
			l.flights.remove(m)
		}
		e.sessions.refund(l.flights.shrink())
		e.reached(limitHistory)
		l.history.cut = true
	})
}

// shrink frees what only a connection needs.
func (b *book) shrink(e *Engine) {
	b.each(func(_ Side, l *ledger) {
		l.visit = visit{}
		e.sessions.refund(l.flights.shrink())
	})
}

// trim gives the settled history back to the budget.
func (b *book) trim(e *Engine) {
	b.each(func(_ Side, l *ledger) {
		l.history.keepNewest(e, 0)
		l.lost = nil
	})
}

func (b *book) release(e *Engine) {
	if b != nil {
		e.sessions.refund(b.room())
		*b = book{}
	}
}

func (l *ledger) release(e *Engine) {
	if l != nil {
		e.sessions.refund(l.room())
	}
}
