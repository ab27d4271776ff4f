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
	// acknowledged returns which of the requests are stored. The receiver reports each only once.
	acknowledged(ctx context.Context, ids []uint64) (map[uint64]bool, error)
	// abandon makes later requests use a new channel. Acks that are never fetched would fill this one.
	abandon()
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
	// idReused says that the receiver has given the id to a later request, as it does after a restart.
	idReused bool
}

// delivery is a batch, or a loss notice, from its first attempt until each event is delivered or refused.
type delivery struct {
	lane *lane
	batch
	// lossCount is the count of a loss notice, which has no batch.
	lossCount int64
	unacked   []*unacked
	// done counts the batch's events that are delivered or refused.
	done int64
	// sending says that some of its events are still to be accepted.
	sending bool
	// setAside holds those while findings go ahead of them, and tries is for their next attempt.
	setAside []*format.Event
	tries    int
}

// begin appends a delivery to those in flight.
func (s *sender) begin(d *delivery) *delivery {
	s.inFlight = append(s.inFlight, d)
	return d
}

func (s *sender) batchesInFlight(l *lane) (batches []batch, full bool) {
	var bytes int64
	for _, d := range s.inFlight {
		if d.lane == l {
			batches, bytes = append(batches, d.batch), bytes+d.bytes
		}
	}
	return batches, len(batches) >= maxUnackedBatches || bytes >= maxUnackedBytes
}

func (s *sender) countDone(d *delivery, delivered, refused int) {
	if d.lossCount == 0 {
		d.done += int64(delivered + refused)
		d.lane.delivered.Add(uint64(delivered))
		d.lane.doneInFlight.Add(int64(delivered + refused))
	}
}

// commitDone takes batches off each backlog, in order, since its spool has one cursor.
func (s *sender) commitDone() {
	for _, l := range s.lanes() {
		inOrder := true
		s.inFlight = slices.DeleteFunc(s.inFlight, func(d *delivery) bool {
			if d.lane != l {
				return false
			}
			if inOrder = inOrder && !d.sending && len(d.unacked) == 0; inOrder {
				s.commit(d)
			}
			return inOrder
		})
	}
}

func (s *sender) commit(d *delivery) {
	d.lane.doneInFlight.Add(-d.done)
	if err := d.lane.backlog.commit(d.batch); err != nil {
		s.log(zerolog.WarnLevel).Err(err).Msg("cannot update the spool; a restart may repeat findings")
	}
}

// requeueInFlight returns the batches in flight to the backlog, and marks unacknowledged loss notices as unsent.
func (s *sender) requeueInFlight() {
	for _, d := range slices.Backward(s.inFlight) {
		d.lane.backlog.requeue(d.batch)
		if len(d.unacked) > 0 {
			d.lane.losses.markAnnounced(-d.lossCount)
		}
	}
}

func (s *sender) allUnacked(yield func(*delivery, *unacked) bool) {
	for _, d := range s.inFlight {
		for _, u := range d.unacked {
			if !yield(d, u) {
				return
			}
		}
	}
}

func (s *sender) expectAck(d *delivery, r *receipt, tries int) {
	for _, u := range s.allUnacked {
		u.idReused = u.idReused || u.channel == r.channel && u.id == r.id
	}
	wait := s.inUse.AckTimeout << min(tries, maxAckDoublings)
	d.unacked = append(d.unacked, &unacked{receipt: *r, tries: tries, due: time.Now().Add(wait)})
	if s.nextPoll.IsZero() {
		s.pollSoon()
	}
}

func (s *sender) pollSoon() {
	s.pollInterval = s.options.DownTimeout / 60
	s.nextPoll = time.Now().Add(s.pollInterval)
}

// pollTimer is nil while no acknowledgement is awaited.
func (s *sender) pollTimer() <-chan time.Time {
	if s.nextPoll.IsZero() {
		return nil
	}
	return time.After(time.Until(s.nextPoll))
}

// poll asks for the acknowledgements if that is due, and reports whether it got any.
func (s *sender) poll(ctx context.Context) (progress bool) {
	if s.nextPoll.IsZero() || time.Now().Before(s.nextPoll) {
		return false
	}
	s.polledAt = time.Now()
	asked := map[ackChannel][]uint64{}
	for _, u := range s.allUnacked {
		if !u.idReused {
			asked[u.channel] = append(asked[u.channel], u.id)
		}
	}
	for channel, ids := range asked {
		stored, err := s.inUse.fetchAcks(ctx, channel, ids)
		if err != nil && ctx.Err() == nil {
			s.noteFailure(err)
			break
		}
		progress = s.applyAcks(channel, stored) || progress
	}
	if progress {
		s.noteProgress(true)
		s.commitDone()
		s.pollSoon()
	} else {
		s.pollInterval = min(s.pollInterval*3/2, s.options.DownTimeout/3)
		s.nextPoll = time.Now().Add(s.pollInterval)
	}
	if !slices.ContainsFunc(s.inFlight, func(d *delivery) bool { return len(d.unacked) > 0 }) {
		s.nextPoll = time.Time{}
	}
	return progress
}

func (s *sender) applyAcks(channel ackChannel, stored map[uint64]bool) (some bool) {
	for _, d := range s.inFlight {
		d.unacked = slices.DeleteFunc(d.unacked, func(u *unacked) bool {
			acked := u.channel == channel && stored[u.id] && !u.idReused
			if acked {
				some = true
				s.countDone(d, len(u.events), 0)
			}
			return acked
		})
	}
	return some
}

func (s *sender) abandonOverdueChannels() {
	for _, u := range s.allUnacked {
		if !u.due.After(s.polledAt) {
			u.channel.abandon()
		}
	}
}

// resendOverdue sends one request again that a poll has found overdue, and reports whether there was any.
func (s *sender) resendOverdue(ctx context.Context, l *lane) bool {
	for d, u := range s.allUnacked {
		if d.lane != l || u.due.After(s.polledAt) {
			continue
		}
		s.noteFailure(fmt.Errorf("the receiver accepted %s and sent no acknowledgement in time; if it is slow, raise ack_timeout from %s",
			d.lane.sort.count(int64(len(u.events))), s.inUse.AckTimeout))
		u.channel.abandon()
		d.unacked = slices.DeleteFunc(d.unacked, func(other *unacked) bool { return other == u })
		if !s.sendUntilDone(ctx, d, u.events, u.tries+1) {
			d.lane.losses.markAnnounced(-d.lossCount)
		}
		return true
	}
	return false
}

func (e *endpoint) fetchAcks(ctx context.Context, channel ackChannel, ids []uint64) (map[uint64]bool, error) {
	ctx, cancel := context.WithTimeout(ctx, e.Timeout)
	defer cancel()
	stored, err := channel.acknowledged(ctx, ids)
	if err != nil {
		return nil, fmt.Errorf("asking for acknowledgements: %w", e.addHint(err))
	}
	return stored, nil
}
