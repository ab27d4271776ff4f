package proxy

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

func visitInLoop(c *relay, visit func()) { c.transport.(*loopConn).loop.post(visit) }

func blockLoops(s *Server) (resume func()) {
	resumed := make(chan struct{})
	for _, l := range s.loops.all {
		blocked := make(chan struct{})
		l.post(func() { close(blocked); <-resumed })
		<-blocked
	}
	return func() { close(resumed) }
}

func setLoopSendBuffer(c *relay, side, size int) error {
	return unix.SetsockoptInt(int(c.transport.(*loopConn).ends[side].fd), unix.SOL_SOCKET, unix.SO_SNDBUF, size)
}

func (p *peer) control(use func(fd int) error) {
	raw, err := p.tcp.SyscallConn()
	require.NoError(p.t, err)
	require.NoError(p.t, control(raw, use))
}

// dropInput makes a device's socket drop the data that reaches it, as a failing radio link does.
func (p *peer) dropInput() {
	keepHeader := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: 1}
	p.control(func(fd int) error {
		return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: 1, Filter: &keepHeader})
	})
}

func (r *rig) awaitDelivered(to rules.Side, want int) {
	r.t.Helper()
	oldest := (*link)(r.oldest())
	r.await(fmt.Sprint(want, " bytes delivered"), func() bool {
		got, known := oldest.Delivered(to)
		return known && got == uint64(want)
	})
}

// awaitWritten waits until the socket towards a side has taken this much in all.
func (r *rig) awaitWritten(to rules.Side, want int) {
	r.t.Helper()
	r.await(fmt.Sprint(want, " bytes written"), func() bool {
		return r.inspect(func(c *relay) bool { return c.bytes[to.Peer()].Load() == uint64(want) && !c.directions[to.Peer()].busy })
	})
}

func TestLinkCountsWhatTCPAcknowledged(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor).start()
		device, broker := r.session()
		r.awaitDelivered(rules.Client, len(connack))
		r.awaitDelivered(rules.Broker, len(cleanConnect))
		device.dropInput()
		for n := 1; n <= 3; n++ {
			broker.send(pong)
			r.awaitWritten(rules.Client, len(connack)+n*len(pong))
			r.awaitDelivered(rules.Client, len(connack))
		}
		broker.finish()
		r.await("the FIN", func() bool { return r.inspect(func(c *relay) bool { return c.directions[rules.Broker].finished() }) })
		r.awaitDelivered(rules.Client, len(connack))

		gone := (*link)(r.oldest())
		r.server.Close()
		_, known := gone.Delivered(rules.Client)
		assert.False(t, known, "a closed descriptor is not asked")
		gone.Wake()
	})
}

func TestLinkLeavesOutTheProxyHeader(t *testing.T) {
	onPaths(t, plainPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor)
		r.listener.TrustedProxies, r.listener.Upstream.ProxyHeader = loopback, 1
		device := r.start().dial()
		device.send(headerV1, cleanConnect)
		broker := r.accept()
		broker.expect(headerV1, cleanConnect)
		r.awaitDelivered(rules.Broker, len(cleanConnect))
		broker.dropInput()
		device.send(ping)
		r.awaitWritten(rules.Broker, len(cleanConnect)+len(ping))
		r.awaitDelivered(rules.Broker, len(cleanConnect))
	})
}

func TestLinkLeavesOutAWriteThatFailed(t *testing.T) {
	t.Parallel()
	listener := listenTCP(t, "127.0.0.1:0")
	conn, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	ours := newPeer(t, conn)
	acceptTCP(t, listener).reset()
	ours.expectCut()

	sock := newSocket(ours.tcp, func() {})
	sock.countMQTT(len(pong))
	_, err = sock.Write(pong)
	require.Error(t, err)
	acked, known := sock.acked()
	assert.True(t, known)
	assert.Zero(t, acked)
}

func TestOffsetMapNeverErrsLow(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var l offsetMap
		var mqttAt []uint64 // for each byte on the wire, the MQTT bytes up to and with it
		for _, size := range rapid.SliceOfN(rapid.IntRange(1, 20), 1, 80).Draw(t, "writes") {
			before, overhead := l.mqtt, rapid.IntRange(0, 9).Draw(t, "overhead")
			l.addWrite(size)
			l.addWire(size + overhead)
			for i := range size + overhead {
				mqttAt = append(mqttAt, before+uint64(max(i+1-overhead, 0)))
			}
		}
		for i, truth := range mqttAt {
			if got := l.delivered(uint64(len(mqttAt) - i - 1)); got < truth || got > l.mqtt {
				t.Fatalf("%d bytes arrived, and the ledger says %d", truth, got)
			}
		}
	})
}

