package pcap

import (
	"slices"

	"github.com/mqttwarden/mqttwarden/internal/capture/tlskeys"
)

// earlyData is what a TLS 1.3 client sends behind its ClientHello. A server may reject it, and the
// client then sends it again. So both directions wait in held until the client's next record shows
// which it was.
type earlyData struct {
	// keys holds the candidates, and seq the number of the next record.
	keys []*tlskeys.Keys
	seq  uint64
	held queue
}

type earlyOutcome uint8

const (
	earlyAccepted earlyOutcome = iota
	earlyRejected
	earlyUnknown
)

// readEarly reports whether a client's record was early data, or its end.
func (t *tlsStream) readEarly(e event, record []byte) bool {
	early := t.early
	if early.seq == 0 {
		early.keys = t.env.tls.keys.Early(&t.hello)
	}
	for i, keys := range early.keys {
		kind, plain, ok := keys.Open(t.env.tls.plainBuffer(), early.seq, record)
		if !ok {
			continue
		}
		early.keys, early.seq, t.decrypted = early.keys[i:i+1], early.seq+1, true
		switch {
		case kind == recordData && len(plain) > 0:
			t.emit(e.carrying(plain, false))
		case kind == recordHandshake && len(plain) > 0 && plain[0] == endOfEarlyData:
			t.endEarly(e, earlyAccepted)
		}
		return true
	}
	if early.seq == 0 {
		t.endEarly(e, earlyUnknown)
	} else {
		t.endEarly(e, earlyRejected)
	}
	return false
}

// holdEarly keeps an event of the inner layer until it is known whether the server accepted the early
// data.
func (t *tlsStream) holdEarly(e event) {
	held := &t.early.held
	held.push(t.env.held, e)
	switch held.copyBorrowed(); {
	case e.kind == closeEvent:
		t.endEarly(e, earlyAccepted) // It was sent, and not sent again.
	case held.full(t.env.held):
		t.endEarly(e, earlyUnknown)
	}
}

// endEarly passes on what was held, without the early data unless it was accepted.
func (t *tlsStream) endEarly(e event, result earlyOutcome) {
	held := &t.early.held
	t.early = nil
	if result == earlyUnknown {
		if i := slices.IndexFunc(held.events, func(e event) bool { return e.kind == dataEvent }); i >= 0 {
			e = held.events[i]
		}
		t.emit(event{kind: gapEvent, from: t.client, at: e.at})
	}
	for len(held.events) > 0 {
		if e := held.pop(t.env.held); result == earlyAccepted || e.kind != dataEvent || e.from != t.client {
			t.emit(e)
		}
	}
}
