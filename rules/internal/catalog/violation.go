package catalog

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// Confidence says whether the wire proves a fault. A higher value is surer. The zero value is not valid,
// so that no violation becomes certain by omission.
type Confidence uint8

// Legal traffic can earn a Suspected violation, and never a Certain one.
const (
	Suspected Confidence = iota + 1
	Certain
)

// CertainIf grades a fault that is proved only under a condition.
func CertainIf(proved bool) Confidence {
	if proved {
		return Certain
	}
	return Suspected
}

// Details is the evidence of a finding. A value is a string, a bool, an int64 or a []string.
type Details = map[string]any

// Violation is a fault that has been detected. The policy decides whether it becomes a finding or a kill.
type Violation struct {
	Rule       *Rule
	Confidence Confidence
	// Severity, if set, replaces the rule's.
	Severity Severity
	Cites    Clause
	Message  string
	// Args, if there are any, make Message a format. A fault that is only counted never pays for it.
	Args    []any
	Details Details
	// Unreadable gives it at least the action of malformed-packet.
	Unreadable bool
	// UnknownLevel says that the packet is a CONNECT of a protocol level that is not known.
	UnknownLevel bool
	// Original, if set, points out the first copy or the first CONNECT in the finding's trail.
	Original PacketRef
	// OriginalFrame, if set, is where a capture holds that packet. It is added to the Details.
	OriginalFrame uint64
}

// PacketRef identifies an earlier packet. The zero value refers to none.
type PacketRef struct {
	// Content is the low half of its digest.
	Content uint64
	ID      uint16
	From    packet.Side
	Kind    decode.Type
	// LostAck is the type of its ack that passed and did not arrive, if one did.
	LostAck decode.Type
}

// Candidate is one of several rules that fit a packet, of which only one is to name it.
type Candidate struct {
	Rule       *Rule
	Confidence Confidence
}
