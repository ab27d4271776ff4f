package rules

import (
	"unicode/utf8"

	"github.com/mqttwarden/mqttwarden/decode"
)

var (
	citePayloadText = clause{v5: "3.3.2.3.2"}
	citeWillText    = clause{v5: "3.1.3.2.3"}
)

var _ = register(rule{
	Rule: Rule{
		ID: "payload-format", Severity: Low,
		Summary: "A payload is marked as UTF-8 text and is not.",
		Why:     "A receiver may check the claim and refuse the message or close the connection.",
		Cause:   "The Payload Format Indicator is set for every message, or text was cut in the middle of a character.",
		Fix:     "Set the indicator to 1 only for valid UTF-8, and leave it out for binary data.",
	},
	cites:      []clause{citePayloadText, citeWillText},
	reasonCode: reasonBadPayload,
	checks: []check{
		{on: on(decode.Publish), when: withProperties, run: func(x *inspection) {
			if !x.badText {
				return
			}
			// A broker need not check, and must forward the indicator as it came.
			if x.from == Client {
				x.certain(citePayloadText, "the payload is marked as text and is not valid UTF-8")
			} else {
				x.suspect(citePayloadText, "the payload is marked as text and is not valid UTF-8; its publisher may be at fault")
			}
		}},
		{on: on(decode.Connect), when: withProperties, run: func(x *inspection) {
			f := &x.packet.Connect
			if f.WillProperties.MarksText() && !utf8.Valid(f.WillPayload) {
				x.certain(citeWillText, "the Will's payload is marked as text and is not valid UTF-8")
			}
		}},
	},
})

func claimsText(p *decode.Packet) bool { return p.Properties.MarksText() }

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
