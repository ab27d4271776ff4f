//go:build real

package interop

import (
	"bufio"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// linkDown is how long a failed link stays up in the eyes of its device. The application tries again meanwhile.
const linkDown = ackTimeout * 4 / 3

// cutLink stands between one device and the proxy, and fails during every second reading: at its PUBLISH or its
// PUBREL. Either that packet is lost or, twice as often, its answer, which the device's TCP then does not
// acknowledge. Half the time the proxy gets a reset, and otherwise it never learns of the end.
type cutLink struct {
	t        *testing.T
	profile  profile
	upstream string
	addr     string
	cuts     atomic.Int32

	mu     sync.Mutex
	random *rand.Rand
	// latest is the highest reading so far, and failAt the type of the next packet at which to fail, or 0.
	latest int
	failAt decode.Type
}

// failure is one way in which a link fails.
type failure struct{ packetLost, reset bool }

func startCutLink(t *testing.T, p profile, upstream string, seed uint64) *cutLink {
	listener := testbed.Local.Listen(t, "127.0.0.1:0")
	l := &cutLink{t: t, profile: p, upstream: upstream, addr: listener.Addr().String(), random: rand.New(rand.NewPCG(*linkSeed, seed)), latest: -1}
	go func() {
		for {
			device, err := listener.Accept()
			if err != nil {
				return
			}
			go l.carry(device)
		}
	}()
	return l
}

func (l *cutLink) carry(device net.Conn) {
	defer testbed.Reset(device)
	proxy, err := net.Dial("tcp", l.upstream)
	if err != nil {
		return
	}
	var down atomic.Bool
	go func() {
		if _, _ = io.Copy(device, proxy); !down.Load() {
			_ = device.Close()
		}
		_ = proxy.Close()
	}()
	for reader := bufio.NewReader(device); ; {
		packet, err := testbed.ReadPacket(reader, nil)
		if err != nil {
			_ = proxy.Close()
			return
		}
		if f, fails := l.failsAt(packet); fails {
			down.Store(true)
			l.fail(f, proxy, packet)
			return
		}
		_, _ = proxy.Write(packet) // If it fails, so does the copy.
	}
}

func (l *cutLink) failsAt(raw []byte) (f failure, fails bool) {
	var p decode.Packet
	(&decode.Decoder{Version: l.profile.Version}).Next(raw, &p)
	l.mu.Lock()
	defer l.mu.Unlock()
	if n, _ := strconv.Atoi(string(p.Payload)); p.Type == decode.Publish && n > l.latest {
		if l.latest = n; n%2 == 1 {
			l.failAt = []decode.Type{decode.Publish, decode.Pubrel}[l.random.IntN(int(l.profile.QoS))]
		}
	}
	if p.Type != l.failAt {
		return failure{}, false
	}
	l.failAt = 0
	return failure{packetLost: l.random.IntN(3) == 0, reset: l.random.IntN(2) == 0}, true
}

func (l *cutLink) fail(f failure, proxy net.Conn, packet []byte) {
	l.cuts.Add(1)
	if !assert.NoError(l.t, testbed.Deafen(proxy)) {
		return
	}
	if !f.packetLost {
		_, _ = proxy.Write(packet) // If it fails, the link is down all the same.
	}
	if time.Sleep(linkDown); f.reset {
		testbed.Reset(proxy)
	}
}
