package proxy

import (
	"crypto/tls"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

const testTimeout = 20 * time.Second

func TestMain(m *testing.M) {
	testbed.RunParallel(8)
	goleak.VerifyTestMain(m)
}

// cheaply picks a curve that is written in assembly, which the race detector does not slow.
func cheaply(config *tls.Config) *tls.Config {
	config.CurvePreferences = []tls.CurveID{tls.CurveP256}
	return config
}

// path is one way through the proxy.
type path struct {
	listen, upstream string
	portable         bool
}

func (p path) String() string {
	if p.portable {
		return "portable-" + p.listen + "-" + p.upstream
	}
	return p.listen + "-" + p.upstream
}

var (
	loopPath   = path{listen: "mqtt", upstream: "mqtt"}
	tlsPath    = path{listen: "mqtts", upstream: "mqtts"}
	wsPath     = path{listen: "ws", upstream: "ws"}
	wssPath    = path{listen: "wss", upstream: "wss"}
	plainPaths = onBothTransports(loopPath)
	allPaths   = onBothTransports(loopPath, tlsPath, wsPath, wssPath)
)

func onBothTransports(paths ...path) (both []path) {
	for _, p := range paths {
		both = append(both, p, path{listen: p.listen, upstream: p.upstream, portable: true})
	}
	return both
}

func onPaths(t *testing.T, paths []path, test func(*testing.T, path)) {
	t.Parallel()
	for _, p := range paths {
		t.Run(p.String(), func(t *testing.T) {
			t.Parallel()
			test(t, p)
		})
	}
}

// rig is a proxy between scripted devices and a scripted broker.
type rig struct {
	t    *testing.T
	path path
	// These may be changed before start.
	config    Config
	listener  *Listener
	options   rules.Options
	brokerTLS *tls.Config

	server *Server
	broker *net.TCPListener
	ca     *testbed.CA
	// dialled is the listener that devices go to.
	dialled int
	log     testbed.Buffer

	mu       sync.Mutex
	findings []rules.Finding
}

// shared saves hundreds of rigs their keys. Its files end with the first test that needs it.
var shared struct {
	once   sync.Once
	ca     *testbed.CA
	server tls.Certificate
}

func newRig(t *testing.T, p path, mode rules.Mode) *rig {
	r := &rig{t: t, path: p, broker: listenTCP(t, "127.0.0.1:0")}
	r.options = rules.Options{Policy: rules.Policy{Mode: mode}, Report: func(f rules.Finding) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.findings = append(r.findings, f)
	}}
	r.config = Config{Log: zerolog.New(&r.log), Portable: p.portable, Listeners: []Listener{{
		Name: "main", URL: p.listen + "://127.0.0.1:0",
		Upstream: Upstream{URLs: []string{p.upstream + "://" + r.broker.Addr().String()}},
	}}}
	r.listener = &r.config.Listeners[0]
	if schemes[p.listen].secure || schemes[p.upstream].secure {
		shared.once.Do(func() {
			shared.ca = testbed.NewCA(t)
			shared.server = shared.ca.Server(t).TLS
		})
		r.ca, r.brokerTLS = shared.ca, &tls.Config{Certificates: []tls.Certificate{shared.server}}
	}
	if schemes[p.listen].secure {
		r.listener.TLS = r.brokerTLS.Clone()
	}
	if schemes[p.upstream].secure {
		r.listener.Upstream.TLS = cheaply(&tls.Config{RootCAs: r.ca.Pool})
	}
	return r
}

