package rules

import (
	"slices"
	"time"
)

const (
	// singleFindings is how many like findings a connection gets before the rest are counted.
	singleFindings = 100
	countInterval  = time.Minute
)

// faultKind is what findings must share to be counted together, so that every total stays true.
type faultKind struct {
	rule       *rule
	sender     Side
	confidence Confidence
	severity   Severity
	ruling     ruling
}

// repeatedFault counts a connection's findings of one kind.
type repeatedFault struct {
	faultKind
	reported int32
	// counted stands for those that are not yet reported, and is reported at due.
	counted *Finding
	due     time.Duration
}

// countRepeat returns nil for a fault that gets a finding of its own. Otherwise it adds the fault to the
// running count, if there is one.
func (c *Conn) countRepeat(ev *event, ch *charge, verdict ruling) *repeatedFault {
	p, kind := c.pending(), faultKind{ch.rule, ev.from, ch.confidence, ch.severity, verdict}
	i := slices.IndexFunc(p.repeats, func(r repeatedFault) bool { return r.faultKind == kind })
	if i < 0 {
		i, p.repeats = len(p.repeats), append(p.repeats, repeatedFault{faultKind: kind})
	}
	r := &p.repeats[i]
	if r.reported < singleFindings {
		r.reported++
		return nil
	}
	if f := r.counted; f != nil {
		f.Count++
		if at := time.Unix(0, ev.at.wall).UTC(); at.After(f.Time) {
			f.Time = at
		}
	}
	return r
}

func (c *Conn) startCount(r *repeatedFault, first Finding) {
	first.Count, first.FirstTime = 1, first.Time
	r.counted, r.due = &first, c.now.clock+countInterval
	c.extra.counts++
	c.arm(r.due)
}

// reportCounts reports the counts that are due, or with all set every one.
func (c *Conn) reportCounts(all bool) {
	if c.extra == nil || c.extra.counts == 0 {
		return
	}
	for i := range c.extra.repeats {
		if r := &c.extra.repeats[i]; r.counted != nil && (all || c.reached(r.due)) {
			c.engine.report(*r.counted)
			r.counted = nil
			c.extra.counts--
		}
	}
}
