package sink

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/rs/zerolog"
)

// writeSpool moves events to the spool as they come, and once more after the end of ctx.
func (s *sink) writeSpool(ctx context.Context) {
	// A failing disk is retried once a second and not for each event, since each try copies the queue.
	var failure, activityFailure error
	var activityDue time.Time
	for stopped := false; !stopped; {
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
		failure = s.noteSpooling(&s.findings, failure, s.spoolFindings())
		switch {
		case failure != nil:
			// Whatever room comes free is the findings'.
			s.activity.backlog.keepInMemory(failure)
		case stopped || time.Now().After(activityDue):
			if activityFailure = s.noteSpooling(&s.activity, activityFailure, s.activity.backlog.moveToSpool(makeNoRoom)); activityFailure != nil {
				activityDue = time.Now().Add(time.Second)
			}
		}
		for _, l := range s.lanes() {
			s.saveLosses(l, stopped)
		}
		s.toDeliver.notify()
	}
}

// noteSpooling wakes the sender, logs the first of a run of failures, and returns err.
func (s *sink) noteSpooling(l *lane, previous, err error) error {
	if s.toDeliver.notify(); err != nil && previous == nil {
		s.log(zerolog.ErrorLevel).Err(err).Msg("cannot write to the spool; " + l.sort.plural + " wait in memory")
	}
	return err
}

// spoolFindings takes their room from the activity: within the spool's size, and on a disk that is full.
func (s *sink) spoolFindings() error {
	activity := &s.activity.backlog
	s.shrinkActivity(activity.diskRoom())
	return s.findings.backlog.moveToSpool(func(err error) bool {
		return errors.Is(err, syscall.ENOSPC) && s.shrinkActivity(activity.disk.Size()-1)
	})
}

func makeNoRoom(error) bool { return false }

// shrinkActivity reports whether it has dropped any from the spool. What cannot be removed stays to be delivered.
func (s *sink) shrinkActivity(maxBytes int64) bool {
	disk := s.activity.backlog.disk
	if disk.Size() <= max(maxBytes, 0) {
		return false
	}
	dropped := disk.DropNewest(maxBytes)
	s.countDropped(&s.activity, dropped, pushedOut)
	return dropped > 0
}

// saveLosses stores the count still to be announced. At the exit, events still in memory count as lost.
func (s *sink) saveLosses(l *lane, final bool) {
	count := l.losses.pending()
	if final {
		inMemory, _, _ := l.backlog.usage()
		count += inMemory
	}
	if err := l.backlog.disk.SetLost(count); err != nil {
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
	if err := errors.Join(s.findings.backlog.disk.Sync(), s.activity.backlog.disk.Sync()); err != nil {
		s.log(zerolog.ErrorLevel).Err(err).Msg("cannot sync the spool")
	}
}
