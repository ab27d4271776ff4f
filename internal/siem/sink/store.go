package sink

import (
	"context"
	"time"

	"github.com/rs/zerolog"
)

// store moves events to the spool as they come, and once more after the end of ctx.
func (s *sink) store(ctx context.Context) {
	var failure error
	for stopped := false; !stopped; {
		// A failing disk is tried at leisure, since each try copies the queue.
		wake := s.toStore
		if failure != nil {
			wake = nil
		}
		select {
		case <-wake:
		case <-time.After(time.Second):
		case <-ctx.Done():
			s.awaitDelivery()
			stopped = true
		}
		err := s.backlog.store()
		if err != nil && failure == nil {
			s.log(zerolog.ErrorLevel).Err(err).Msg("cannot write to the spool; findings wait in memory")
		}
		failure = err
		s.saveLosses(stopped)
		s.toDeliver.raise()
	}
}

// saveLosses stores the count still to be announced. At the end, that includes what stays in memory.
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
