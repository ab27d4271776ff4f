package state

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// Stream is the state of what one side sends on one connection.
type Stream struct {
	Decoder decode.Decoder
	// Offset counts the bytes so far, and Packets the packets.
	Offset, Packets uint64
	payload         *packet.Payload
	aliases         *aliasTable
	// ReceiveMaximum and AliasMax are what the peer has announced. A ReceiveMaximum of 0 is no limit.
	ReceiveMaximum, AliasMax uint16
	// packetsUntilTrusted counts the good packets still needed before a boundary that was searched for is trusted.
	packetsUntilTrusted uint8
	// faults counts the unreadable packets since the boundaries were last trusted.
	faults uint8
	flags  streamFlags
}

type streamFlags uint8

const (
	misframed streamFlags = 1 << iota
	inGap
	gapSizeUnknown
	framingLost
	aliasesUnknown
	paused
	ended
	disconnected
)

const (
	packetsToTrustBoundary = 2
	// faultsToLoseFraming is how many unreadable packets in a row show that they are no packets at all.
	faultsToLoseFraming = 4
)

// Misframed reports whether a length has been shown wrong, so that every later boundary is a guess.
func (s *Stream) Misframed() bool { return s.flags&misframed != 0 }

// BoundaryGuessed reports whether too few good packets have followed a gap or a wrong length.
func (s *Stream) BoundaryGuessed() bool { return s.packetsUntilTrusted > 0 }

// InFaultyRun reports whether an unreadable packet has come since the boundaries were last trusted.
func (s *Stream) InFaultyRun() bool { return s.faults > 0 }

// InGap reports whether what this side sends now is not seen.
func (s *Stream) InGap() bool { return s.flags&inGap != 0 }

// InEndlessGap is InGap where no further Gap need tell of more missing bytes.
func (s *Stream) InEndlessGap() bool { return s.flags&(inGap|gapSizeUnknown) == inGap|gapSizeUnknown }

// FramingLost reports whether the rest of the direction passes unread.
func (s *Stream) FramingLost() bool { return s.flags&framingLost != 0 }

// AliasesUnknown reports whether a Topic Alias may have been mapped unseen.
func (s *Stream) AliasesUnknown() bool { return s.flags&aliasesUnknown != 0 }

// Ended reports whether this side has closed the connection.
func (s *Stream) Ended() bool { return s.flags&ended != 0 }

// Disconnected reports whether this side has sent DISCONNECT.
func (s *Stream) Disconnected() bool { return s.flags&disconnected != 0 }

// Next decodes no more than the rest of one packet, so that the caller sees every boundary.
func (s *Stream) Next(data []byte, p *decode.Packet) (int, decode.Event) {
	if first := data[0]; isReserved(decode.Type(first>>4), s.Decoder.Version) && s.Decoder.AtBoundary() {
		// No length is defined for it, so this byte is the whole fault, and ends the framing.
		*p = decode.Packet{
			Type: decode.Type(first >> 4), Flags: decode.Flags(first & 0x0f), Version: s.Decoder.Version, Size: 1,
			Fault: decode.Fault{Code: decode.ReservedType, Field: decode.FieldType},
		}
		s.Offset++
		return 1, decode.Lost
	}
	if left := s.Decoder.Left(); left > 0 && left < len(data) {
		data = data[:left]
	}
	n, result := s.Decoder.Next(data, p)
	s.Offset += uint64(n)
	return n, result
}

func isReserved(t decode.Type, version decode.Version) bool {
	return t == decode.Reserved || t == decode.Auth && (version == decode.V31 || version == decode.V311)
}

// AddPayload takes a piece of a PUBLISH that does not fit one read.
func (s *Stream) AddPayload(p *decode.Packet, seed uint64) {
	if p.Flags.QoS() > 0 || p.Properties.MarksText() {
		s.startPayload(seed).Add(p)
	}
}

// SkipPayload notes that a piece is missing.
func (s *Stream) SkipPayload(seed uint64) { s.startPayload(seed).Skip() }

func (s *Stream) startPayload(seed uint64) *packet.Payload {
	if s.payload == nil {
		s.payload = packet.NewPayload(seed)
	}
	return s.payload
}

// DropPayload forgets the pieces so far.
func (s *Stream) DropPayload() {
	if s.payload != nil {
		s.payload.Release()
		s.payload = nil
	}
}

// ExpectVersion sets the layout in which both directions are read.
func (c *Conn) ExpectVersion(version decode.Version) {
	c.Streams[packet.Client].Decoder.Version, c.Streams[packet.Broker].Decoder.Version = version, version
}
