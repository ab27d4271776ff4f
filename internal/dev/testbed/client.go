package testbed

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
)

// Packet is a packet that a Client received. It owns its memory.
type Packet struct {
	decode.Packet
	Raw []byte
}

// Client sends exact bytes and expects packets. Over an accepted connection it plays a broker.
type Client struct {
	Conn net.Conn
	// Version is the layout of the packets that it reads. The first CONNECT, sent or read, sets it.
	Version decode.Version

	t      T
	reader *bufio.Reader
}

// Dial returns a Client on a new TCP connection from this machine.
func Dial(t T, addr string) *Client {
	t.Helper()
	return NewClient(t, Local.Dial(t, addr))
}

// NewClient returns a Client on any connection, and closes that when the test ends.
func NewClient(t T, conn net.Conn) *Client {
	c := &Client{Conn: conn, t: t, reader: bufio.NewReader(conn)}
	t.Cleanup(c.Close)
	return c
}

// Send writes the packets with one write.
func (c *Client) Send(packets ...[]byte) {
	c.t.Helper()
	data := bytes.Join(packets, nil)
	if c.Version == decode.UnknownVersion {
		c.parse(data)
	}
	_ = c.Conn.SetWriteDeadline(time.Now().Add(Patience)) // On a closed connection the write fails too.
	_, err := c.Conn.Write(data)
	check(c.t, err)
}

// Read returns the next packet, or the error that ended the connection.
func (c *Client) Read() (Packet, error) {
	_ = c.Conn.SetReadDeadline(time.Now().Add(Patience)) // On a closed connection the read fails too.
	raw, err := ReadPacket(c.reader, nil)
	if err != nil {
		return Packet{}, err
	}
	return Packet{Packet: c.parse(raw), Raw: raw}, nil
}

// Expect returns the next packet, which must be of that type.
func (c *Client) Expect(want decode.Type) Packet {
	c.t.Helper()
	p, err := c.Read()
	if err != nil {
		c.t.Fatalf("expected %s: %v", want, err)
	}
	if p.Type != want {
		c.t.Fatalf("expected %s, got %s: % .64x", want, p.Type, p.Raw)
	}
	return p
}

// Connect sends a CONNECT, and returns the CONNACK, which must accept it.
func (c *Client) Connect(connect []byte) Packet {
	c.t.Helper()
	c.Send(connect)
	connack := c.Expect(decode.Connack)
	if connack.ReasonCode != 0 {
		c.t.Fatalf("CONNECT was refused with code %#x", connack.ReasonCode)
	}
	return connack
}

// ExpectClose waits for the peer to close or reset, and returns the packets that came before.
func (c *Client) ExpectClose() []Packet {
	c.t.Helper()
	var packets []Packet
	for {
		p, err := c.Read()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			c.t.Fatalf("the connection is still open after %s", Patience)
		}
		if err != nil {
			return packets
		}
		packets = append(packets, p)
	}
}

// Close closes the connection, with no DISCONNECT.
func (c *Client) Close() { _ = c.Conn.Close() }

// Reset ends the connection with a TCP reset.
func (c *Client) Reset() { Reset(c.Conn) }

// Reset closes a connection, with a reset if it is plain TCP.
func Reset(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}

// Deafen makes a TCP connection lose all data that comes to it from now on, as a failed downlink does: its
// TCP acknowledges none. It can still send. It needs Linux, and no root.
func Deafen(conn net.Conn) error {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return errors.ErrUnsupported
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return err
	}
	var filterErr error
	err = raw.Control(func(fd uintptr) { filterErr = dropData(int(fd)) })
	return errors.Join(err, filterErr)
}

func (c *Client) parse(data []byte) decode.Packet {
	var p decode.Packet
	decoder := decode.Decoder{Version: c.Version}
	decoder.Next(data, &p)
	c.Version = decoder.Version
	return p
}

// ReadPacket reads one whole packet into buffer, which it grows as needed. It trusts the length.
func ReadPacket(r *bufio.Reader, buffer []byte) ([]byte, error) {
	const maxFixedHeader = 5
	for width := 2; width <= maxFixedHeader; width++ {
		header, err := r.Peek(width)
		if err != nil {
			return nil, err
		}
		if remaining, n := binary.Uvarint(header[1:]); n > 0 {
			size := width + int(remaining)
			if cap(buffer) < size {
				buffer = make([]byte, size)
			}
			_, err := io.ReadFull(r, buffer[:size])
			return buffer[:size], err
		}
	}
	return nil, fmt.Errorf("a Remaining Length of over %d bytes", maxFixedHeader-1)
}
