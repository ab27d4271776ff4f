package pcap

import (
	"errors"

	"github.com/gobwas/ws"

	"github.com/mqttwarden/mqttwarden/internal/websocket"
	"github.com/mqttwarden/mqttwarden/rules"
)

// wsStream takes the WebSocket framing off a flow. Its arrays are indexed by direction.
type wsStream struct {
	route
	inner    stream
	deframer [2]websocket.Deframer
	// lost says that the next byte may not start a frame, and unproven that no frame has ended with
	// a segment since then.
	lost, unproven [2]bool
	compressed     bool
}

// upgrade starts the layer behind a handshake. The answer is zero if it was not captured.
func upgrade(r route, at moment, offer, answer *websocket.Handshake) stream {
	r.carriers |= overWebSocket
	r.announced = offer.NamesMQTT()
	w := &wsStream{route: r, inner: &opening{route: r}}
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
func joinWebSocket(r route) stream {
	r.carriers |= overWebSocket
	return &wsStream{route: r, inner: &prospect{route: r}, lost: [2]bool{true, true}}
}

func (w *wsStream) emit(e event) {
	if w.inner != nil {
		w.inner = w.inner.handle(e)
	}
}

func (w *wsStream) handle(e event) stream {
	switch {
	case e.kind == dataEvent:
		w.read(e)
	case e.kind != gapEvent, !w.lost[e.from] && w.deframer[e.from].Skip(e.lost):
		w.emit(e)
	default:
		w.lose(e)
	}
	if w.inner == nil {
		return nil
	}
	return w
}

func (w *wsStream) lose(e event) {
	w.deframer[e.from], w.lost[e.from], w.unproven[e.from] = websocket.Deframer{}, true, true
	w.emit(e.gap(0))
}

func (w *wsStream) read(e event) {
	a, deframer := w.flow.a, &w.deframer[e.from]
	if w.lost[e.from] {
		if !startsFrames(e.data, e.from == w.client) {
			if w.flow.mqtt != nil {
				a.omit(skippedBytes, uint64(len(e.data)))
			}
			return
		}
		w.lost[e.from] = false
	}
	for data := e.data; len(data) > 0; {
		n, piece, err := deframer.Next(data)
		if err != nil {
			if errors.Is(err, websocket.ErrExtension) && !w.compressed && !w.unproven[e.from] {
				w.compressed = true
				a.omit(compressedFlows, 1)
			}
			w.lose(e)
			return
		}
		if piece.Text() && !w.unproven[e.from] {
			w.emit(event{kind: faultEvent, from: e.from, at: e.at, fault: rules.TextFrame})
		}
		if piece.Data() && len(piece.Wire) > 0 {
			w.emit(e.carrying(piece.Plain(&a.unmasked)))
		}
		data = data[n:]
	}
	w.unproven[e.from] = w.unproven[e.from] && !deframer.AtBoundary()
}

// startsFrames reports whether a segment is a chain of whole frames, or starts a long binary one.
func startsFrames(data []byte, masked bool) bool {
	const longFrame = 126
	for len(data) > 0 {
		header, size, _ := websocket.ParseHeader(data)
		if size == 0 || header.Masked != masked || header.OpCode == ws.OpText {
			return false
		}
		if header.Length > int64(len(data)-size) {
			return header.OpCode == ws.OpBinary && header.Fin && header.Length >= longFrame
		}
		data = data[size+int(header.Length):]
	}
	return true
}

// carriesMQTTFrames reports whether a segment starts with a binary frame that holds MQTT packets.
func carriesMQTTFrames(data []byte) (masked, ok bool) {
	var deframer websocket.Deframer
	_, piece, err := deframer.Next(data)
	if err != nil || piece.Header.OpCode != ws.OpBinary || len(piece.Wire) == 0 || !startsFrames(data, piece.Header.Masked) {
		return false, false
	}
	plain := piece.Plain(new([]byte))
	s := seeker{startOnly: true}
	_, result, _ := s.seek(&run{data: plain, ends: []int{len(plain)}, final: true})
	return piece.Header.Masked, result == yes
}
