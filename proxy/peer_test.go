package proxy

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"github.com/stretchr/testify/require"
)

var noise = sync.OnceValue(func() []byte {
	data := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
})

// peer is a test's device or broker.
type peer struct {
	t   *testing.T
	tcp *net.TCPConn
	duplex
	// target and header are those of the WebSocket request that a broker got.
	target string
	header http.Header
}

func newPeer(t *testing.T, conn net.Conn) *peer {
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(testTimeout)))
	tcp := conn.(*net.TCPConn)
	return &peer{t: t, tcp: tcp, duplex: tcp, header: http.Header{}}
}

func (p *peer) secure(conn *tls.Conn) error {
	p.duplex = conn
	return conn.Handshake()
}

func (p *peer) upgrade(address string, protocols ...string) error {
	u, err := url.Parse(address)
	require.NoError(p.t, err)
	_, _, err = ws.Dialer{Protocols: protocols, Header: ws.HandshakeHeaderHTTP(p.header)}.Upgrade(p.duplex, u)
	p.duplex = &framed{under: p.duplex, masks: true}
	return err
}

func (p *peer) grantUpgrade(protocol string) {
	_, err := ws.Upgrader{
		ProtocolCustom: func([]byte) (string, bool) { return protocol, true },
		OnRequest:      func(uri []byte) error { p.target = string(uri); return nil },
		OnHeader:       func(key, value []byte) error { p.header.Add(string(key), string(value)); return nil },
	}.Upgrade(p.duplex)
	require.NoError(p.t, err)
	p.duplex = &framed{under: p.duplex}
}

func (p *peer) send(packets ...[]byte) {
	p.t.Helper()
	_, err := p.Write(bytes.Join(packets, nil))
	require.NoError(p.t, err)
}

// sendAsync is for more than the sockets hold. Its result waits for the write, which may fail.
func (p *peer) sendAsync(packets ...[]byte) (wait func() error) {
	result := make(chan error, 1)
	go func() {
		_, err := p.Write(bytes.Join(packets, nil))
		result <- err
	}()
	return func() error { return <-result }
}

func (p *peer) expect(packets ...[]byte) {
	p.t.Helper()
	var got []byte
	at := 0
	for _, packet := range packets {
		for want := range slices.Chunk(packet, 16<<10) {
			got = slices.Grow(got[:0], len(want))[:len(want)]
			n, err := io.ReadFull(p, got)
			require.NoError(p.t, err, "after %d bytes", at+n)
			require.True(p.t, bytes.Equal(want, got), "at byte %d want % .32x, got % .32x", at, want, got)
			at += n
		}
	}
}

// rest returns all that comes before an orderly close.
func (p *peer) rest() []byte {
	p.t.Helper()
	data, err := io.ReadAll(p)
	require.NoError(p.t, err)
	return data
}

func (p *peer) expectEOF() {
	p.t.Helper()
	require.Empty(p.t, p.rest())
}

// expectCut accepts a reset too.
func (p *peer) expectCut() {
	p.t.Helper()
	n, err := io.Copy(io.Discard, p)
	require.False(p.t, errors.Is(err, os.ErrDeadlineExceeded), "the connection is still open")
	require.Zero(p.t, n)
}

func (p *peer) finish() { require.NoError(p.t, p.CloseWrite()) }

func (p *peer) reset() {
	require.NoError(p.t, p.tcp.SetLinger(0))
	require.NoError(p.t, p.tcp.Close())
}

// framed is a WebSocket that shares no framing code with the proxy.
type framed struct {
	under   duplex
	masks   bool
	pending []byte
	pongs   []string
	// messages has the sizes of those that have ended, and partial that of the one that is open.
	messages []int
	partial  int
	open     bool
}

func readFrame(from io.Reader) (frame ws.Frame, err error) {
	if frame.Header, err = ws.ReadHeader(from); err == nil {
		frame.Payload = make([]byte, frame.Header.Length)
		_, err = io.ReadFull(from, frame.Payload)
	}
	return frame, err
}

func (f *framed) Read(p []byte) (int, error) {
	for len(f.pending) == 0 {
		frame, err := readFrame(f.under)
		if err != nil {
			return 0, err
		}
		if frame.Header.Masked == f.masks {
			return 0, errors.New("only a client masks its frames, and it must")
		}
		ws.Cipher(frame.Payload, frame.Header.Mask, 0)
		switch frame.Header.OpCode {
		case ws.OpClose:
			return 0, io.EOF
		case ws.OpPong:
			f.pongs = append(f.pongs, string(frame.Payload))
		case ws.OpBinary, ws.OpContinuation:
			if f.open != (frame.Header.OpCode == ws.OpContinuation) {
				return 0, errors.New("a frame is out of place in its message")
			}
			f.pending, f.open = frame.Payload, !frame.Header.Fin
			if f.partial += len(frame.Payload); !f.open {
				f.messages, f.partial = append(f.messages, f.partial), 0
			}
		default:
			return 0, errors.New("an unexpected kind of frame")
		}
	}
	n := copy(p, f.pending)
	f.pending = f.pending[n:]
	return n, nil
}

func (f *framed) frame(op ws.OpCode, final bool, payload []byte) []byte {
	frame := ws.NewFrame(op, final, payload)
	if f.masks {
		frame = ws.MaskFrame(frame)
	}
	return ws.MustCompileFrame(frame)
}

func (f *framed) Write(p []byte) (int, error) {
	_, err := f.under.Write(f.frame(ws.OpBinary, true, p))
	return len(p), err
}

func (f *framed) CloseWrite() error {
	_, err := f.under.Write(f.frame(ws.OpClose, true, nil))
	return err
}
