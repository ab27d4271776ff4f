package sink

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
)

const (
	// These bound what is sent ahead of its acknowledgement.
	maxUnackedBatches = 256
	maxUnackedBytes   = 4 << 20
	// maxAckDoublings bounds how the wait grows for events that are sent again and again.
	maxAckDoublings = 3
)

// ackChannel is where a receiver acknowledges requests some time after it has accepted them.
type ackChannel interface {
	// acknowledged says which of the requests are stored. It says so only once for each.
	acknowledged(ctx context.Context, ids []uint64) (map[uint64]bool, error)
	// retire makes later requests use another channel, as this one holds an ack that nobody will fetch.
	retire()
}

// receipt names a request that was accepted, and is not delivered until it is acknowledged.
type receipt struct {
	channel ackChannel
	id      uint64
	events  []*format.Event
}

// unacked is a request whose acknowledgement is awaited.
type unacked struct {
	receipt
	// tries counts the earlier times that its events were accepted.
	tries int
	due   time.Time
	// void says that the receiver has given the id to a later request, as it does after a restart.
	void bool
}

// delivery is a batch, or a loss notice, from its first attempt until all of it is settled.
type delivery struct {
	batch
	// announces is the count of a loss notice, which has no batch.
	announces int64
	unacked   []*unacked
	// settled counts the batch's events that are delivered or refused.
	settled int64
	// sending says that some of its events are still to be accepted.
	sending bool
}

// begin puts a delivery behind the others that are under way.
func (c *courier) begin(d *delivery) *delivery {
	c.underWay = append(c.underWay, d)
	return d
}

func (c *courier) batchesUnderWay() (batches []batch, full bool) {
	var bytes int64
	for _, d := range c.underWay {
		batches, bytes = append(batches, d.batch), bytes+d.bytes
	}
	return batches, len(batches) >= maxUnackedBatches || bytes >= maxUnackedBytes
}

func (c *courier) settle(d *delivery, delivered, refused int) {
	if d.announces == 0 {
		d.settled += int64(delivered + refused)
		c.delivered.Add(uint64(delivered))
		c.partial.Add(int64(delivered + refused))
	}
}

// finishSettled takes batches off the backlog, in order, since the spool has one cursor.
func (c *courier) finishSettled() {
	for len(c.underWay) > 0 && !c.underWay[0].sending && len(c.underWay[0].unacked) == 0 {
		d := c.underWay[0]
		c.underWay = slices.Delete(c.underWay, 0, 1)
		c.partial.Add(-d.settled)
		if err := c.backlog.finish(d.batch); err != nil {
			c.log(zerolog.WarnLevel).Err(err).Msg("cannot update the spool; a restart may repeat findings")
		}
	}
}

// giveBack returns to the backlog all that is under way.
func (c *courier) giveBack() {
	for _, d := range slices.Backward(c.underWay) {
		c.backlog.putBack(d.batch)
		if len(d.unacked) > 0 {
			c.losses.announced(-d.announces)
		}
	}
}

func (c *courier) allUnacked(yield func(*delivery, *unacked) bool) {
	for _, d := range c.underWay {
		for _, u := range d.unacked {
			if !yield(d, u) {
				return
			}
		}
	}
}

func (c *courier) awaitAck(d *delivery, r *receipt, tries int) {
	for _, u := range c.allUnacked {
		u.void = u.void || u.channel == r.channel && u.id == r.id
	}
	wait := c.inUse.AckTimeout << min(tries, maxAckDoublings)
	d.unacked = append(d.unacked, &unacked{receipt: *r, tries: tries, due: time.Now().Add(wait)})
	if c.nextPoll.IsZero() {
		c.pollSoon()
	}
}

func (c *courier) pollSoon() {
	c.pollPause = c.options.Patience / 60
	c.nextPoll = time.Now().Add(c.pollPause)
}

// pollTimer is nil while no acknowledgement is awaited.
func (c *courier) pollTimer() <-chan time.Time {
	if c.nextPoll.IsZero() {
		return nil
	}
	return time.After(time.Until(c.nextPoll))
}

// poll asks for the acknowledgements if that is due, and reports whether it got any.
func (c *courier) poll(ctx context.Context) (progress bool) {
	if c.nextPoll.IsZero() || time.Now().Before(c.nextPoll) {
		return false
	}
	c.polled = time.Now()
	asked := map[ackChannel][]uint64{}
	for _, u := range c.allUnacked {
		if !u.void {
			asked[u.channel] = append(asked[u.channel], u.id)
		}
	}
	for channel, ids := range asked {
		stored, err := c.inUse.askAcks(ctx, channel, ids)
		if err != nil && ctx.Err() == nil {
			c.noteFailure(err)
			break
		}
		progress = c.takeAcks(channel, stored) || progress
	}
	if progress {
		c.noteProgress(true)
		c.finishSettled()
		c.pollSoon()
	} else {
		c.pollPause = min(c.pollPause*3/2, c.options.Patience/3)
		c.nextPoll = time.Now().Add(c.pollPause)
	}
	if !slices.ContainsFunc(c.underWay, func(d *delivery) bool { return len(d.unacked) > 0 }) {
		c.nextPoll = time.Time{}
	}
	return progress
}

func (c *courier) takeAcks(channel ackChannel, stored map[uint64]bool) (some bool) {
	for _, d := range c.underWay {
		d.unacked = slices.DeleteFunc(d.unacked, func(u *unacked) bool {
			acked := u.channel == channel && stored[u.id] && !u.void
			if acked {
				some = true
				c.settle(d, len(u.events), 0)
			}
			return acked
		})
	}
	return some
}

func (c *courier) retireOverdue() {
	for _, u := range c.allUnacked {
		if !u.due.After(c.polled) {
			u.channel.retire()
		}
	}
}

// resendOverdue sends one request again that a poll has found overdue, and reports whether there was any.
func (c *courier) resendOverdue(ctx context.Context) bool {
	for d, u := range c.allUnacked {
		if u.due.After(c.polled) {
			continue
		}
		c.noteFailure(fmt.Errorf("the receiver accepted %s and sent no acknowledgement in time; if it is slow, raise ack_timeout from %s",
			countEvents(int64(len(u.events))), c.inUse.AckTimeout))
		u.channel.retire()
		d.unacked = slices.DeleteFunc(d.unacked, func(other *unacked) bool { return other == u })
		if !c.insist(ctx, d, u.events, u.tries+1) {
			c.losses.announced(-d.announces)
		}
		return true
	}
	return false
}

func (e *endpoint) askAcks(ctx context.Context, channel ackChannel, ids []uint64) (map[uint64]bool, error) {
	ctx, cancel := context.WithTimeout(ctx, e.Timeout)
	defer cancel()
	stored, err := channel.acknowledged(ctx, ids)
	if err != nil {
		return nil, fmt.Errorf("asking for acknowledgements: %w", e.explain(err))
	}
	return stored, nil
}
