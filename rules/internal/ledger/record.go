package ledger

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/zeebo/xxh3"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// A session record is a recordHeader and then, for the client and the broker in turn, a logHeader
// followed by its messages in flight and its settled ones, oldest first. All is little-endian. It
// holds identifiers and keyed hashes, and no name, topic, payload or password.
const recordVersion = 1

// Header is what a record holds of its session beside the messages.
type Header struct {
	User   uint64
	Left   int64
	Expiry uint32
}

type recordHeader struct {
	Version uint8
	// SeedCheck tells whether the hashes are comparable with ours.
	SeedCheck uint64
	Header
	HasLedger bool
}

type logHeader struct {
	Serial, InFlight, Settled uint32
	ResentOutOfOrder, Cut     bool
}

// recordMessageBytes is the size of a message: content, serial, identifier, flags, and the packet it awaits.
const recordMessageBytes = 16 + 4 + 2 + 2 + 1

// Record is a parsed session record.
type Record struct {
	recordHeader
	logs     [2]logHeader
	messages [2][]byte
	// Rest is what follows the session record.
	Rest []byte
}

func seedCheck(seed uint64) uint64 { return xxh3.HashStringSeed("mqttwarden session record", seed) }

// Export returns the record of a session whose contents are hashed under seed. g may be nil.
func (g *Ledger) Export(header Header, seed uint64) []byte {
	// Appending a struct of fixed size cannot fail.
	data, _ := binary.Append(nil, binary.LittleEndian, recordHeader{recordVersion, seedCheck(seed), header, g != nil})
	for from := packet.Client; from <= packet.Broker; from++ {
		l := g.Find(from)
		if l == nil {
			l = new(SenderLog)
		}
		h := &l.History
		var inFlight []byte
		for _, m := range l.InFlight.All() {
			if m.Kind == decode.Publish {
				inFlight = appendMessage(inFlight, &m.Entry, m.Awaits)
			}
		}
		data, _ = binary.Append(data, binary.LittleEndian, logHeader{
			Serial: l.serial, InFlight: uint32(len(inFlight) / recordMessageBytes), Settled: uint32(h.count),
			ResentOutOfOrder: l.ResentOutOfOrder, Cut: h.cut,
		})
		data = append(data, inFlight...)
		for place := h.Oldest(); place < h.total; place++ {
			data = appendMessage(data, &h.At(place).Entry, decode.Reserved)
		}
	}
	return data
}

func appendMessage(data []byte, e *Entry, awaits decode.Type) []byte {
	le := binary.LittleEndian
	data = le.AppendUint64(le.AppendUint64(data, e.Content.Lo), e.Content.Hi)
	data = le.AppendUint16(le.AppendUint16(le.AppendUint32(data, e.Serial), e.ID), uint16(e.flags))
	return append(data, byte(awaits))
}

func readMessage(data []byte) (e Entry, awaits decode.Type) {
	le := binary.LittleEndian
	return Entry{
		Content: packet.Digest{Lo: le.Uint64(data), Hi: le.Uint64(data[8:])},
		Serial:  le.Uint32(data[16:]), ID: le.Uint16(data[20:]), flags: Flags(le.Uint16(data[22:])),
	}, decode.Type(data[24])
}

// ParseRecord fails for a record that is damaged, of another version, or hashed under another seed.
func ParseRecord(data []byte, seed uint64) (*Record, error) {
	r, in := new(Record), bytes.NewBuffer(data)
	if err := binary.Read(in, binary.LittleEndian, &r.recordHeader); err != nil {
		return nil, err
	}
	if r.Version != recordVersion {
		return nil, fmt.Errorf("session record of version %d", r.Version)
	}
	if r.SeedCheck != seedCheck(seed) {
		return nil, errors.New("session record under another seed")
	}
	for from := range r.logs {
		l := &r.logs[from]
		if err := binary.Read(in, binary.LittleEndian, l); err != nil {
			return nil, err
		}
		size := (uint64(l.InFlight) + uint64(l.Settled)) * recordMessageBytes
		if size > uint64(in.Len()) {
			return nil, errors.New("session record cut short")
		}
		r.messages[from] = in.Next(int(size))
	}
	r.Rest = in.Bytes()
	return r, nil
}

// Restore returns the record's ledger, or nil if its session had none.
func (r *Record) Restore(b *budget.Budget) *Ledger {
	if !r.HasLedger {
		return nil
	}
	g := new(Ledger)
	for from, header := range r.logs {
		if len(r.messages[from]) > 0 {
			g.Log(packet.Side(from)).restore(b, header, r.messages[from])
		}
	}
	return g
}

func (l *SenderLog) restore(b *budget.Budget, header logHeader, data []byte) {
	l.serial, l.History.cut = header.Serial, header.Cut
	if header.ResentOutOfOrder {
		l.NoteResentOutOfOrder()
	}
	for i := uint32(0); len(data) > 0; i, data = i+1, data[recordMessageBytes:] {
		e, awaits := readMessage(data)
		if i < header.InFlight {
			l.restoreInFlight(b, e, awaits)
		} else {
			l.restoreSettled(b, e)
		}
	}
}

func (l *SenderLog) restoreSettled(b *budget.Budget, e Entry) {
	if slot := l.History.push(b); slot != nil {
		if *slot = (Settled{Entry: e}); e.Has(AckLost) {
			l.setLost(append(l.Lost(), l.History.total-1))
		}
	}
}

func (l *SenderLog) restoreInFlight(b *budget.Budget, e Entry, awaits decode.Type) {
	var m *Message
	if awaits >= decode.Puback && awaits <= decode.Pubcomp && (e.Has(IDTaken) || l.InFlight.ByID(e.ID) == nil) {
		m = l.InFlight.take(b)
	}
	if m == nil {
		l.History.cut = true
		return
	}
	*m = Message{Entry: e, Kind: decode.Publish, Awaits: awaits}
	l.InFlight.add(m)
}
