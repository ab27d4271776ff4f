package rules

import (
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/policy"
)

const (
	// singleFindings is how many like findings a connection gets before the rest are counted.
	singleFindings = 100
	countInterval  = time.Minute
)

// repeats counts a connection's findings by kind.
type repeats struct {
	kinds []repeatedFault
	// running is how many of the kinds have a count that is not yet reported.
	running int
}

// faultKind is what findings must share to be counted together, so that every total stays true.
type faultKind struct {
	rule       *catalog.Rule
	sender     packet.Side
	confidence catalog.Confidence
	severity   catalog.Severity
	outcome    policy.Outcome
}

// repeatedFault counts a connection's findings of one kind.
type repeatedFault struct {
	faultKind
	reported int32
	// counted stands for those that are not yet reported, and is reported at due.
	counted *Finding
	due     time.Duration
}

// count returns nil for a fault that gets a finding of its own. Otherwise it adds the fault to the
// running count, if there is one.
func (all *repeats) count(ev *packet.Event, v *catalog.Violation, outcome policy.Outcome) *repeatedFault {
	kind := faultKind{v.Rule, ev.From, v.Confidence, v.Severity, outcome}
	i := slices.IndexFunc(all.kinds, func(r repeatedFault) bool { return r.faultKind == kind })
	if i < 0 {
		i, all.kinds = len(all.kinds), append(all.kinds, repeatedFault{faultKind: kind})
	}
	r := &all.kinds[i]
	if r.reported < singleFindings {
		r.reported++
		return nil
	}
	if f := r.counted; f != nil {
		f.Count++
		if at := time.Unix(0, ev.At.Wall).UTC(); at.After(f.Time) {
			f.Time = at
		}
	}
	return r
}

func (c *Conn) startCount(r *repeatedFault, first Finding) {
	first.Count, first.FirstTime = 1, first.Time
	r.counted, r.due = &first, c.mqtt.Now.Clock+countInterval
	c.extra.repeats.running++
	c.mqtt.Arm(r.due)
}

// reportCounts reports the counts that are due, or with all set every one.
func (c *Conn) reportCounts(all bool) {
	if c.extra == nil || c.extra.repeats.running == 0 {
		return
	}
	for i := range c.extra.repeats.kinds {
		if r := &c.extra.repeats.kinds[i]; r.counted != nil && (all || c.mqtt.DueOrArm(r.due)) {
			c.deliver(*r.counted)
			r.counted = nil
			c.extra.repeats.running--
		}
	}
}
