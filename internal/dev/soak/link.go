package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/rules"
)

// switchboard is the broker's listener. It hands each connection to the device whose CONNECT it
// brings, byte for byte, so that one goroutine plays both ends and knows what each must receive.
type switchboard struct {
	waiting sync.Map
	strays  atomic.Int64
}

func (s *switchboard) expect(connect []byte) <-chan net.Conn {
	arrival := make(chan net.Conn, 1)
	s.waiting.Store(string(connect), arrival)
	return arrival
}

func (s *switchboard) serve(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go s.route(conn)
	}
}

func (s *switchboard) route(conn net.Conn) {
	reader := bufio.NewReader(conn)
	first, err := testbed.ReadPacket(reader, nil)
	if arrival, found := s.waiting.LoadAndDelete(string(first)); found && reader.Buffered() == 0 {
		arrival.(chan net.Conn) <- conn
		return
	}
	if err == nil {
		s.strays.Add(1)
	}
	_ = conn.Close()
}

// link is both ends of one connection through the proxy, indexed by rules.Side. It keeps its first
// error, and does nothing after that.
type link struct {
	ends     [2]net.Conn
	compared *atomic.Int64
	err      error
}

// transfer is bytes on their way from a side.
type transfer struct {
	from rules.Side
	data []byte
	// piece bounds each write, if it is above 0.
	piece int
	// stall is how long the receiver reads nothing.
	stall time.Duration
}

// pass makes transfers at the same time, and compares what arrives with what was sent.
func (l *link) pass(transfers ...transfer) {
	if l.err != nil {
		return
	}
	errs := make([]error, 2*len(transfers))
	var group sync.WaitGroup
	for i, t := range transfers {
		group.Go(func() { errs[2*i] = l.write(t) })
		group.Go(func() { errs[2*i+1] = l.receive(t) })
	}
	group.Wait()
	l.err = errors.Join(errs...)
}

func (l *link) write(t transfer) error {
	end := l.ends[t.from]
	_ = end.SetWriteDeadline(time.Now().Add(t.stall + testbed.Patience)) // If it fails, so does the write.
	for data := t.data; len(data) > 0; {
		n := len(data)
		if t.piece > 0 {
			n = min(n, t.piece)
		}
		if _, err := end.Write(data[:n]); err != nil {
			return fmt.Errorf("the %s's write: %w", t.from, err)
		}
		data = data[n:]
	}
	return nil
}

func (l *link) receive(t transfer) error {
	time.Sleep(t.stall)
	got := make([]byte, len(t.data))
	if n, err := io.ReadFull(l.reader(t.from.Peer()), got); err != nil {
		return fmt.Errorf("the %s got %d of %d bytes: %w", t.from.Peer(), n, len(got), err)
	}
	return l.compare(t.from.Peer(), got, t.data)
}

func (l *link) reader(at rules.Side) io.Reader {
	_ = l.ends[at].SetReadDeadline(time.Now().Add(testbed.Patience)) // If it fails, so does the read.
	return l.ends[at]
}

// compare wants got to be a prefix of sent.
func (l *link) compare(at rules.Side, got, sent []byte) error {
	if !bytes.HasPrefix(sent, got) {
		return fmt.Errorf("the %s got %d bytes (% .32x) that differ from the %d sent (% .32x)", at, len(got), got, len(sent), sent)
	}
	l.compared.Add(int64(len(got)))
	return nil
}

// drain returns all that a side receives until a close or a reset reaches it.
func (l *link) drain(at rules.Side) []byte {
	if l.err != nil {
		return nil
	}
	got, err := io.ReadAll(l.reader(at))
	if errors.Is(err, os.ErrDeadlineExceeded) {
		l.err = fmt.Errorf("no close reached the %s", at)
	}
	return got
}

// expectEnd wants a side to receive a prefix of sent, of shortest to longest bytes, and then the end.
func (l *link) expectEnd(at rules.Side, sent []byte, shortest, longest int) {
	got := l.drain(at)
	l.fail(l.compare(at, got, sent))
	if len(got) < shortest || len(got) > longest {
		l.fail(fmt.Errorf("the %s got %d bytes before the end, not %d to %d", at, len(got), shortest, longest))
	}
}

// halfClose sends last words from a side and then a FIN, and wants both to arrive.
func (l *link) halfClose(from rules.Side, last []byte) {
	if l.err != nil {
		return
	}
	l.fail(l.write(transfer{from: from, data: last}))
	l.fail(l.ends[from].(interface{ CloseWrite() error }).CloseWrite())
	l.expectEnd(from.Peer(), last, len(last), len(last))
}

func (l *link) fail(err error) {
	if l.err == nil {
		l.err = err
	}
}

func (l *link) close() {
	for _, end := range l.ends {
		if end != nil {
			_ = end.Close()
		}
	}
}
