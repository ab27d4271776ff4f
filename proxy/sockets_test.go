//go:build unix

package proxy

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/mqttwarden/mqttwarden/rules"
)

func TestAnotherServerTakesTheSocketAndItsQueue(t *testing.T) {
	onPaths(t, onBothTransports(loopPath, tlsPath), func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor).start()
		old := r.server
		device, broker := r.session()
		sockets, err := old.Sockets()
		require.NoError(t, err)
		flags, err := unix.FcntlInt(sockets[0].File.Fd(), unix.F_GETFL, 0) // os/exec calls Fd
		require.NoError(t, err)
		assert.NotZero(t, flags&unix.O_NONBLOCK)

		next, err := Bind(r.config, sockets)
		require.NoError(t, err)
		defer next.Close()
		require.NoError(t, sockets[0].File.Close())
		assert.Equal(t, old.Addrs(), next.Addrs())
		r.session()
		assert.Zero(t, next.Stats().Listeners[0].Accepted, "it has accepted before Serve")

		old.Pause()
		queued := r.dialTCP()
		old.Serve()
		r.handshake(queued).send(cleanConnect)
		r.accept().expect(cleanConnect)

		old.Pause()
		queued = r.dialTCP()
		old.StopAccepting()
		next.Serve()
		r.handshake(queued).send(cleanConnect)
		r.accept().expect(cleanConnect)
		assert.EqualValues(t, 1, next.Stats().Listeners[0].Accepted)
		pass(device, broker, ping)
		_, err = old.Sockets()
		assert.ErrorIs(t, err, net.ErrClosed)
	})
}
