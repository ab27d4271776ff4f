//go:build !linux

package proxy

import (
	"errors"
	"net/netip"
	"os"
	"syscall"
)

const hasLoops = false

// loops stands in for Linux's event loops.
type loops struct{}

func (*loops) start(*Server) error               { return errors.ErrUnsupported }
func (*loops) takeOver(*stream) bool             { return false }
func (*loops) serve(*listener) error             { return errors.ErrUnsupported }
func (*loops) share(*listener) (*os.File, error) { return nil, errors.ErrUnsupported }
func (*loops) startAccepting()                   {}
func (*loops) pauseAccepting()                   {}
func (*loops) stopAccepting()                    {}
func (*loops) stop()                             {}

// nonblockingWriter cannot tell here whether a write would wait, so it writes nothing, and every write
// counts as stalled.
type nonblockingWriter struct{}

func (*nonblockingWriter) write(syscall.RawConn, []byte) (int, error) { return 0, nil }

// inputWaiter waits in a read: with a small buffer of its own, or a large one after a read that filled it.
type inputWaiter struct {
	small [handshakeRead]byte
	busy  bool
}

func (w *inputWaiter) await(s *socket) (data []byte, borrowed *[streamBuffer]byte, err error) {
	if data = w.small[:]; w.busy {
		borrowed = borrowBuffer()
		data = borrowed[:]
	}
	n, err := s.tcp.Read(data)
	w.busy = n >= len(w.small)
	return data[:n], borrowed, err
}

func unacknowledged(int) (int, error)              { return 0, errors.ErrUnsupported }
func peerHasLeft(int) bool                         { return false }
func clearInherited(int) error                     { return nil }
func dead(int) bool                                { return false }
func setTransparent(int, bool) error               { return errors.ErrUnsupported }
func originalDestination(int, bool) netip.AddrPort { return netip.AddrPort{} }
func prepareSource(int, bool, bool) error          { return nil }

// ephemeralPorts is the size of the IANA range, which macOS and Windows use by default.
func ephemeralPorts() int { return 16384 }
