package pcap

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/capture"
	"github.com/mqttwarden/mqttwarden/internal/capture/synth"
)

// replayed is a tap that has some frames, and then stays silent until the watch ends.
type replayed struct {
	frames  []capture.Frame
	dropped uint64
	silent  func()
}

func (r *replayed) Next(f *capture.Frame) (bool, error) {
	if len(r.frames) == 0 {
		r.silent()
		return false, nil
	}
	*f, r.frames = r.frames[0], r.frames[1:]
	return true, nil
}

func (r *replayed) Drops() (n uint64) {
	n, r.dropped = r.dropped, 0
	return n
}

func (r *replayed) Close() {}

func TestALiveWaitEndsInSilenceUnlessFramesWereDropped(t *testing.T) {
	for dropped, want := range map[uint64]uint64{0: 1, 3: 0} {
		frames := form{}.frames(record(t, func(c *synth.Capture) {
			c.At(time.Now().Add(-3 * time.Second))
			accepted(c, deviceAddr, connack).Send(client, append(publish(7, "open"), publish(8, "open")...))
		}))
		ctx, stop := context.WithCancel(t.Context())
		o := analyzeWith(t, Options{}, func(a *Analyzer) error {
			err := a.watch(ctx, "eth0", &replayed{frames: frames, dropped: dropped, silent: stop})
			assert.Equal(t, want, a.summary.Findings, "a finding must not wait for the end")
			return err
		})
		require.NoError(t, o.err)
		assert.Equal(t, want, o.Findings)
		assert.Equal(t, dropped, o.omitted()["dropped_frames"])
	}
}
