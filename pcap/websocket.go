package pcap

import (
	"errors"

	"github.com/mqttwarden/mqttwarden/internal/wire/websocket"
	"github.com/mqttwarden/mqttwarden/rules"
)

// wsStream takes the WebSocket framing off a flow. Its arrays are indexed by direction.
type wsStream struct {
	flowInfo
	inner    stream
	deframer [2]websocket.Deframer
	// unframed says that the next byte may not start a frame. unconfirmed says that no frame has ended
	// with a segment since then, so that the framing may be wrong and its faults are not reported.
	unframed, unconfirmed [2]bool
	// held keeps both directions in order until the start of a frame is found.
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

// processHeld applies or skips the first held event. It returns false if that needs more bytes.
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
