package fleet

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

func TestNoCountIsLostWhileDevicesFightOverNamesAndReadersLook(t *testing.T) {
	const players, rounds = 4, 100
	path := newPath(t)
	r := start(t, path)
	ctx, stop := context.WithCancel(t.Context())
	var playing, looking sync.WaitGroup
	looking.Go(func() {
		trace := r.Table().Trace("dev0")
		defer trace.Close()
		for ctx.Err() == nil {
			trace.Read(ctx.Done(), nil)
			r.Table().Overview()
			r.Table().Expire(time.Time{})
			for _, d := range r.Table().All() {
				r.Timeline(ctx, &d, time.Time{}, 5)
			}
		}
	})
	for player := range players {
		e := *r.Engine
		for range player {
			e.From = e.From.Next()
		}
		playing.Go(func() {
			for i := range rounds {
				name := fmt.Sprint("dev", i%3)
				c := e.Connect(name).Publish("t", "1", fmt.Sprint(i)).Send(zeroID)
				e.Ask(encode.Connect{ClientID: name}).Send(zeroID).Refuse(5)
				c.HangUp(rules.Broker)
			}
		})
	}
	playing.Wait()
	stop()
	looking.Wait()
	assert.Zero(t, r.Table().Online())
	require.NoError(t, r.stop())

	var total devices.Device
	for _, d := range start(t, path).Table().All() {
		total.ConnectionCount += d.ConnectionCount
		total.RefusalCount += d.RefusalCount
		total.FromClient.Messages += d.FromClient.Messages
	}
	assert.Equal(t, devices.Device{
		ConnectionCount: players * rounds, RefusalCount: players * rounds, FromClient: devices.Traffic{Messages: 3 * players * rounds},
	}, total)
}
