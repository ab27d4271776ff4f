package proxy

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/gobwas/ws"

	"github.com/mqttwarden/mqttwarden/internal/wire/websocket"
)

var errFraming = errors.New("bad WebSocket framing")

// wsConn is the MQTT stream inside a WebSocket connection. A Close frame is its half-close.
type wsConn struct {
	wsWriter
	wrongSubprotocol bool
	// onText is called ahead of a text message's bytes, after all before them have been returned.
	onText func()

	deframer websocket.Deframer
	// unread has been taken from under, and not yet deframed.
	unread  []byte
	ping    []byte
	readErr error
}

func (c *wsConn) Read(p []byte) (int, error) {
	for {
		wire, own := c.unread, true
		if len(wire) == 0 {
			if c.readErr != nil {
				return 0, c.readErr
			}
			n, err := c.under.Read(p)
			if !errors.Is(err, errWouldBlock) {
				c.readErr = err
			} else if n == 0 {
				return 0, err
			}
			wire, own = p[:n], false
		}
		n, rest, err := c.deframe(p, wire)
		switch {
		case err != nil:
			c.unread, c.readErr = nil, err
		case len(rest) == 0:
			c.unread = nil
		case own:
			c.unread = rest
		default:
			c.unread = bytes.Clone(rest)
		}
		if n > 0 {
			return n, nil
		}
	}
}

// buffered reports whether Read has something to return without reading.
func (c *wsConn) buffered() bool { return len(c.unread) > 0 || c.readErr != nil }

// deframe moves the MQTT bytes of wire to the start of p, which wire may lie in.
func (c *wsConn) deframe(p, wire []byte) (n int, rest []byte, err error) {
	for len(wire) > 0 && n < len(p) {
		if n > 0 && c.deframer.AtBoundary() && ws.OpCode(wire[0]&0x0f) == ws.OpText {
			break
		}
		taken, piece, err := c.deframer.Next(wire[:min(len(wire), len(p)-n)])
		if err != nil {
			return n, nil, fmt.Errorf("%w: %w", errFraming, err)
		}
		wire = wire[taken:]
		if piece.Text() {
			c.onText()
		}
		space := p[n:n]
		payload := piece.Plain(&space)
		if piece.Data() {
			n += copy(p[n:], payload)
		} else if err := c.control(&piece, payload); err != nil {
			return n, nil, err
		}
	}
	return n, wire, nil
}

func (c *wsConn) control(piece *websocket.Piece, payload []byte) error {
	if piece.Header.Length > ws.MaxControlFramePayloadSize {
		return fmt.Errorf("%w: a control frame is longer than 125 bytes", errFraming)
	}
	switch op := piece.Header.OpCode; {
	case op == ws.OpClose && piece.Last:
		return io.EOF
	case op == ws.OpPing:
		if c.ping = append(c.ping, payload...); piece.Last {
			c.pong(c.ping)
			c.ping = nil
		}
	}
	return nil
}
