package proxy

import (
	"context"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

var briskConnect = encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: "brisk", Clean: true, KeepAlive: 1}}.Bytes()

// standStill stops the process's clock, and with it every stream, and each event loop.
func (r *rig) standStill(pause time.Duration) {
	r.server.clock.mu.Lock()
	defer r.server.clock.mu.Unlock()
	resume := blockLoops(r.server)
	defer resume()
	time.Sleep(pause)
}

func TestOurOwnPauseCountsForNoTimeout(t *testing.T) {
	onPaths(t, onBothTransports(loopPath, wsPath), func(t *testing.T, p path) {
		const timeout = 1500 * time.Millisecond
		r := newRig(t, p, rules.Monitor)
		r.config.Limits = Limits{ConnectTimeout: timeout, DialTimeout: timeout, CloseTimeout: timeout}
		brisk, briskBroker := r.start().connect(briskConnect, connack)
		leaving, leavingBroker := r.connect(connect5, connack5)
		leaving.finish()
		leavingBroker.expectEOF()
		waiting, waitingBroker := r.ask(encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: "waiting"}}.Bytes())
		r.dialTCP()
		r.awaitOpen(4)

		r.standStill(timeout + heartbeat)
		pass(brisk, briskBroker, ping)
		pass(waitingBroker, waiting, connack)
		pass(leavingBroker, leaving, bulk(decode.V5, 1))
		assert.Empty(t, r.found())
		assert.Equal(t, 4, r.stats().Open)
		assert.Zero(t, r.stats().Upstreams[0].Unanswered)
		assert.NotContains(t, r.logged(), `"warn"`)
	})
}

func TestTimeoutOfADialLeavesOutAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var clock processClock
		defer clock.start()()
		const timeout, pause = 50 * time.Millisecond, 100 * time.Millisecond
		start := time.Now()
		ctx, cancel := clock.withTimeout(t.Context(), timeout)
		defer cancel()
		clock.paused.Add(int64(pause))
		<-ctx.Done()
		require.ErrorIs(t, context.Cause(ctx), os.ErrDeadlineExceeded)
		assert.Equal(t, timeout+pause, time.Since(start))
	})
}
