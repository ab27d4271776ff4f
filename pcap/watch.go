package pcap

import (
	"context"
	"fmt"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/capture"
)

// Watch judges the traffic that passes a network interface, or all of them if it is "any", until ctx
// ends, and then returns nil. It needs Linux and CAP_NET_RAW. The interface is promiscuous
// meanwhile. Frames that the kernel drops are counted, and are gaps like those of a file.
//
// If ready is not nil, it is called once the capture runs.
func (a *Analyzer) Watch(ctx context.Context, name string, ready func()) error {
	tap, err := capture.OpenTap(name)
	if err != nil {
		return fmt.Errorf("capturing on %q: %w", name, err)
	}
	defer tap.Close()
	if ready != nil {
		ready()
	}
	if err := a.watch(ctx, name, tap); err != nil {
		return fmt.Errorf("capturing on %q: %w", name, err)
	}
	return nil
}

func (a *Analyzer) watch(ctx context.Context, name string, tap capture.Tap) error {
	a.setTimeouts(liveTimeouts)
	number := uint64(len(a.summary.Files)) << frameBits
	a.summary.Files = append(a.summary.Files, name)
	var f capture.Frame
	var polled, stopped int64
	defer a.countDrops(tap)
	for {
		// What the kernel holds at the end was captured in time, and is still read.
		if stopped == 0 && ctx.Err() != nil {
			stopped = time.Now().UnixNano()
		}
		got, err := tap.Next(&f)
		switch {
		case err != nil:
			return err
		case stopped != 0 && (!got || f.Time > stopped):
			return nil
		case !got:
			f.Time = time.Now().UnixNano()
		}
		if !got || f.Time-polled > int64(capture.PollInterval) || f.Time < polled {
			polled = f.Time
			a.countDrops(tap)
		}
		if got {
			number++
			a.frame(&f, number)
			continue
		}
		a.clock.frame = f.Time
		a.flows.allowSweep()
		a.passTime()
	}
}

// countDrops asks the kernel for its drops. After one, no silent connection runs a timer until its next
// segment shows whether it lost anything.
func (a *Analyzer) countDrops(tap capture.Tap) {
	if drops := tap.Drops(); drops > 0 {
		a.omit(droppedFrames, drops)
		a.clock.missedUntil = time.Now().UnixNano()
	}
}
