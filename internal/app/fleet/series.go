package fleet

import (
	"slices"
	"sync"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/app/database"
	"github.com/mqttwarden/mqttwarden/proxy"
	"github.com/mqttwarden/mqttwarden/rules"
)

const (
	sampleInterval = 5 * time.Second
	maxSamples     = int(database.SampleAge / sampleInterval)
	// seriesPoints is how many steps a window is cut into.
	seriesPoints = 120
)

// series holds a day of samples, the oldest first.
type series struct {
	mu      sync.Mutex
	samples []database.Sample
	// unsaved counts the last of them.
	unsaved int
	// totals has the counts since the start, as of the last sample.
	totals database.Sample
}

// sample reads counts that are kept anyway, so no packet pays for the series.
func (f *Fleet) sample(end time.Time, engine rules.Stats, server proxy.Stats) {
	totals := database.Sample{
		Time: end.Add(-sampleInterval).UTC(), Messages: int64(engine.Packets[rules.Client][decode.Publish]),
		Findings: f.findings.total.Load(), Online: int64(f.table.Online()),
	}
	for _, l := range server.Listeners {
		totals.Bytes += int64(l.Bytes[rules.Client] + l.Bytes[rules.Broker])
	}
	for _, count := range engine.Repairs.Repaired {
		totals.Repairs += int64(count)
	}
	f.series.add(totals)
}

func (s *series) add(totals database.Sample) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sample := totals
	sample.Messages -= s.totals.Messages
	sample.Bytes -= s.totals.Bytes
	sample.Findings -= s.totals.Findings
	sample.Repairs -= s.totals.Repairs
	s.samples, s.totals, s.unsaved = append(s.samples, sample), totals, s.unsaved+1
	s.trim()
}

func (s *series) trim() {
	s.samples = s.samples[max(len(s.samples)-maxSamples, 0):]
	s.unsaved = min(s.unsaved, len(s.samples))
}

func (s *series) all() []database.Sample {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.samples)
}

func (s *series) inherit(earlier []database.Sample) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.samples = slices.Concat(earlier, s.samples)
	s.trim()
}

// restore comes before any is saved. The stored ones replace those of an old process, up to the last of them.
func (s *series) restore(stored []database.Sample) {
	s.mu.Lock()
	defer s.mu.Unlock()
	later := s.samples
	for len(later) > s.unsaved && len(stored) > 0 && !later[0].Time.After(stored[len(stored)-1].Time) {
		later = later[1:]
	}
	s.samples, s.unsaved = slices.Concat(stored, later), len(later)
	s.trim()
}

func (s *series) takeUnsaved() []database.Sample {
	s.mu.Lock()
	defer s.mu.Unlock()
	unsaved := slices.Clone(s.samples[len(s.samples)-s.unsaved:])
	s.unsaved = 0
	return unsaved
}

// Series returns the traffic of the last window in steps, the oldest first. A step in which the proxy was not
// running is left out.
func (f *Fleet) Series(window time.Duration, now time.Time) (points []database.Sample, step time.Duration) {
	step, points = max(window/seriesPoints, sampleInterval), []database.Sample{}
	first := now.Add(-sampleInterval).Truncate(step).Add(step - window)
	f.series.mu.Lock()
	defer f.series.mu.Unlock()
	for _, sample := range f.series.samples {
		start := sample.Time.Truncate(step)
		if start.Before(first) || start.After(now) {
			continue
		}
		if len(points) == 0 || points[len(points)-1].Time.Before(start) {
			points = append(points, database.Sample{Time: start})
		}
		p := &points[len(points)-1]
		p.Messages += sample.Messages
		p.Bytes += sample.Bytes
		p.Findings += sample.Findings
		p.Repairs += sample.Repairs
		p.Online = sample.Online
	}
	return points, step
}