func listenTCP(t *testing.T, addr string) *net.TCPListener {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	listener, err := config.Listen(t.Context(), "tcp", addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener.(*net.TCPListener)
}

func (r *rig) start() *rig {
	var err error
	r.config.Engine, err = rules.New(r.options)
	require.NoError(r.t, err)
	r.server, err = Start(r.config)
	require.NoError(r.t, err)
	r.t.Cleanup(func() {
		r.server.Close()
		assert.Zero(r.t, r.server.open.Load(), "connections left")
		assert.Empty(r.t, r.server.Connections(0))
		assert.Empty(r.t, r.server.addresses.open)
		if !strings.Contains(r.t.Name(), "Panic") {
			assert.Zero(r.t, r.server.Stats().Panics)
		}
		if r.t.Failed() {
			r.t.Log(r.logged())
		}
	})
	return r
}

func (r *rig) logged() string { return r.log.String() }

func (r *rig) found() []rules.Finding {
	r.mu.Lock()
	defer r.mu.Unlock()
	return append([]rules.Finding(nil), r.findings...)
}

func (r *rig) foundRules() []string {
	var names []string
	for _, f := range r.found() {
		names = append(names, f.Rule)
	}
	return names
}

func (r *rig) stats() ListenerStats { return r.server.Stats().Listeners[0] }

func (r *rig) await(what string, done func() bool) {
	r.t.Helper()
	require.Eventually(r.t, done, testTimeout, time.Millisecond, what)
}

func (r *rig) awaitLog(text string) {
	r.t.Helper()
	r.await("log: "+text, func() bool { return strings.Contains(r.logged(), text) })
}

func (r *rig) awaitOpen(n int) {
	r.t.Helper()
	r.await("the count of open connections", func() bool { return r.stats().Open == n && r.server.open.Load() == int64(n) })
}

// dialTCP connects with none of the listener's handshakes.
func (r *rig) dialTCP() *peer {
	conn, err := net.Dial("tcp", r.server.Addrs()[r.dialled].String())
	require.NoError(r.t, err)
	return newPeer(r.t, conn)
}

func (r *rig) dial() *peer { return r.handshake(r.dialTCP()) }

func (r *rig) handshake(device *peer) *peer {
	if schemes[r.path.listen].secure {
		require.NoError(r.t, device.secure(tls.Client(device.tcp, cheaply(r.ca.ClientConfig()))))
	}
	if schemes[r.path.listen].websocket {
		require.NoError(r.t, device.upgrade("ws://device/mqtt", "mqtt"))
	}
	return device
}

func acceptTCP(t *testing.T, listener *net.TCPListener) *peer {
	t.Helper()
	require.NoError(t, listener.SetDeadline(time.Now().Add(testTimeout)))
	conn, err := listener.Accept()
	require.NoError(t, err)
	return newPeer(t, conn)
}

func (r *rig) accept() *peer {
	r.t.Helper()
	broker := acceptTCP(r.t, r.broker)
	if schemes[r.path.upstream].secure {
		require.NoError(r.t, broker.secure(tls.Server(broker.tcp, r.brokerTLS)))
	}
	if schemes[r.path.upstream].websocket {
		broker.grantUpgrade("mqtt")
	}
	return broker
}

// connect takes a device through CONNECT and CONNACK.
func (r *rig) connect(connect, connack []byte) (device, broker *peer) {
	r.t.Helper()
	device = r.dial()
	device.send(connect)
	broker = r.accept()
	broker.expect(connect)
	pass(broker, device, connack)
	return device, broker
}

func (r *rig) session() (device, broker *peer) { return r.connect(cleanConnect, connack) }

func pass(from, to *peer, packets ...[]byte) {
	from.t.Helper()
	from.send(packets...)
	to.expect(packets...)
}

var (
	cleanConnect   = encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: "dev", Clean: true}}.Bytes()
	lastingConnect = encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: "dev"}}.Bytes()
	connack        = encode.Packet{Type: decode.Connack}.Bytes()
	resumedConnack = encode.Packet{Type: decode.Connack, AckFlags: 1}.Bytes()
	connect5       = encode.Packet{Type: decode.Connect, Version: decode.V5, Connect: encode.Connect{ClientID: "dev", Clean: true}}.Bytes()
	connack5       = encode.Packet{Type: decode.Connack, Version: decode.V5}.Bytes()
	ping           = encode.Packet{Type: decode.Pingreq}.Bytes()
	pong           = encode.Packet{Type: decode.Pingresp}.Bytes()
	disconnect     = encode.Packet{Type: decode.Disconnect}.Bytes()
)

// reading is a QoS 1 PUBLISH whose content is always the same.
func reading(id uint16, dup bool) []byte {
	return encode.Packet{Type: decode.Publish, QoS: 1, ID: id, Dup: dup, Topic: "meter", Payload: []byte("41")}.Bytes()
}

var puback7 = encode.Packet{Type: decode.Puback, ID: 7}.Bytes()

var bulks sync.Map

// bulk is a QoS 0 PUBLISH whose payload shows any byte lost or moved. It is shared, since copies are slow
// under the race detector.
func bulk(version decode.Version, size int) []byte {
	packet, _ := bulks.LoadOrStore([2]int{int(version), size}, sync.OnceValue(func() []byte {
		return slices.Clip(encode.Packet{Type: decode.Publish, Version: version, Topic: "bulk", Payload: noise()[:size]}.Bytes())
	}))
	return packet.(func() []byte)()
}

func (r *rig) setWait(after time.Duration) {
	r.options.Policy.Rules = map[string]rules.Setting{"resend-new-id": {After: &after}}
}

func (r *rig) oldest() *relay {
	for c := range r.server.registry.all() {
		return c
	}
	return nil
}

// inspect looks at the oldest connection, from where its transport allows that.
func (r *rig) inspect(look func(*relay) bool) bool {
	c, result := r.oldest(), make(chan bool, 1)
	if c == nil {
		return false
	}
	visit := func() { result <- !c.done && look(c) }
	if s, ok := c.transport.(*stream); ok {
		s.guarded(visit)
	} else {
		visitInLoop(c, visit)
	}
	return <-result
}

// paused reports whether a slow reader has stopped a side for good, and not for a moment.
func (r *rig) paused(from rules.Side) bool {
	isPaused := func(c *relay) bool { return c.directions[from].paused }
	before := r.stats().Bytes[from]
	if !r.inspect(isPaused) {
		return false
	}
	time.Sleep(10 * time.Millisecond)
	return r.inspect(isPaused) && r.stats().Bytes[from] == before
}

// shrinkSendBuffers lets a little data stall the oldest connection.
func (r *rig) shrinkSendBuffers() {
	r.inspect(func(c *relay) bool {
		s, ok := c.transport.(*stream)
		for side := range c.directions {
			if ok {
				assert.NoError(r.t, s.sockets[side].Load().tcp.SetWriteBuffer(32<<10))
			} else {
				assert.NoError(r.t, setLoopSendBuffer(c, side, 32<<10))
			}
		}
		return true
	})
}
