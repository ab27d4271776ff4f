package proxy

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"

	"github.com/mqttwarden/mqttwarden/internal/wire/sharing"
)

// Socket is a listening socket on its way from one process to another.
type Socket struct {
	// Address is the host and port of the Listener's URL.
	Address string
	File    *os.File
}

// Sockets returns a copy of each listener's socket, for Bind in another process. The caller closes the files.
// The Server goes on accepting, and no connect is refused while either process has the socket. Not on Windows.
func (s *Server) Sockets() (sockets []Socket, err error) {
	for _, l := range s.listeners {
		socket := Socket{Address: l.hostPort()}
		if l.inLoop {
			socket.File, err = s.loops.share(l)
		} else {
			socket.File, err = sharing.File(l.socket)
		}
		if err != nil {
			for _, made := range sockets {
				_ = made.File.Close()
			}
			return nil, fmt.Errorf("listener %q: %w", l.name, err)
		}
		sockets = append(sockets, socket)
	}
	return sockets, nil
}

// inherit takes the first inherited socket with the listener's address, if there is one.
func (l *listener) inherit() error {
	s := l.server
	i := slices.IndexFunc(s.inherited, func(socket Socket) bool { return socket.Address == l.hostPort() })
	if i < 0 {
		return nil
	}
	shared, err := net.FileListener(s.inherited[i].File)
	if s.inherited = slices.Delete(s.inherited, i, i+1); err != nil {
		return err
	}
	socket, isTCP := shared.(*net.TCPListener)
	if !isTCP {
		return errors.Join(errors.New("the inherited socket is not one of TCP"), shared.Close())
	}
	if err := l.resetOptions(socket); err != nil {
		return errors.Join(err, socket.Close())
	}
	l.socket, l.inherited = socket, true
	return nil
}

// resetOptions allows for a listener whose other settings have changed.
func (l *listener) resetOptions(socket *net.TCPListener) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	return control(raw, func(fd int) (err error) {
		if l.keepAlive == 0 {
			err = clearInherited(fd)
		}
		if err == nil && l.intercept == TProxy {
			err = setTransparent(fd, addrPortOf(socket.Addr()).Addr().Is6())
		}
		return err
	})
}
