package websocket

import (
	"bytes"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/gobwas/ws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// deframe returns the payloads of the data frames in wire, fed in pieces of a size.
func deframe(wire []byte, size int) (payload []byte, texts int, err error) {
	var d Deframer
	var scratch []byte
	for data := range slices.Chunk(wire, size) {
		for len(data) > 0 {
			n, piece, err := d.Next(data)
			if err != nil {
				return payload, texts, err
			}
			if data = data[n:]; piece.Data() {
				payload = append(payload, piece.Plain(&scratch)...)
			}
			if piece.Text() {
				texts++
			}
		}
	}
	return payload, texts, nil
}

var mask = &[4]byte{1, 2, 3, 4}

func TestAnySplitGivesTheSamePayloadAndChangesNoByte(t *testing.T) {
	medium, large := bytes.Repeat([]byte("abc"), 100), bytes.Repeat([]byte("defgh"), 14_000)
	wire := slices.Concat(Frame(ws.OpBinary, false, mask, medium), Frame(ws.OpPing, true, mask, []byte("hi")),
		Frame(ws.OpContinuation, true, mask, large), Frame(ws.OpBinary, true, nil, nil), Frame(ws.OpText, true, nil, []byte("!")))
	before := bytes.Clone(wire)
	for _, size := range []int{1, 2, 3, 7, 13, 1400, len(wire)} {
		payload, texts, err := deframe(wire, size)
		require.NoError(t, err)
		assert.Equal(t, slices.Concat(medium, large, []byte("!")), payload)
		assert.Equal(t, 1, texts)
	}
	assert.Equal(t, before, wire)
}

func TestSkipKeepsTheMaskInStep(t *testing.T) {
	wire := Frame(ws.OpBinary, false, mask, []byte("abcdefgh"))
	var d Deframer
	_, _, err := d.Next(wire[:7])
	require.NoError(t, err)
	assert.False(t, d.Skip(8))
	assert.True(t, d.Skip(2))
	_, piece, err := d.Next(wire[9:])
	require.NoError(t, err)
	assert.Equal(t, "defgh", string(piece.Plain(new([]byte))))
	assert.True(t, d.AtBoundary())
}

func TestLostFramingIsNamed(t *testing.T) {
	for wire, want := range map[string]error{"\xc2\x00": ErrExtension, "\x83\x00": ErrOpcode, "\x82\x7f\x80\x00\x00\x00\x00\x00\x00\x00": ErrLength} {
		_, _, err := deframe([]byte(wire), 1)
		assert.ErrorIs(t, err, want)
	}
}

const request = "GET /mqtt HTTP/1.1\r\nUPGRADE: h2c, WebSocket\r\nSec-WebSocket-Protocol: a, mqttv3.1\nsec-websocket-protocol:b\r\n\r\n"

func TestHandshakes(t *testing.T) {
	for end := range len(request) {
		_, size, err := ParseRequest([]byte(request[:end]))
		require.NoError(t, err)
		require.Zero(t, size)
	}
	h, size, err := ParseRequest([]byte(request + "more"))
	require.NoError(t, err)
	assert.Equal(t, len(request), size)
	assert.Equal(t, Handshake{Upgrade: true, Protocols: []string{"a", "mqttv3.1", "b"}}, h)
	assert.True(t, h.NamesMQTT() && !h.NamesStandard())

	h, _, err = ParseResponse([]byte("HTTP/1.1 426 No\r\nUpgrade: websocket\r\n\r\n"))
	require.NoError(t, err)
	assert.Equal(t, Handshake{Status: 426}, h)

	_, _, err = ParseRequest([]byte("\x10"))
	assert.ErrorIs(t, err, ErrNotHTTP)
	_, _, err = ParseRequest([]byte("GET " + strings.Repeat("a", MaxHandshake)))
	assert.ErrorIs(t, err, ErrTooLarge)
}

// FuzzDeframer compares the Deframer, at any split, with the blocking reader of gobwas/ws.
func FuzzDeframer(f *testing.F) {
	f.Add(uint8(3), slices.Concat(Frame(ws.OpBinary, true, mask, make([]byte, 130)), Frame(ws.OpPong, true, nil, []byte("x"))))
	f.Add(uint8(0), []byte(request))
	f.Add(uint8(0), []byte("HTTP/1.1 101 OK\r\n\r\n"))
	f.Fuzz(func(t *testing.T, size uint8, wire []byte) {
		var want []byte
		for r := bytes.NewReader(wire); ; {
			header, err := ws.ReadHeader(r)
			if err != nil || header.Rsv != 0 || header.OpCode.IsReserved() {
				break
			}
			payload, _ := io.ReadAll(io.LimitReader(r, header.Length))
			if ws.Cipher(payload, header.Mask, 0); header.OpCode.IsData() {
				want = append(want, payload...)
			}
		}
		payload, _, _ := deframe(wire, 1+int(size))
		require.Equal(t, want, payload)
		for _, parse := range []func([]byte) (Handshake, int, error){ParseRequest, ParseResponse} {
			_, n, _ := parse(wire)
			require.LessOrEqual(t, n, len(wire))
		}
	})
}
