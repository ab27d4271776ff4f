package proxy

import (
	"net"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
)

// streamBuffer is the size of what a stream borrows while bytes are in flight.
const streamBuffer = 32 << 10

// bytesBeforeYield is how much a stream reads before it lets others run.
const bytesBeforeYield = streamBuffer

var streamBuffers = sync.Pool{New: func() any { return new([streamBuffer]byte) }}

func borrowBuffer() *[streamBuffer]byte {
	buffer, _ := streamBuffers.Get().(*[streamBuffer]byte)
	return buffer
}

// errWouldBlock says that a polled socket needs a call to await. It is a temporary net.Error, which
// crypto/tls can go on from.
var errWouldBlock net.Error = wouldBlock{}

type wouldBlock struct{}

func (wouldBlock) Error() string   { return "no input yet" }
func (wouldBlock) Timeout() bool   { return true }
func (wouldBlock) Temporary() bool { return true }

// socket is the TCP connection under a stream's TLS and WebSocket. It counts what goes on the wire,
// to tell how much of the MQTT stream has arrived.
type socket struct {
	net.Conn
	tcp *net.TCPConn
	raw syscall.RawConn
	// polled makes Read return errWouldBlock instead of waiting, so that an idle connection holds no read
	// buffer.
	polled bool
	// unread has been received, maybe into borrowed. readErr follows it.
	unread   []byte
	borrowed *[streamBuffer]byte
	readErr  error
	waiter   inputWaiter
	// sinceYield counts the bytes read since other goroutines were last let run.
	sinceYield int
	// stalled is called before a write waits, and blocked is set from then until it ends.
	stalled     func()
	blocked     atomic.Bool
	nonblocking nonblockingWriter
	// keepsError makes Write succeed, and leave its first error in writeErr. crypto/tls would read no further after a
	// failed answer to a key update.
	keepsError atomic.Bool
	writeErr   atomic.Pointer[error]

	mu      sync.Mutex
	offsets offsetMap
}

func newSocket(tcp *net.TCPConn, stalled func()) *socket {
	raw, _ := tcp.SyscallConn() // fails only for a nil connection
	return &socket{Conn: tcp, tcp: tcp, raw: raw, stalled: stalled}
}

func (s *socket) Read(p []byte) (int, error) {
	switch {
	case len(s.unread) > 0:
	case !s.polled:
		return s.tcp.Read(p)
	case s.readErr != nil:
		return 0, s.readErr
	default:
		return 0, errWouldBlock
	}
	n := copy(p, s.unread)
	if s.unread = s.unread[n:]; len(s.unread) == 0 {
		if s.borrowed != nil {
			streamBuffers.Put(s.borrowed)
		}
		s.unread, s.borrowed = nil, nil
	}
	return n, nil
}

func (s *socket) polls() bool { return s.polled }

// await blocks until Read has something other than errWouldBlock to return.
func (s *socket) await() {
	// A reader that always finds more would keep its core until the scheduler took it away.
	if s.sinceYield >= bytesBeforeYield {
		s.sinceYield = 0
		runtime.Gosched()
	}
	s.unread, s.borrowed, s.readErr = s.waiter.await(s)
	s.sinceYield += len(s.unread)
}

// Write is called by one goroutine at a time: the layers above see to that.
func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	s.offsets.addWire(len(p))
	s.mu.Unlock()
	n, err := s.transmit(p)
	if n < len(p) {
		// What never entered the send queue would look acknowledged.
		s.mu.Lock()
		s.offsets.addWire(n - len(p))
		s.mu.Unlock()
	}
	if err != nil && s.keepsError.Load() {
		s.writeErr.CompareAndSwap(nil, new(err))
		return len(p), nil
	}
	return n, err
}

func (s *socket) keptError() error {
	if err := s.writeErr.Load(); err != nil {
		return *err
	}
	return nil
}

func (s *socket) transmit(p []byte) (int, error) {
	n, err := s.nonblocking.write(s.raw, p)
	if err != nil || n == len(p) {
		return n, err
	}
	s.blocked.Store(true)
	defer s.blocked.Store(false)
	s.stalled()
	more, err := s.tcp.Write(p[n:])
	return n + more, err
}

func (s *socket) CloseWrite() error {
	s.mu.Lock()
	s.offsets.addWire(1) // the FIN stands in the send queue as one byte
	s.mu.Unlock()
	return s.tcp.CloseWrite()
}

// countMQTT notes that n bytes of MQTT are about to be written.
func (s *socket) countMQTT(n int) {
	s.mu.Lock()
	s.offsets.addWrite(n)
	s.mu.Unlock()
}

// acked reads the send queue before the counts, which grow before each write. So a race with a write can
// only overstate what has arrived.
func (s *socket) acked() (uint64, bool) {
	var queued int
	err := control(s.raw, func(fd int) (err error) {
		queued, err = unacknowledged(fd)
		return err
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.offsets.delivered(uint64(queued)), err == nil
}

func (s *socket) is(test func(fd int) bool) (result bool) {
	_ = s.raw.Control(func(fd uintptr) { result = test(int(fd)) })
	return result
}

func (s *socket) localAddr() netip.AddrPort { return addrPortOf(s.LocalAddr()) }

func (s *socket) originalDestination() (original netip.AddrPort) {
	_ = control(s.raw, func(fd int) error {
		original = originalDestination(fd, s.localAddr().Addr().Is6())
		return nil
	})
	return original
}
