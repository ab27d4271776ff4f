package proxy

import (
	"strconv"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/mqttwarden/mqttwarden/rules"
)

// One message is logged this often for each listener. The next line tells how many were left out.
const (
	logBurst  = 3
	logPeriod = 10 * time.Second
)

type logEvent = *zerolog.Event

// throttledLog keeps a flood of failing connections from flooding the log. Messages must not come
// from the wire, since each is remembered.
type throttledLog struct {
	zerolog.Logger
	mu     sync.Mutex
	quotas map[string]*quota
}

type quota struct {
	renewed          time.Time
	used, suppressed int
}

func (l *throttledLog) warn(message string, fields func(logEvent)) {
	suppressed, allowed := l.allow(message, time.Now())
	if !allowed {
		return
	}
	event := l.Warn()
	if suppressed > 0 {
		event.Int("suppressed", suppressed)
	}
	fields(event)
	event.Msg(message)
}

func (l *throttledLog) allow(message string, now time.Time) (suppressed int, allowed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	q := l.quotas[message]
	if q == nil {
		if l.quotas == nil {
			l.quotas = map[string]*quota{}
		}
		q = &quota{renewed: now}
		l.quotas[message] = q
	}
	if now.Sub(q.renewed) >= logPeriod {
		q.renewed, q.used = now, 0
	}
	if q.used == logBurst {
		q.suppressed++
		return 0, false
	}
	q.used++
	suppressed, q.suppressed = q.suppressed, 0
	return suppressed, true
}

func (r *relay) warn(message string, fields func(logEvent)) {
	r.listener.log.warn(message, func(e logEvent) { fields(e.Stringer("client_addr", r.client)) })
}

func withError(err error) func(logEvent) {
	return func(e logEvent) { e.Str(zerolog.ErrorFieldName, printable(err.Error())) }
}

// printable bounds and escapes text that may quote the wire, as TLS errors do.
func printable(text string) string {
	cut := rules.CutText(text)
	for _, c := range []byte(text[:min(len(text), rules.MaxText)]) {
		if c < ' ' || c > '~' {
			return strconv.QuoteToASCII(cut)
		}
	}
	return cut
}
