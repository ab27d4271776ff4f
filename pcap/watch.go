package pcap

import (
	"context"
	"fmt"
	"time"
)

// A live interface counts its own drops, so there is little to wait for.
var livePatience = patience{
	reorder: int64(250 * time.Millisecond), silence: int64(500 * time.Millisecond), sweep: int64(250 * time.Millisecond),
	live: true,
}

// pollInterval is how often a live interface is asked for its drops, and the context for its end.
const pollInterval = 100 * time.Millisecond

// Watch judges the traffic that passes a network interface, or all of them if it is "any", until ctx
// ends, and then returns nil. It needs Linux and CAP_NET_RAW. The interface is promiscuous
// meanwhile. Frames that the kernel drops are counted, and are gaps like those of a file.
//
// If ready is not nil, it is called once the capture runs.
func (a *Analyzer) Watch(ctx context.Context, name string, ready func()) error {
	tap, err := openTap(name)
	if err != nil {
		return fmt.Errorf("capturing on %q: %w", name, err)
	}
	defer tap.close()
	if ready != nil {
		ready()
	}
	if err := a.watch(ctx, name, tap); err != nil {
		return fmt.Errorf("capturing on %q: %w", name, err)
	}
	return nil
}

// tap is a source of live frames.
type tap interface {
	// next waits for pollInterval at most, and reports whether a frame came.
	next(f *frame) (bool, error)
	// drops returns how many frames were dropped since the last call.
	drops() uint64
	close()
}

func (a *Analyzer) watch(ctx context.Context, name string, source tap) error {
	a.patience = livePatience
	number := uint64(len(a.summary.Files)) << frameBits
	a.summary.Files = append(a.summary.Files, name)
	var f frame
	var polled, stopped int64
	defer a.countDrops(source)
	for {
		// What the kernel holds at the end was captured in time, and is still read.
		if stopped == 0 && ctx.Err() != nil {
			stopped = time.Now().UnixNano()
		}
		got, err := source.next(&f)
		switch {
		case err != nil:
			return err
		case stopped != 0 && (!got || f.time > stopped):
			return nil
		case !got:
			f.time = time.Now().UnixNano()
		}
		if !got || f.time-polled > int64(pollInterval) || f.time < polled {
			polled = f.time
			a.countDrops(source)
		}
		if got {
			number++
			a.frame(&f, number)
			continue
		}
		a.now, a.flows.sinceSweep = f.time, a.flows.mqtt.count
		a.passTime()
	}
}

// countDrops puts every connection in doubt until its next segment shows whether it lost anything.
func (a *Analyzer) countDrops(source tap) {
	if drops := source.drops(); drops > 0 {
		a.dropped(drops)
		a.blindUntil = time.Now().UnixNano()
	}
}
