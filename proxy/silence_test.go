package proxy

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/rules"
)

// addUpstream lists a second broker behind the rig's own.
func (r *rig) addUpstream() *net.TCPListener {
	second := listenTCP(r.t, "127.0.0.1:0")
	r.listener.Upstream.URLs = append(r.listener.Upstream.URLs, r.path.upstream+"://"+second.Addr().String())
	return second
}

// ask sends a CONNECT, which the broker reads and does not answer yet.
func (r *rig) ask(parts ...[]byte) (device, broker *peer) {
	device = r.dial()
	device.send(parts[0])
	broker = r.accept()
	broker.expect(parts[0])
	for _, part := range parts[1:] {
		pass(device, broker, part)
	}
	return device, broker
}

// letTimeRunOut ends the wait that the oldest connection has at its start.
func (r *rig) letTimeRunOut(wait time.Duration) {
	require.True(r.t, r.inspect(func(c *relay) bool {
		if c.timers != nil {
			c.timers.postpone(-wait)
		}
		c.tick()
		return true
	}))
}

func (r *rig) letDialTimeoutRunOut() { r.letTimeRunOut(r.server.limits.DialTimeout) }

func TestSilentBrokerIsDownAndGetsNoNewConnection(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor)
		r.config.Limits.DialTimeout = time.Hour // or a probe could be taken for the last device
		first, second := r.broker, r.addUpstream()
		waiting, hung := r.start().ask(lastingConnect[:1], lastingConnect[1:], reading(1, false))
		r.letDialTimeoutRunOut()
		assert.Equal(t, UpstreamStats{URL: r.listener.Upstream.URLs[0], Dials: 1, Unanswered: 1}, r.stats().Upstreams[0])
		assert.Contains(t, r.logged(), "the broker answers nobody; new connections go to the next")

		r.broker = second
		r.session()
		r.session()
		assert.EqualValues(t, 2, r.stats().Upstreams[1].Dials, "nothing is replayed")

		pass(hung, waiting, connack)
		assert.True(t, r.stats().Upstreams[0].Up)
		assert.Contains(t, r.logged(), "the broker answers again")
		r.broker = first
		r.session()
	})
}

func TestBrokerIsNotDownForOneDevice(t *testing.T) {
	for name, play := range map[string]func(r *rig){
		"another CONNECT is answered": func(r *rig) {
			r.ask(lastingConnect)
			r.session()
		},
		"another connection is closed": func(r *rig) {
			r.ask(lastingConnect)
			device, broker := r.ask(cleanConnect)
			broker.finish()
			device.expectEOF()
		},
		"the CONNECT is not whole": func(r *rig) { r.ask(cleanConnect[:len(cleanConnect)-1]) },
		"it is no CONNECT":         func(r *rig) { r.ask(ping) },
	} {
		t.Run(name, func(t *testing.T) {
			onPaths(t, plainPaths, func(t *testing.T, p path) {
				r := newRig(t, p, rules.Monitor).start()
				play(r)
				r.letDialTimeoutRunOut()
				assert.True(t, r.stats().Upstreams[0].Up)
			})
		})
	}
}

func TestSilenceIsNoticedAfterTheDeviceHasLeftAndEndsWithAProbe(t *testing.T) {
	onPaths(t, plainPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor)
		// DialTimeout is also the time between two probes, and all the time that one has.
		r.config.Limits = Limits{DialTimeout: 2 * time.Second, CloseTimeout: 10 * time.Millisecond}
		first, second := r.broker, r.addUpstream()
		device, hung := r.start().ask(cleanConnect)
		device.finish()
		hung.expectEOF()
		for range 3 {
			r.letTimeRunOut(backlogTimeoutFactor * r.config.Limits.CloseTimeout)
		}
		r.letDialTimeoutRunOut()
		assert.Contains(t, r.logged(), "the broker answers nobody")
		r.broker = second
		r.session()

		silence := &r.server.listeners[0].upstream.brokers[0].silence
		probe := acceptTCP(t, first)
		probe.expectEOF()
		assert.False(t, silence.claimTry(), "it has yet to show that it runs")
		probe.finish()
		r.await("the probe", func() bool {
			silence.mu.Lock()
			defer silence.mu.Unlock()
			return silence.running
		})
		r.broker = first
		r.session()
		assert.True(t, r.stats().Upstreams[0].Up)
	})
}

func TestLoneDeviceIsNotSentToASilentBrokerTwiceRunning(t *testing.T) {
	var s silence
	var tries []bool
	for range 4 {
		s.running = true
		tries = append(tries, s.claimTry())
	}
	assert.Equal(t, []bool{false, true, false, true}, tries)
}

func TestSilentAddressOfANameGoesLast(t *testing.T) {
	one, two := netip.MustParseAddr("127.0.0.1"), netip.MustParseAddr("127.0.0.2")
	b := newBroker(endpoint{host: "broker", port: 1883})
	addrs := b.setAddrs([]netip.Addr{one, two})
	b.avoid(addrs[0])
	b.avoid(addrs[0])
	again := b.setAddrs([]netip.Addr{one, two})
	assert.Same(t, addrs[1], again[0])
	assert.Same(t, addrs[0], again[1])
}

func TestOneDevicesRefusedUpgradeIsNoOutage(t *testing.T) {
	onPaths(t, onBothTransports(wsPath), func(t *testing.T, p path) {
		for status, want := range map[int]struct{ up, triesNext bool }{
			http.StatusUnauthorized:       {up: true},
			http.StatusForbidden:          {up: true},
			http.StatusNotFound:           {up: true, triesNext: true},
			http.StatusServiceUnavailable: {triesNext: true},
		} {
			r := newRig(t, p, rules.Monitor)
			first, second := r.broker, r.addUpstream()
			device := r.start().dial()
			device.send(cleanConnect)
			acceptTCP(t, first).send(fmt.Appendf(nil, "HTTP/1.1 %d No\r\n\r\n", status))
			if want.triesNext {
				r.broker = second
				r.accept().expect(cleanConnect)
			} else {
				device.expectCut()
				assert.Zero(t, r.stats().Upstreams[1].Dials)
			}
			stats := r.stats().Upstreams[0]
			assert.Equal(t, want.up, stats.Up, status)
			assert.Equal(t, want.up, stats.Denied == 1 && stats.Failures == 0, status)
			assert.Zero(t, r.stats().Unreachable)
		}
	})
}
