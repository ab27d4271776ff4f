package proxy

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/rules"
)

// observe must come before start. Its result waits for the next event of a kind.
func (r *rig) observe() (next func(rules.Event) rules.Activity) {
	events := make(chan rules.Activity, 16)
	r.options.Observer = rules.ActivityFunc(func(a rules.Activity) { events <- a })
	return func(kind rules.Event) rules.Activity {
		for {
			select {
			case a := <-events:
				if a.Event == kind {
					return a
				}
			case <-time.After(testTimeout):
				require.FailNow(r.t, "no event", kind)
			}
		}
	}
}

func ending(a rules.Activity) string { return fmt.Sprint(a.Close.Reason, " by ", a.Close.By) }

func TestConnectEventHasTheAddressThatTheBrokerSaw(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor)
		next := r.observe()
		_, broker := r.start().session()
		a := next(rules.Connect)
		assert.Equal(t, broker.tcp.RemoteAddr().String(), a.LocalAddr.String())
		assert.Equal(t, schemes[p.listen].secure, a.TLS)
	})
}

func TestCloseEventSaysWhoEndedTheConnectionAndHow(t *testing.T) {
	ends := map[string]func(r *rig, device, broker *peer){
		"closed by client":     func(_ *rig, device, _ *peer) { _ = device.tcp.CloseWrite() },
		"reset by client":      func(_ *rig, device, _ *peer) { device.reset() },
		"closed by broker":     func(_ *rig, _, broker *peer) { broker.finish() },
		"reset by broker":      func(_ *rig, _, broker *peer) { broker.reset() },
		"killed by proxy":      func(_ *rig, device, _ *peer) { device.send(cleanConnect) },
		"shutdown by proxy":    func(r *rig, _, _ *peer) { r.server.Close() },
		"disconnect by client": func(_ *rig, device, broker *peer) { pass(device, broker, disconnect); device.reset() },
	}
	onPaths(t, allPaths, func(t *testing.T, p path) {
		for want, end := range ends {
			r := newRig(t, p, rules.Enforce)
			next := r.observe()
			device, broker := r.start().session()
			if end(r, device, broker); want != "closed by broker" && want != "reset by broker" {
				broker.expectCut()
				_ = broker.tcp.Close()
			}
			assert.Equal(t, want, ending(next(rules.Close)))
		}
	})
}

// The system reports a reset once. Here a blocked write may get it, and leave the read a plain end.
func TestResetThatMeetsAWriteIsStillAReset(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor)
		next := r.observe()
		device, broker := r.start().session()
		r.shrinkSendBuffers()
		sent := broker.sendAsync(bulk(0, 1_000_000), bulk(0, 1_000_000))
		r.await("a blocked write", func() bool { return r.paused(rules.Broker) })
		device.reset()
		require.NoError(t, sent())
		broker.expectEOF()
		_ = broker.tcp.Close()
		assert.Equal(t, "reset by client", ending(next(rules.Close)))
	})
}

func TestCloseOfTheProxysOwnGivesItsCause(t *testing.T) {
	onPaths(t, plainPaths, func(t *testing.T, p path) {
		for cause, first := range map[string][]byte{"no broker could be reached": cleanConnect, "no CONNECT came in time": cleanConnect[:5]} {
			r := newRig(t, p, rules.Monitor)
			whole := len(first) == len(cleanConnect)
			if whole {
				r.listener.Upstream.URLs = []string{testbed.FreeAddr(t)}
			}
			next := r.observe()
			if r.start().dial().send(first); !whole {
				r.accept()
				r.letTimeRunOut(r.server.limits.ConnectTimeout)
			}
			a := next(rules.Close)
			assert.Equal(t, []string{"closed by proxy", cause}, []string{ending(a), a.Close.Cause})
		}
	})
}
