package proxy

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

func TestNoConnectionIsClosedBeforeItsTurnOrLeftAfterIt(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		const count, over = 8, 400 * time.Millisecond
		r := newRig(t, p, rules.Strict).start()
		var brokers []*peer
		for i := range count {
			_, broker := r.connect(encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: fmt.Sprint("dev", i), Clean: true}}.Bytes(), connack)
			brokers = append(brokers, broker)
		}
		// Loops that are slow to close must not bring the later turns forward.
		r.server.StopAccepting()
		time.AfterFunc(over/2, blockLoops(r.server))
		start := time.Now()
		var closing sync.WaitGroup
		closing.Go(func() { r.server.CloseGradually(t.Context(), over) })
		for i, broker := range brokers {
			broker.expectCut()
			assert.GreaterOrEqual(t, time.Since(start), time.Duration(i+1)*over/count-time.Millisecond)
		}
		closing.Wait()
		assert.False(t, r.server.Ready())
		assert.Empty(t, r.found())
	})
}

func TestAGradualCloseEndsTheOldestWhileTheOthersGoOn(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor).start()
		_, oldest := r.session()
		device, broker := r.session()
		// To the server it is as if 100,000 more were in their handshakes, so the first turn comes soon.
		const others = 100_000
		r.server.open.Add(others)
		ctx, cancel := context.WithCancel(t.Context())
		var closing sync.WaitGroup
		closing.Go(func() { r.server.CloseGradually(ctx, others*time.Second) })
		oldest.expectCut()
		r.server.open.Add(-others)
		pass(device, broker, ping)
		cancel()
		closing.Wait()
		pass(broker, device, pong)
	})
}
