package rules

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/zeebo/xxh3"

	"github.com/mqttwarden/mqttwarden/decode"
)

// A session record is a recordHeader and then, for the client and the broker in turn, a recordLedger
// followed by its messages in flight and its settled ones, oldest first. All is little-endian. It
// holds identifiers and keyed hashes, and no name, topic, payload or password.
const recordVersion = 1

type recordHeader struct {
	Version uint8
	// SeedCheck tells whether the hashes are comparable with ours.
	SeedCheck, User uint64
	Left            int64
	Expiry          uint32
	HasBook         bool
}

type recordLedger struct {
	Serial, InFlight, Settled uint32
	Disordered, Cut           bool
}

// recordMessageBytes is the size of a message: content, serial, identifier, marks, and the packet it awaits.
const recordMessageBytes = 16 + 4 + 2 + 2 + 1

type record struct {
	recordHeader
	ledgers  [2]recordLedger
	messages [2][]byte
}

func seedCheck(seed uint64) uint64 { return xxh3.HashStringSeed("mqttwarden session record", seed) }

// export returns the record of a session that has no owner.
func (s *session) export(seed uint64) []byte {
	header := recordHeader{Version: recordVersion, SeedCheck: seedCheck(seed), User: s.user, Left: s.left, Expiry: s.expiry}
	var ledgers [2]*ledger
	if header.HasBook = s.book != nil; header.HasBook {
		ledgers = s.book.ledgers
	}
	// Appending a struct of fixed size cannot fail.
	data, _ := binary.Append(nil, binary.LittleEndian, header)
	for _, l := range ledgers {
		if l == nil {
			l = new(ledger)
		}
		h := &l.history
		var inFlight []byte
		for _, m := range l.flights.all() {
			if m.kind == decode.Publish {
				inFlight = appendMessage(inFlight, &m.trace, m.wants)
			}
		}
		data, _ = binary.Append(data, binary.LittleEndian, recordLedger{
			Serial: l.serial, InFlight: uint32(len(inFlight) / recordMessageBytes), Settled: uint32(h.count),
			Disordered: l.disordered, Cut: h.cut,
		})
		data = append(data, inFlight...)
		for place := h.oldest(); place < h.total; place++ {
			data = appendMessage(data, &h.at(place).trace, decode.Reserved)
		}
	}
	return data
}

func appendMessage(data []byte, t *trace, wants decode.Type) []byte {
	le := binary.LittleEndian
	data = le.AppendUint64(le.AppendUint64(data, t.content.lo), t.content.hi)
	data = le.AppendUint16(le.AppendUint16(le.AppendUint32(data, t.serial), t.id), uint16(t.marks))
	return append(data, byte(wants))
}

func readMessage(data []byte) (t trace, wants decode.Type) {
	le := binary.LittleEndian
	return trace{
		content: digest{le.Uint64(data), le.Uint64(data[8:])},
		serial:  le.Uint32(data[16:]), id: le.Uint16(data[20:]), marks: marks(le.Uint16(data[22:])),
	}, decode.Type(data[24])
}

func parseRecord(data []byte) (*record, error) {
	r, in := new(record), bytes.NewBuffer(data)
	if err := binary.Read(in, binary.LittleEndian, &r.recordHeader); err != nil {
		return nil, err
	}
	if r.Version != recordVersion {
		return nil, fmt.Errorf("session record of version %d", r.Version)
	}
	for from := range r.ledgers {
		l := &r.ledgers[from]
		if err := binary.Read(in, binary.LittleEndian, l); err != nil {
			return nil, err
		}
		size := (uint64(l.InFlight) + uint64(l.Settled)) * recordMessageBytes
		if size > uint64(in.Len()) {
			return nil, errors.New("session record cut short")
		}
		r.messages[from] = in.Next(int(size))
	}
	return r, nil
}

// restore replaces a session that has no owner with a record.
func (s *session) restore(e *Engine, r *record) {
	s.book.release(e)
	s.book, s.user, s.left, s.expiry = nil, r.User, r.Left, r.Expiry
	if !r.HasBook {
		return
	}
	s.book = new(book)
	for from, header := range r.ledgers {
		if len(r.messages[from]) > 0 {
			s.book.ledger(Side(from)).restore(e, header, r.messages[from])
		}
	}
}

func (l *ledger) restore(e *Engine, header recordLedger, data []byte) {
	l.serial, l.disordered, l.history.cut = header.Serial, header.Disordered, header.Cut
	for i := uint32(0); len(data) > 0; i, data = i+1, data[recordMessageBytes:] {
		t, wants := readMessage(data)
		if i < header.InFlight {
			l.restoreInFlight(e, t, wants)
		} else {
			l.restoreSettled(e, t)
		}
	}
}

func (l *ledger) restoreSettled(e *Engine, t trace) {
	if slot := l.history.push(e); slot != nil {
		if *slot = (settled{trace: t}); t.has(ackLost) {
			l.lost = append(l.lost, l.history.total-1)
		}
	}
}

func (l *ledger) restoreInFlight(e *Engine, t trace, wants decode.Type) {
	var m *message
	if wants >= decode.Puback && wants <= decode.Pubcomp && (t.has(displaced) || l.flights.holder(t.id) == nil) {
		m = l.flights.take(&e.sessions)
	}
	if m == nil {
		l.history.cut = true
		return
	}
	*m = message{trace: t, kind: decode.Publish, wants: wants}
	l.flights.add(m)
}