func TestLostAckIsFound(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		for _, fate := range []string{"arrives", "reset", "taken over"} {
			r := newRig(t, p, rules.Monitor)
			r.setWait(0)
			device, broker := r.start().connect(lastingConnect, connack)
			pass(device, broker, reading(7, false))
			r.awaitDelivered(rules.Client, len(connack))
			if fate == "arrives" {
				pass(broker, device, puback7)
				r.awaitDelivered(rules.Client, len(connack)+len(puback7))
			} else {
				device.dropInput()
				broker.send(puback7)
				r.awaitWritten(rules.Client, len(connack)+len(puback7))
				r.awaitDelivered(rules.Client, len(connack))
			}
			if fate != "taken over" {
				device.reset()
				broker.expectEOF()
				broker.finish()
				r.awaitOpen(0)
			}
			device, broker = r.connect(lastingConnect, resumedConnack)
			pass(device, broker, reading(8, false))
			if fate == "arrives" {
				assert.Empty(t, r.found())
			} else {
				r.await("the finding", func() bool { return len(r.found()) > 0 })
				assert.Equal(t, []string{"resend-new-id"}, r.foundRules(), fate)
			}
		}
	})
}

func TestReaderThatNeverReadsDoesNotOutliveItsSender(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor)
		r.config.Limits.CloseTimeout = 10 * time.Millisecond
		device, broker := r.start().session()
		stop := r.stall(rules.Broker, broker, bulk(0, 50_000))
		time.Sleep(2 * backlogTimeoutFactor * r.config.Limits.CloseTimeout)
		pass(device, broker, ping) // a slow reader alone has no deadline
		broker.reset()
		<-stop()
		r.awaitOpen(0)
		assert.EqualValues(t, 1, r.server.Stats().LimitsReached["close_timeout"])
	})
}

func TestDeviceThatVanishesWithABacklogIsReleased(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor)
		r.config.Limits.CloseTimeout = 100 * time.Millisecond
		device, broker := r.start().connect(briskConnect, connack)
		stop := r.stall(rules.Broker, broker, bulk(0, 50_000))
		var lastSent time.Time
		for range 3 {
			time.Sleep(2 * r.config.Limits.CloseTimeout)
			lastSent = time.Now()
			pass(device, broker, ping)
		}
		r.awaitOpen(0)
		<-stop()
		assert.GreaterOrEqual(t, time.Since(lastSent), 1500*time.Millisecond+r.config.Limits.CloseTimeout)
		assert.Contains(t, r.logged(), "takes and sends nothing")
		assert.EqualValues(t, 1, r.server.Stats().LimitsReached["close_timeout"])
	})
}

// Two devices of one loop have input at once. The first one's is costly, and ends in a fault.
func TestCostlyReadDoesNotTakeAWholeTurn(t *testing.T) {
	t.Parallel()
	r := newRig(t, loopPath, rules.Monitor)
	record := r.options.Report
	r.options.Report = func(f rules.Finding) { time.Sleep(maxTurn); record(f) }
	r.start()
	var costly, other, costlyBroker *peer
	firstOfLoop := map[*loop][2]*peer{}
	for n := 0; costly == nil; n++ {
		id := fmt.Sprint(n)
		device, broker := r.connect(encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: id, Clean: true}}.Bytes(), connack)
		l := slices.Collect(r.server.registry.all())[n].transport.(*loopConn).loop
		costly, costlyBroker, other = firstOfLoop[l][0], firstOfLoop[l][1], device
		firstOfLoop[l] = [2]*peer{device, broker}
	}
	flood := slices.Concat(pong, bulk(0, largestSlice), pong, bulk(0, largestSlice), pong)
	resume := blockLoops(r.server)
	costly.send(flood)
	other.send(pong)
	resume()
	costlyBroker.expect(flood)
	r.await("the findings", func() bool { return len(r.found()) == 4 })
	found := r.found()
	assert.Equal(t, costly.tcp.LocalAddr().String(), found[3].ClientAddr.String(), "the other device came in between")
	for _, l := range r.server.loops.all {
		done := make(chan bool)
		l.post(func() { done <- l.backlogged == 0 && len(l.unread) == 0 })
		assert.True(t, <-done, "nothing stays kept")
	}
}

func TestIdleConnectionIsSmall(t *testing.T) {
	t.Parallel()
	assert.LessOrEqual(t, int(unsafe.Sizeof(loopConn{})), 256, "the allocator's next size is 288")
	r := newRig(t, loopPath, rules.Monitor).start()
	r.session()
	// A dial that had to wait leaves a timer until the next check.
	r.await("nothing to be kept", func() bool {
		return r.inspect(func(c *relay) bool { return c.timers == nil && c.held == nil && c.info == nil })
	})
}

