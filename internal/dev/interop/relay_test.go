//go:build real

package interop

import (
	"bufio"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// relay stands between one device and the proxy, to force reconnects without root.
type relay struct {
	addr string

	mu    sync.Mutex
	pairs []*pair
}

// pair is one relayed connection. It is the writer towards the device.
type pair struct {
	device, proxy net.Conn
	deaf, missed  atomic.Bool
	// sent is what the proxy has been given.
	sent testbed.Buffer
}

func (p *pair) endsInPacket() bool {
	sent := p.sent.String()
	reader := bufio.NewReader(strings.NewReader(sent))
	for left := len(sent); left > 0; {
		packet, err := testbed.ReadPacket(reader, nil)
		if err != nil {
			return true
		}
		left -= len(packet)
	}
	return false
}

func (p *pair) Write(data []byte) (int, error) {
	if p.deaf.Load() {
		p.missed.Store(true)
		return len(data), nil
	}
	return p.device.Write(data)
}

func (p *pair) pump(to io.Writer, from net.Conn) {
	_, _ = io.Copy(to, from)
	_, _ = p.device.Close(), p.proxy.Close()
}

func startRelay(t *testing.T, upstream string) *relay {
	listener := testbed.Local.Listen(t, "127.0.0.1:0")
	r := &relay{addr: listener.Addr().String()}
	t.Cleanup(r.cut)
	go func() {
		for {
			device, err := listener.Accept()
			if err != nil {
				return
			}
			r.join(device, upstream)
		}
	}()
	return r
}

func (r *relay) join(device net.Conn, upstream string) {
	proxy, err := net.Dial("tcp", upstream)
	if err != nil {
		_ = device.Close()
		return
	}
	p := &pair{device: device, proxy: proxy}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pairs = append(r.pairs, p)
	go p.pump(io.MultiWriter(proxy, &p.sent), device)
	go p.pump(p, proxy)
}

func (r *relay) open() []*pair {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pairs
}

// cut closes the connections so far.
func (r *relay) cut() {
	for _, p := range r.open() {
		_ = p.device.Close()
	}
}

// hasCutPacket reports whether a cut fell inside a packet, as it can where a library writes one in pieces.
func (r *relay) hasCutPacket() bool {
	return slices.ContainsFunc(r.open(), (*pair).endsInPacket)
}

// cutDuring loses the broker's answers to what send sends, and then cuts.
func (r *relay) cutDuring(t *testing.T, send func()) {
	pairs := r.open()
	for _, p := range pairs {
		p.deaf.Store(true)
	}
	send()
	testbed.Await(t, "an answer to lose", func() bool {
		for _, p := range pairs {
			if p.missed.Load() {
				return true
			}
		}
		return false
	})
	r.cut()
}
