package pcap

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

const (
	// A chain of this many packets is enough without reaching the end of a segment, if one has a topic or
	// a filter.
	longChain = 4
	// maxNameless bounds a chain of acks and pings. An array of numbers can pass for one.
	maxNameless = 512
)

// evidence is what a chain of packets shows.
type evidence struct {
	packets int
	// named is the weight of the packets that have a topic, a filter or a protocol name in them.
	named int
	// types has a bit for each type.
	types uint16
	// size counts the bytes of the packets, also those of the last that are yet to come.
	size int
}

func (e *evidence) add(p *decode.Packet) {
	e.packets++
	e.size += p.Size
	e.types |= 1 << p.Type
	if w := weight(p); w > 1 {
		e.named += w
	}
}

func (e *evidence) has(kind decode.Type) bool { return e.types&(1<<kind) != 0 }

// boundarySeeker finds a packet boundary in a stream whose framing is unknown. It takes an offset for one if
// a chain of plausible packets leads from there to the end of a segment. Senders mostly start a
// segment with a packet, so any other offset needs a longer chain.
type boundarySeeker struct {
	packetTest
	// allowedFirst holds the types CONNECT and CONNACK if they may come first. After a gap they may not:
	// they would be a fault, and may as well be the end of a payload.
	allowedFirst uint16
	// sender is the side whose bytes these are, if hasSender.
	sender    rules.Side
	hasSender bool
	// startOnly confines the search to the start of the segment.
	startOnly bool
	// evidenceOnly says that the result only helps to detect MQTT, and decides no boundary for the engine.
	evidenceOnly bool
	// exhausted says that the search ended because its work had passed maxWork.
	maxWork   int
	exhausted bool
}

// seek looks for a boundary in the run's first event.
func (s *boundarySeeker) seek(r *byteRun) (offset int, result decision, found evidence) {
	for offset < r.ends[0] {
		result, found, reach := s.follow(r, offset, offset == 0)
		if result == needMore && found.named == 0 && s.newestSegmentFits(r) {
			result = no
		}
		if result != no || s.startOnly {
			return offset, result, found
		}
		if s.exhausted = s.work > s.maxWork; s.exhausted {
			break
		}
		// Every suffix of a long chain fails in the same place.
		if offset++; found.packets >= longChain {
			offset = reach
		}
	}
	return 0, no, evidence{}
}

// newestSegmentFits reports whether the newest segment starts a good chain. An earlier chain of only acks
// and pings is then not waited for.
func (s *boundarySeeker) newestSegmentFits(r *byteRun) bool {
	if len(r.ends) < 2 {
		return false
	}
	result, _, _ := s.follow(r, r.ends[len(r.ends)-2], true)
	return result == yes
}

// follow walks the chain from an offset, and also returns how far it got.
func (s *boundarySeeker) follow(r *byteRun, start int, atSegment bool) (result decision, found evidence, at int) {
	bytewise := r.bytewiseFrom(start)
	aligned := atSegment && !bytewise
	for at = start; at < len(r.data); {
		fit := s.try(r.data[at:])
		if fit == misfit || !s.allowed(decode.Type(r.data[at]>>4), &found, aligned || bytewise && found.named > 0) {
			return no, found, at
		}
		if fit == headerFits {
			found.add(&s.packet)
		}
		if fit != packetFits {
			return unfinished(r, found, aligned), found, at
		}
		found.add(&s.packet)
		at += s.packet.Size
		endsSegment := r.endsSegment(at)
		// If every byte has its own segment, each packet ends with one. Only the end of the last is
		// evidence.
		endsAll := endsSegment && bytewise && r.final && at == len(r.data)
		switch {
		case found.named == 0 && at-start > maxNameless:
			return no, found, at
		case found.has(decode.Disconnect):
			return finalDisconnect(r, at), found, at
		case aligned && endsSegment && !r.alone(at-1),
			endsAll && (found.named > 0 || s.evidenceOnly),
			found.named > 0 && endsSegment && found.packets >= 2,
			found.named > 0 && found.packets >= longChain && (aligned || at > r.ends[0]):
			return yes, found, at
		}
	}
	return unfinished(r, found, aligned), found, at
}

// allowed reports whether a chain may go on with a type. Nothing that would be a fault by its type
// alone is taken as a sign of a boundary.
func (s *boundarySeeker) allowed(kind decode.Type, before *evidence, aligned bool) bool {
	if side, only := onlySender(kind); only && s.hasSender && side != s.sender {
		return false
	}
	switch kind {
	case decode.Connect, decode.Connack:
		return aligned && before.named > 0 || s.allowedFirst&(1<<kind) != 0 && before.packets == 0
	case decode.Pingreq, decode.Pingresp:
		return before.named > 0 || !before.has(kind)
	case decode.Disconnect:
		return aligned && (s.sender == rules.Client || s.version != decode.V31 && s.version != decode.V311)
	default:
		return true
	}
}

// unfinished judges a chain that reaches past the bytes at hand.
func unfinished(r *byteRun, found evidence, aligned bool) decision {
	switch {
	case !r.final:
		return needMore
	case found.named > 0 && (aligned || found.packets >= longChain-1):
		return yes
	}
	return no
}

// finalDisconnect accepts a DISCONNECT only if nothing follows it, for anything would be a fault.
func finalDisconnect(r *byteRun, end int) decision {
	switch {
	case end < len(r.data), r.gapFollows:
		return no
	case r.final:
		return yes
	}
	return needMore
}
