package checks

import (
	"unicode/utf8"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

var (
	citePayloadText = catalog.Clause{V5: "3.3.2.3.2"}
	citeWillText    = catalog.Clause{V5: "3.1.3.2.3"}
)

var payloadFormatRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "payload-format", Severity: catalog.Low,
		Summary:    "A payload is marked as UTF-8 text and is not.",
		Why:        "A receiver may check the claim and refuse the message or close the connection.",
		Cause:      "The Payload Format Indicator is set for every message, or text was cut in the middle of a character.",
		Fix:        "Set the indicator to 1 only for valid UTF-8, and leave it out for binary data.",
		Cites:      []catalog.Clause{citePayloadText, citeWillText},
		ReasonCode: packet.ReasonBadPayload,
	},
	checks: []check{
		{on: on(decode.Publish), when: withProperties, run: func(x *Inspection) {
			if !x.BadText {
				return
			}
			// A broker need not check, and must forward the indicator as it came.
			if x.From == packet.Client {
				x.certain(citePayloadText, "the payload is marked as text and is not valid UTF-8")
			} else {
				x.suspect(citePayloadText, "the payload is marked as text and is not valid UTF-8; its publisher may be at fault")
			}
		}},
		{on: on(decode.Connect), when: withProperties, run: func(x *Inspection) {
			f := &x.Decoded.Connect
			if f.WillProperties.MarksText() && !utf8.Valid(f.WillPayload) {
				x.certain(citeWillText, "the Will's payload is marked as text and is not valid UTF-8")
			}
		}},
	},
}
