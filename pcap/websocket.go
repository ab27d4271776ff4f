package pcap

import (
	"errors"

	"github.com/gobwas/ws"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/websocket"
	"github.com/mqttwarden/mqttwarden/rules"
)

// wsStream takes the WebSocket framing off a flow. Its arrays are indexed by direction.
type wsStream struct {
	flowInfo
	inner    stream
	deframer [2]websocket.Deframer
	// unframed says that the next byte may not start a frame, and unproven that no frame has ended with
	// a segment since then.
	unframed, unconfirmed [2]bool
	// held keeps both directions in order while the start of a frame is being settled.
	held       queue
	compressed bool
}

// upgrade starts the layer behind a handshake. The answer is zero if it was not captured.
func upgrade(r flowInfo, at moment, offer, answer *websocket.Handshake) stream {
	r.carriers |= overWebSocket
	r.offeredMQTT = offer.NamesMQTT()
	w := &wsStream{flowInfo: r, inner: &classifier{flowInfo: r}}
	fault := event{kind: faultEvent, from: r.client, at: at, fault: rules.WrongSubprotocol}
	if offer.NamesStandard() {
		if answer.Status == 0 || answer.NamesStandard() {
			return w
		}
		fault.from ^= 1
	}
	w.emit(fault)
	return w
}

// joinWebSocket starts the layer in mid-stream.
func joinWebSocket(r flowInfo) stream {
	r.carriers |= overWebSocket
	return &wsStream{flowInfo: r, inner: &detector{flowInfo: r}, unframed: [2]bool{true, true}}
}

func (w *wsStream) emit(e event) {
	if w.inner != nil {
		w.inner = w.inner.handle(e)
	}
}

func (w *wsStream) handle(e event) stream {
	if len(w.held.events) == 0 && !w.unframed[e.from] {
		w.apply(e)
	} else {
		w.held.push(w.env.held, e)
		for decided := true; decided && len(w.held.events) > 0; {
			decided = w.processHeld(e.kind == flushEvent || e.kind == closeEvent || w.held.full(w.env.held) || w.inner == nil)
		}
		w.held.copyBorrowed()
	}
	if w.inner == nil {
		return w.held.replay(w.env.held, nil)
	}
	return w
}

// processHeld deals with the first held event, and reports whether it could.
func (w *wsStream) processHeld(final bool) bool {
	from := w.held.events[0].from
	if w.held.events[0].kind == dataEvent && w.unframed[from] {
		r, result := w.search.join(&w.held, 0, from, final)
		if result == yes {
			result = w.search.startsFrames(&r, from == w.client)
		}
		switch result {
		case needMore:
			return false
		case no:
			if skipped := w.held.pop(w.env.held); w.transport.isMQTT() {
				w.env.tally.omit(skippedBytes, uint64(len(skipped.data)))
			}
			return true
		case yes:
			w.unframed[from] = false
		}
	}
	w.apply(w.held.pop(w.env.held))
	return true
}

func (w *wsStream) apply(e event) {
	switch {
	case e.kind == dataEvent:
		w.read(e)
	case e.kind != gapEvent, !w.unframed[e.from] && w.deframer[e.from].Skip(e.lost):
		w.emit(e)
	default:
		w.loseFraming(e)
	}
}

func (w *wsStream) loseFraming(e event) {
	w.deframer[e.from], w.unframed[e.from], w.unconfirmed[e.from] = websocket.Deframer{}, true, true
	w.emit(e.gap(0))
}

func (w *wsStream) read(e event) {
	deframer := &w.deframer[e.from]
	for data := e.data; len(data) > 0; {
		n, piece, err := deframer.Next(data)
		if err != nil {
			if errors.Is(err, websocket.ErrExtension) && !w.compressed && !w.unconfirmed[e.from] {
				w.compressed = true
				w.env.tally.omit(compressedFlows, 1)
			}
			w.loseFraming(e)
			return
		}
		if piece.Text() && !w.unconfirmed[e.from] {
			w.emit(event{kind: faultEvent, from: e.from, at: e.at, fault: rules.TextFrame})
		}
		if piece.Data() && len(piece.Wire) > 0 {
			w.emit(e.carrying(piece.Plain(&w.env.unmasked), e.cut && !piece.Last))
		}
		data = data[n:]
	}
	w.unconfirmed[e.from] = w.unconfirmed[e.from] && !deframer.AtBoundary()
}

// framing is what a run comes to if it starts with a frame.
type framing struct {
	// payload is the start of what the data frames hold.
	payload []byte
	// valid says that nothing speaks against it, and whole that a frame ends with a segment.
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
