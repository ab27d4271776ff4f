package ledger

import (
	"slices"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/work"
)

// This file keeps the list of settled messages whose last ack never arrived on an earlier connection.

// Lost returns their places, the oldest first. Some may have left the history, or have come back since.
func (l *SenderLog) Lost() []uint64 { return l.doubts.get().lost }

func (l *SenderLog) setLost(places []uint64) {
	if places != nil || l.Lost() != nil {
		l.doubts.need().lost = places
	}
}

func (l *SenderLog) stillLost(place uint64) bool {
	return place >= l.History.Oldest() && l.History.At(place).Has(AckLost)
}

// PruneLost drops the places that no longer matter.
func (l *SenderLog) PruneLost() {
	l.setLost(slices.DeleteFunc(l.Lost(), func(place uint64) bool { return !l.stillLost(place) }))
}

// AddLost notes that the connection has ended with the last ack at a place not delivered.
func (l *SenderLog) AddLost(place uint64) {
	s := l.History.At(place)
	s.Entry = s.WithoutAck()
	s.ackNeverArrived()
	l.setLost(append(l.Lost(), place))
}

// MayHaveLost reports whether a message with this content may lack its ack: one on the list, or one
// from the place unconfirmed on. It spares the history a search while there are few of those.
func (l *SenderLog) MayHaveLost(content packet.Digest, unconfirmed uint64) bool {
	h := &l.History
	for len(l.Lost()) > 0 && !l.stillLost(l.Lost()[0]) {
		l.setLost(l.Lost()[1:])
	}
	if uint64(len(l.Lost()))+h.total-unconfirmed > shortScan {
		return true
	}
	work.Count(len(l.Lost()) + int(h.total-unconfirmed))
	for _, s := range h.Latest(int(h.total - unconfirmed)) {
		if s.Content == content {
			return true
		}
	}
	return slices.ContainsFunc(l.Lost(), func(place uint64) bool { return place >= h.Oldest() && h.At(place).Content == content })
}

// MaxUnfinished bounds what Unfinished returns.
const MaxUnfinished = 32

// Unfinished returns the messages whose sender has had no last ack, once its connection's lost acks are
// on the list. Settled ones whose content repeats are left out, since that will come again anyway.
func (l *SenderLog) Unfinished() (left []Entry) {
	for _, place := range l.Lost()[:min(len(l.Lost()), MaxUnfinished)] {
		if h := &l.History; l.stillLost(place) && !h.ContentRepeats(&h.At(place).Entry) {
			left = append(left, h.At(place).Entry)
		}
	}
	for _, m := range l.InFlight.All() {
		if m.Kind == decode.Publish && len(left) < MaxUnfinished {
			left = append(left, m.Entry)
		}
	}
	return left
}
