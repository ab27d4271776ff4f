package sink

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
	"github.com/mqttwarden/mqttwarden/rules"
)

// reportInterval spaces the log lines and the notices about a lasting failure.
const reportInterval = 10 * time.Second

// losses counts the events that a sink dropped.
type losses struct {
	mu                         sync.Mutex
	all, unlogged, unannounced int64
	cause                      string
	loggedAt                   time.Time
}

// countDropped counts dropped events, to be logged and announced.
func (s *sink) countDropped(from *lane, count int, cause string) {
	if count == 0 {
		return
	}
	l := &from.losses
	l.mu.Lock()
	l.all += int64(count)
	l.unlogged += int64(count)
	l.unannounced += int64(count)
	l.cause = cause
	due := time.Since(l.loggedAt) >= reportInterval
	l.mu.Unlock()
	if due {
		s.logLossesOf(from)
	}
	s.toSpool.notify()
	s.toDeliver.notify()
}

func (s *sink) logLosses() {
	for _, l := range s.lanes() {
		s.logLossesOf(l)
	}
}

func (s *sink) logLossesOf(from *lane) {
	l := &from.losses
	l.mu.Lock()
	count, all, cause := l.unlogged, l.all, l.cause
	if count > 0 {
		l.unlogged, l.loggedAt = 0, time.Now()
	}
	l.mu.Unlock()
	if count > 0 {
		s.log(zerolog.ErrorLevel).Int64("dropped", count).Int64("dropped_total", all).Str("cause", cause).Msg(from.sort.plural + " were dropped")
	}
}

func (l *losses) total() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.all
}

func (l *losses) pending() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.unannounced
}

func (l *losses) lastCause() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cause == "" {
		return errors.New("they were dropped before a restart")
	}
	return errors.New(l.cause)
}

func (l *losses) markAnnounced(count int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unannounced -= count
}

// lossNotice tells a receiver what it did not get. It passes every filter.
func (sort *eventSort) lossNotice(sensor string, count int64, cause error) *format.Event {
	event := notice(format.Loss, sort.lossRule, sensor, sort.lossSeverity)
	event.Count = count
	event.Message = fmt.Sprintf("mqttwarden dropped %s for this sink: %v", sort.count(count), cause)
	return event
}

func notice(kind format.Kind, rule, sensor string, severity rules.Severity) *format.Event {
	var id [16]byte
	_, _ = rand.Read(id[:])
	return &format.Event{
		Kind:    kind,
		Finding: rules.Finding{Time: time.Now(), ID: hex.EncodeToString(id[:]), Rule: rule, Severity: severity, Sensor: sensor},
	}
}

func (sort *eventSort) count(count int64) string {
	if count == 1 {
		return "1 " + sort.noun
	}
	return fmt.Sprintf("%d %ss", count, sort.noun)
}
