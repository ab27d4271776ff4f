package upgrade

import (
	"encoding/gob"
	"net"
	"sync"
	"time"
)

// Link is one end of the connection between two processes. Any goroutine may Send, and one may Receive.
type Link[Out, In any] struct {
	conn    net.Conn
	decoder *gob.Decoder
	mu      sync.Mutex
	encoder *gob.Encoder
}

func newLink[Out, In any](conn net.Conn) *Link[Out, In] {
	return &Link[Out, In]{conn: conn, decoder: gob.NewDecoder(conn), encoder: gob.NewEncoder(conn)}
}

// Send blocks while the other process does not read.
func (l *Link[Out, In]) Send(message Out) error { return l.encode(&message) }

func (l *Link[Out, In]) encode(value any) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.encoder.Encode(value)
}

// Receive returns the next message, or an error once the link has ended.
func (l *Link[Out, In]) Receive() (message In, err error) {
	err = l.decoder.Decode(&message)
	return message, err
}

// Allow gives Send and Receive a time from now, or with 0 all the time.
func (l *Link[Out, In]) Allow(patience time.Duration) {
	var deadline time.Time
	if patience > 0 {
		deadline = time.Now().Add(patience)
	}
	_ = l.conn.SetDeadline(deadline) // on a closed link the next call fails anyway
}

// Close ends the link, and every call that waits. What was sent can still be read.
func (l *Link[Out, In]) Close() { _ = l.conn.Close() }