func TestSourceAddressesTakeTurns(t *testing.T) {
	onPaths(t, plainPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor)
		sources := []netip.Addr{netip.MustParseAddr("127.0.0.2"), netip.MustParseAddr("127.0.0.3")}
		r.listener.Upstream.SourceAddrs = sources
		r.start()
		var seen []netip.Addr
		for range sources {
			_, broker := r.session()
			seen = append(seen, addrPortOf(broker.tcp.RemoteAddr()).Addr())
		}
		assert.ElementsMatch(t, sources, seen)
	})
}

func TestBrokerThatDropsOurSYNTimesOut(t *testing.T) {
	onPaths(t, plainPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor)
		deaf := listenTCP(t, "127.0.0.1:0")
		raw, err := deaf.SyscallConn()
		require.NoError(t, err)
		dropAll := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}
		require.NoError(t, control(raw, func(fd int) error {
			return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: 1, Filter: &dropAll})
		}))
		r.listener.Upstream.URLs = append([]string{deaf.Addr().String()}, r.listener.Upstream.URLs...)
		r.config.Limits.DialTimeout = time.Second // the second dial has no more
		device := r.start().dial()
		device.send(cleanConnect)
		r.await("the dial", func() bool { return r.paused(rules.Client) || r.stats().Upstreams[0].Failures > 0 })
		device.send(disconnect)
		device.finish()
		broker := r.accept()
		broker.expect(cleanConnect, disconnect)
		broker.expectEOF()
		assert.Contains(t, r.logged(), "i/o timeout")
	})
}

func TestKeepAliveIsOffUnlessAskedFor(t *testing.T) {
	onPaths(t, plainPaths, func(t *testing.T, p path) {
		for keepAlive, want := range map[time.Duration]int{0: 0, time.Minute: 1} {
			r := newRig(t, p, rules.Monitor)
			r.listener.KeepAlive = keepAlive
			r.start().session()
			check := func(fd int) error {
				on, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE)
				assert.Equal(t, want, on)
				noDelay, _ := unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY)
				assert.Equal(t, 1, noDelay)
				return err
			}
			require.True(t, r.inspect(func(c *relay) bool {
				if s, ok := c.transport.(*stream); ok {
					return control(s.sockets[rules.Client].Load().raw, check) == nil
				}
				return check(int(c.transport.(*loopConn).ends[rules.Client].fd)) == nil
			}))
		}
	})
}

func TestDiallingAnInterceptingPortIsALoop(t *testing.T) {
	onPaths(t, plainPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor)
		r.listener.Intercept, r.listener.Upstream = Redirect, Upstream{}
		device := r.start().dial()
		device.send(cleanConnect)
		device.expectCut()
		assert.EqualValues(t, 1, r.stats().Accepted)
		assert.EqualValues(t, 1, r.stats().Loops)
	})
}

func openDescriptors(t *testing.T) int {
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	return len(entries)
}

// It counts for the whole process, so it runs alone.
func TestNothingOutlivesItsConnection(t *testing.T) {
	for _, p := range allPaths {
		r := newRig(t, p, rules.Enforce)
		unstarted := openDescriptors(t)
		r.start()
		descriptors, goroutines := openDescriptors(t), runtime.NumGoroutine()
		endings := []func(device, broker *peer){
			func(device, _ *peer) { device.finish() },
			func(_, broker *peer) { broker.finish() },
			func(device, _ *peer) { device.send(cleanConnect) },
			func(device, _ *peer) { require.NoError(t, device.tcp.SetLinger(0)) },
		}
		var sockets []net.Conn
		for _, end := range endings {
			device, broker := r.session()
			for deadline := time.Now().Add(testTimeout); !p.portable && runtime.NumGoroutine() > goroutines; time.Sleep(time.Millisecond) {
				require.True(t, time.Now().Before(deadline), "%s: an idle connection holds a goroutine", p)
			}
			end(device, broker)
			sockets = append(sockets, device.tcp, broker.tcp)
		}
		for _, socket := range sockets {
			require.NoError(t, socket.Close())
		}
		for deadline := time.Now().Add(testTimeout); openDescriptors(t) > descriptors || runtime.NumGoroutine() > goroutines; {
			require.True(t, time.Now().Before(deadline), "%s: a descriptor or a goroutine is left", p)
			time.Sleep(time.Millisecond)
		}
		r.server.Close()
		assert.Equal(t, unstarted, openDescriptors(t), p)
	}
}
