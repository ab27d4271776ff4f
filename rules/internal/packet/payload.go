package packet

import (
	"sync"
	"unicode/utf8"

	"github.com/zeebo/xxh3"

	"github.com/mqttwarden/mqttwarden/decode"
)

// Payload hashes and validates a payload that comes in pieces.
type Payload struct {
	hasher xxh3.Hasher
	text   textScanner
	hasGap bool
}

var payloads = sync.Pool{New: func() any { return new(Payload) }}

// NewPayload returns one from a pool. Release gives it back.
func NewPayload(seed uint64) *Payload {
	p, _ := payloads.Get().(*Payload)
	p.hasher.ResetSeed(seed)
	p.text, p.hasGap = textScanner{}, false
	return p
}

// Release ends the use of p.
func (p *Payload) Release() { payloads.Put(p) }

// Add takes the piece that a PUBLISH holds.
func (p *Payload) Add(d *decode.Packet) {
	if d.Flags.QoS() > 0 {
		_, _ = p.hasher.Write(d.Payload) // it never fails
	}
	if d.Properties.MarksText() {
		p.text.scan(d.Payload)
	}
}

// Skip notes that a piece is missing.
func (p *Payload) Skip() { p.hasGap = true }

// Sum returns the hash, whether it covers every piece, and whether a claim to be text has proved wrong.
func (p *Payload) Sum() (sum xxh3.Uint128, whole, badText bool) {
	return p.hasher.Sum128(), !p.hasGap, !p.hasGap && !p.text.valid()
}

// textScanner validates UTF-8 that comes in pieces.
type textScanner struct {
	// carry holds the start of a character that the last piece cut.
	carry [utf8.UTFMax]byte
	held  int
	bad   bool
}

func (t *textScanner) scan(piece []byte) {
	for t.held > 0 && len(piece) > 0 {
		t.carry[t.held], piece = piece[0], piece[1:]
		if t.held++; utf8.FullRune(t.carry[:t.held]) {
			t.bad, t.held = t.bad || !utf8.Valid(t.carry[:t.held]), 0
		}
	}
	for i := len(piece) - 1; i >= max(0, len(piece)-utf8.UTFMax+1); i-- {
		if utf8.RuneStart(piece[i]) {
			if !utf8.FullRune(piece[i:]) {
				t.held, piece = copy(t.carry[:], piece[i:]), piece[:i]
			}
			break
		}
	}
	t.bad = t.bad || !utf8.Valid(piece)
}

func (t *textScanner) valid() bool { return !t.bad && t.held == 0 }
