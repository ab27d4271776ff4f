//go:build real && linux

package proxy

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

// program is the real binary in front of a scripted broker.
type program struct {
	*testbed.Proxy
	t      *testing.T
	broker *net.TCPListener
}

func startProgram(t *testing.T, p path) *program {
	broker := listenTCP(t, "127.0.0.1:0")
	options := testbed.ProxyOptions{Upstream: broker.Addr().String(), Mode: "enforce", Config: fmt.Sprintf("portable: %t\n", p.portable)}
	return &program{testbed.StartProxy(t, options), t, broker}
}

func (p *program) dial() *peer {
	return p.withLongDeadline(newPeer(p.t, testbed.Local.Dial(p.t, p.Addr)))
}

func (p *program) withLongDeadline(end *peer) *peer {
	require.NoError(p.t, end.tcp.SetDeadline(time.Now().Add(3*testbed.Patience)))
	return end
}

func (p *program) session(id string) (device, broker *peer) {
	device = p.dial()
	device.send(connectAs(id))
	broker = p.withLongDeadline(acceptTCP(p.t, p.broker))
	broker.expect(connectAs(id))
	pass(broker, device, connack)
	return device, broker
}

// declare starts a QoS 1 PUBLISH with this much payload.
func declare(payload int) []byte {
	header := append(encode.AppendString(nil, "big"), 0, 1)
	return append(encode.AppendVarint([]byte{0x32}, len(header)+payload), header...)
}

// fill writes until the sockets on the way are full.
func fill(sender *peer) {
	for {
		require.NoError(sender.t, sender.tcp.SetWriteDeadline(time.Now().Add(300*time.Millisecond)))
		if _, err := sender.Write(noise()); err != nil {
			require.ErrorIs(sender.t, err, os.ErrDeadlineExceeded)
			return
		}
	}
}

func TestMemoryFollowsNeitherLengthsNorPayloads(t *testing.T) {
	onPaths(t, plainPaths, func(t *testing.T, p path) {
		const mostDeclared = 268_435_455 - 7
		warden := startProgram(t, p)
		device, broker := warden.session("huge")
		idle := warden.Descriptors() - 2
		peers := []*peer{device, broker}

		for i := range 1000 {
			device, broker := warden.session(fmt.Sprint("declares-", i))
			pass(device, broker, declare(mostDeclared), noise()[:20_000])
			peers = append(peers, device, broker)
		}
		stalled, flooding := warden.session("stalls")
		flooding.send(declare(mostDeclared))
		fill(flooding)
		peers = append(peers, stalled, flooding)

		sent, received := sha256.New(), sha256.New()
		pieces := []io.Reader{bytes.NewReader(declare(200 << 20))}
		for range 200 {
			pieces = append(pieces, bytes.NewReader(noise()))
		}
		go func() {
			_, _ = io.Copy(io.MultiWriter(sent, device), io.MultiReader(pieces...))
			_ = device.CloseWrite()
		}()
		n, err := io.Copy(received, broker)
		require.NoError(t, err)
		assert.Greater(t, n, int64(200<<20))
		assert.Equal(t, sent.Sum(nil), received.Sum(nil))

		_, peak := warden.Resident()
		t.Logf("peak resident memory: %d MiB", peak>>20)
		assert.Less(t, peak, 100<<20)
		for _, end := range peers {
			require.NoError(t, end.tcp.Close())
		}
		testbed.Await(t, "the descriptors to be closed", func() bool { return warden.Descriptors() <= idle })
		for _, finding := range warden.Finish() {
			assert.Equal(t, "packet-incomplete", finding.Rule, "most devices have left in the middle of a packet")
		}
	})
}

func TestRunningOutOfDescriptorsNeitherSpinsNorEnds(t *testing.T) {
	onPaths(t, plainPaths, func(t *testing.T, p path) {
		warden := startProgram(t, p)
		device, broker := warden.session("early")
		var normal unix.Rlimit
		require.NoError(t, unix.Prlimit(warden.PID(), unix.RLIMIT_NOFILE, nil, &normal))
		undialled := warden.dial()
		before := warden.Descriptors()
		require.NoError(t, unix.Prlimit(warden.PID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(before + 4), Max: normal.Max}, nil))
		for range 20 {
			warden.dial()
		}
		warden.AwaitLog("out of file descriptors")
		undialled.send(connectAs("undialled"))
		undialled.expectCut()

		used := warden.CPU()
		time.Sleep(time.Second)
		assert.Less(t, warden.CPU()-used, 100*time.Millisecond, "processor time spent in one second")
		pass(device, broker, ping)
		pass(broker, device, pong)

		require.NoError(t, unix.Prlimit(warden.PID(), unix.RLIMIT_NOFILE, &normal, nil))
		warden.session("late")
		assert.NotContains(t, warden.Output(), "cannot reach the broker")
		assert.Empty(t, warden.Finish())
	})
}
