package pcap

import (
	"github.com/gobwas/ws"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/websocket"
)

// framing is the result of reading a byteRun as WebSocket frames.
type framing struct {
	// payload is the start of what the data frames hold.
	payload []byte
	// valid says that all frame headers are legal, and whole that a frame ends with a segment.
	valid, whole bool
	// long says that the first frame is a binary one that needs more segments.
	long bool
}

func (b *searchBudget) readFraming(r *byteRun, masked bool) (found framing) {
	const longFrame, enoughPayload, perFrame = 126, 4 << 10, 32
	var deframer websocket.Deframer
	var scratch []byte
	for at := 0; at < len(r.data); {
		n, piece, err := deframer.Next(r.data[at:])
		b.spend(perFrame)
		h := &piece.Header
		if err != nil || piece.First && (h.Masked != masked || h.OpCode == ws.OpText || !piece.Data() && (!h.Fin || h.Length >= longFrame)) {
			return framing{}
		}
		found.long = found.long || at == 0 && h.OpCode == ws.OpBinary && h.Fin && h.Length >= longFrame && n >= r.ends[0]
		if at += n; piece.Data() && len(found.payload) < enoughPayload {
			b.spend(n)
			found.payload = append(found.payload, piece.Plain(&scratch)...)
		}
		found.whole = found.whole || piece.Last && r.endsSegment(at) && !r.alone(at-1)
	}
	found.valid = true
	return found
}

// startsFrames reports whether a run starts with a frame of a flow that is known to be WebSocket.
func (b *searchBudget) startsFrames(r *byteRun, masked bool) decision {
	switch found := b.readFraming(r, masked); {
	case !found.valid:
		return no
	case !r.bytewiseFrom(0) && (found.whole || found.long):
		return yes
	default:
		return found.holdsMQTT(r.final)
	}
}

// startsMQTTFrames reports whether a run of any flow starts with a binary frame that holds MQTT.
func (b *searchBudget) startsMQTTFrames(r *byteRun) (masked bool, result decision) {
	masked = len(r.data) > 1 && r.data[1]&0x80 != 0
	if ws.OpCode(r.data[0]&0x7f) != ws.OpBinary {
		return false, no
	}
	if found := b.readFraming(r, masked); found.valid {
		return masked, found.holdsMQTT(r.final)
	}
	return false, no
}

func (f *framing) holdsMQTT(final bool) decision {
	switch {
	case len(f.payload) > 0:
		s := boundarySeeker{startOnly: true, allowedFirst: 1<<decode.Connect | 1<<decode.Connack}
		_, result, _ := s.seek(&byteRun{data: f.payload, ends: []int{len(f.payload)}, final: final})
		return result
	case final:
		return no
	}
	return needMore
}
