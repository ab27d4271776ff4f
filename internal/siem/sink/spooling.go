package sink

import (
	"context"
	"time"

	"github.com/rs/zerolog"
)

// writeSpool moves events to the spool as they come, and once more after the end of ctx.
func (s *sink) writeSpool(ctx context.Context) {
	var failure error
	for stopped := false; !stopped; {
		// A failing disk is retried once a second and not for each event, since each try copies the queue.
		wake := s.toSpool
		if failure != nil {
			wake = nil
		}
		select {
		case <-wake:
		case <-time.After(time.Second):
		case <-ctx.Done():
			s.awaitSender()
			stopped = true
		}
		err := s.backlog.moveToSpool()
		if err != nil && failure == nil {
			s.log(zerolog.ErrorLevel).Err(err).Msg("cannot write to the spool; findings wait in memory")
		}
		failure = err
		s.saveLosses(stopped)
		s.toDeliver.notify()
	}
}

// saveLosses stores the count still to be announced. At the exit, events still in memory count as lost.
func (s *sink) saveLosses(final bool) {
	count := s.losses.pending()
	if final {
		inMemory, _, _ := s.backlog.usage()
		count += inMemory
	}
	if err := s.backlog.disk.SetLost(count); err != nil {
		s.log(zerolog.ErrorLevel).Err(err).Msg("cannot record the count of dropped events in the spool")
	}
}

func (s *sink) syncEverySecond(ctx context.Context) {
	for {
		select {
		case <-time.After(time.Second):
			s.sync()
		case <-ctx.Done():
			return
		}
	}
}

func (s *sink) sync() {
	if err := s.backlog.disk.Sync(); err != nil {
		s.log(zerolog.ErrorLevel).Err(err).Msg("cannot sync the spool")
	}
}
