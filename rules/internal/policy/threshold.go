package policy

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
)

// Threshold is how many events make a finding, and within what time. Within is 0 for events in a row.
type Threshold struct {
	Count  int
	Within time.Duration
}

// Window is Within as a person writes it, such as "1m".
func (t Threshold) Window() string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(t.Within.String())
}

const (
	highestCount   = 1_000_000_000
	shortestWindow = time.Millisecond
)

// ValidateCount reports what keeps a number from being a Threshold's Count.
func ValidateCount(count int) error {
	if count < 1 || count > highestCount {
		return fmt.Errorf(`"count" must be between 1 and %d`, highestCount)
	}
	return nil
}

// ValidateWithin reports what keeps a time from being a Threshold's Within.
func ValidateWithin(within time.Duration) error {
	if within < shortestWindow || within > longestWait {
		return fmt.Errorf(`"within" must be between %s and %s`, shortestWindow, longestWait)
	}
	return nil
}

func (p *profile) setThreshold(r *catalog.Rule, s Setting) error {
	t := &p.thresholds[r.Index()]
	switch {
	case s.Count == 0 && s.Within == 0:
		return nil
	case s.Count != 0 && r.Count == 0:
		return fmt.Errorf(`rule %q does not count, so it has no "count"`, r.ID)
	case s.Within != 0 && r.Within == 0:
		return fmt.Errorf(`rule %q does not count over a time, so it has no "within"`, r.ID)
	}
	t.Count, t.Within = cmp.Or(s.Count, t.Count), cmp.Or(s.Within, t.Within)
	err := ValidateCount(t.Count)
	if err == nil && r.Within != 0 {
		err = ValidateWithin(t.Within)
	}
	if err != nil {
		return fmt.Errorf("rule %q: %w", r.ID, err)
	}
	return nil
}

// Threshold returns the one that is meant for the name that the client claims.
func (a *Active) Threshold(r *catalog.Rule) Threshold { return a.claimed.thresholds[r.Index()] }
