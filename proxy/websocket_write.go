package proxy

import (
	"io"
	"slices"
	"sync"

	"github.com/gobwas/ws"

	"github.com/mqttwarden/mqttwarden/internal/wire/websocket"
)

// maxPongs bounds the pongs that wait. RFC 6455 lets an answer to the latest ping stand for those before.
const maxPongs = 8

var frameBuffers = sync.Pool{New: func() any { return new([]byte) }}

// wsWriter sends each MQTT packet as one message, which some clients depend on. A packet that streams
// goes in continuation frames. Once the MQTT framing is lost, each write is a message.
type wsWriter struct {
	under duplex
	// towardsBroker makes us the WebSocket client, which masks its frames.
	towardsBroker bool
	// spawn starts a goroutine that the server waits for. If it is nil, the owner calls sendPongs.
	spawn func(func())

	// writing is held for a whole write, which may block.
	writing           sync.Mutex
	packets           packetFramer
	inMessage, closed bool

	pongsMu sync.Mutex
	pongs   [][]byte
	ponging bool
}

func (w *wsWriter) Write(p []byte) (int, error) {
	err := w.send(func(frames []byte) []byte {
		for rest := p; len(rest) > 0; {
			n, end := w.packets.next(rest)
			frames, rest = w.appendData(frames, rest[:n], end), rest[n:]
		}
		return frames
	})
	if err != nil {
		return 0, err
	}
	return len(p), nil
}

// CloseWrite leaves it to the server to close the TCP connection, as RFC 6455 asks.
func (w *wsWriter) CloseWrite() error {
	err := w.send(func(frames []byte) []byte {
		// A peer that takes only whole messages would otherwise lose the start of a packet that was cut off.
		if w.inMessage {
			frames = w.appendData(frames, nil, true)
		}
		w.closed = true
		return w.appendFrame(frames, ws.OpClose, true, ws.NewCloseFrameBody(ws.StatusNormalClosure, ""))
	})
	if err != nil || w.towardsBroker {
		return err
	}
	return w.under.CloseWrite()
}

// pong leaves the answer to a ping to sendPongs, so that the reader never waits for a write.
func (w *wsWriter) pong(payload []byte) {
	w.pongsMu.Lock()
	if len(w.pongs) == maxPongs {
		w.pongs = slices.Delete(w.pongs, 0, 1)
	}
	w.pongs = append(w.pongs, payload)
	idle := !w.ponging
	w.ponging = true
	w.pongsMu.Unlock()
	if idle && w.spawn != nil {
		w.spawn(w.sendPongs)
	}
}

func (w *wsWriter) sendPongs() {
	for {
		w.pongsMu.Lock()
		pongs := w.pongs
		w.pongs, w.ponging = nil, len(pongs) > 0
		w.pongsMu.Unlock()
		if len(pongs) == 0 {
			return
		}
		// A peer that has gone shows in the reading, behind its last data.
		_ = w.send(func(frames []byte) []byte {
			for _, payload := range pongs {
				frames = w.appendFrame(frames, ws.OpPong, true, payload)
			}
			return frames
		})
	}
}

// send writes the frames that build appends, in one piece.
func (w *wsWriter) send(build func(frames []byte) []byte) error {
	w.writing.Lock()
	defer w.writing.Unlock()
	if w.closed {
		return io.ErrClosedPipe
	}
	frames, _ := frameBuffers.Get().(*[]byte)
	defer frameBuffers.Put(frames)
	*frames = build((*frames)[:0])
	_, err := w.under.Write(*frames)
	return err
}

func (w *wsWriter) appendData(frames, payload []byte, final bool) []byte {
	op := ws.OpBinary
	if w.inMessage {
		op = ws.OpContinuation
	}
	w.inMessage = !final
	return w.appendFrame(frames, op, final, payload)
}

func (w *wsWriter) appendFrame(frames []byte, op ws.OpCode, final bool, payload []byte) []byte {
	if !w.towardsBroker {
		return websocket.AppendFrame(frames, op, final, nil, payload)
	}
	mask := ws.NewMask()
	return websocket.AppendFrame(frames, op, final, &mask, payload)
}
