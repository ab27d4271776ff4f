package proxy

import (
	"bytes"
	"errors"
	"net"
	"time"
)

// A turn reads at most carrierRead bytes through a carrier, and TLS takes at most recordsInTurn records of
// them: a record of 27 bytes can ask for new keys.
const (
	carrierRead   = 32 << 10
	recordsInTurn = 128
)

// carrier is the TLS or WebSocket of a loopEnd, or both, after their handshakes. To them it is the socket:
// one that never waits, reads what the loop has received, and collects what they write.
type carrier struct {
	top duplex
	// websocket is top, or nil.
	websocket *wsConn
	// input has been received and not yet taken. inputErr follows it.
	input    []byte
	inputErr error
	// end is how the MQTT stream has ended, until the relay has taken the bytes ahead of that.
	end error
	// output is for the wire. Between writes it holds only what TLS has replied during a read.
	output []byte
	// reads counts the calls to Read in this turn, of which a record takes two.
	reads  uint16
	secure bool
	// starved says that TLS has asked for more than there is, and pending that a turn may find more to
	// return without new input.
	starved, pending bool
	// finished says that a FIN is to follow the output.
	finished bool
	// offsets is guarded by the loop's connectedMu.
	offsets offsetMap
}

// newCarrier moves the layers of a handshake off their socket, with the input that they have left in it.
func newCarrier(top duplex, sock *socket) *carrier {
	k := &carrier{top: top, pending: true}
	k.keep(sock.unread)
	under := &k.top
	if ws, ok := top.(*wsConn); ok {
		// An empty rest of the handshake would keep its buffer.
		k.websocket, under, ws.unread = ws, &ws.under, append([]byte(nil), ws.unread...)
	}
	if conn, ok := (*under).(*tlsConn); ok {
		k.secure, conn.records.tlsUnder = true, k
	} else {
		*under = k
	}
	return k
}

func (k *carrier) keep(input []byte) {
	if k.input = nil; len(input) > 0 {
		k.input = bytes.Clone(input)
	}
}

// unwrap returns the next MQTT bytes, in plain. received is borrowed, and must be empty while k is pending.
func (k *carrier) unwrap(received, plain []byte) []byte {
	if len(received) > 0 {
		k.input = received
		defer func() { k.keep(k.input) }()
	}
	k.reads, k.starved = 0, false
	n, err := k.top.Read(plain)
	if !errors.Is(err, errWouldBlock) {
		k.end = err
	}
	k.pending = k.end != nil || k.inputErr != nil || len(k.input) > 0 || k.secure && !k.starved ||
		k.websocket != nil && k.websocket.buffered()
	return plain[:n]
}

// wrap appends data to wire as it is to be sent, and with last the end of the stream.
func (k *carrier) wrap(wire, data []byte, last bool) (_ []byte, err error) {
	k.output = append(wire, k.output...)
	if len(data) > 0 {
		_, err = k.top.Write(data)
	}
	if last && err == nil {
		err = k.top.CloseWrite()
	}
	wire, k.output = k.output, nil
	return wire, err
}

func (k *carrier) owesPongs() bool { return k.websocket != nil && k.websocket.ponging }

func (k *carrier) Read(p []byte) (int, error) {
	switch k.reads++; {
	case len(k.input) == 0 && k.inputErr != nil:
		return 0, k.inputErr
	case len(k.input) == 0:
		k.starved = true
		return 0, errWouldBlock
	case k.reads > 2*recordsInTurn:
		return 0, errWouldBlock
	}
	n := copy(p, k.input)
	if k.input = k.input[n:]; len(k.input) == 0 {
		k.input = nil
	}
	return n, nil
}

func (k *carrier) Write(p []byte) (int, error) {
	k.output = append(k.output, p...)
	return len(p), nil
}

func (k *carrier) CloseWrite() error {
	k.finished = true
	return nil
}

func (*carrier) polls() bool { return true }

// The rest of net.Conn has no meaning here: the loop closes the socket, and nothing waits.

func (*carrier) Close() error                     { return nil }
func (*carrier) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (*carrier) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (*carrier) SetDeadline(time.Time) error      { return nil }
func (*carrier) SetReadDeadline(time.Time) error  { return nil }
func (*carrier) SetWriteDeadline(time.Time) error { return nil }
