package fold

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/format"
	"github.com/mqttwarden/mqttwarden/rules"
)

const (
	// maxAddresses bounds the addresses that one count lists.
	maxAddresses = 32
	// sampleWidth bounds each text of the finding that a count shows.
	sampleWidth = 512
)

// tally counts the findings of one rule and device in one interval.
type tally struct {
	// sample is the first of the gravest findings, so that a kill does not hide behind a flag.
	sample        *format.Event
	count, kills  int64
	first, last   time.Time
	addresses     []netip.Addr
	moreAddresses bool
}

func (t *tally) add(finding *rules.Finding) {
	if t.count == 0 || finding.Time.Before(t.first) {
		t.first = finding.Time
	}
	if t.count == 0 || finding.Time.After(t.last) {
		t.last = finding.Time
	}
	if t.count == 0 || graver(finding, &t.sample.Finding) {
		t.sample = (&format.Event{Finding: *finding}).Clipped(sampleWidth)
	}
	t.count++
	if finding.Killed() {
		t.kills++
	}
	switch addr := finding.ClientAddr.Addr().Unmap(); {
	case !addr.IsValid() || slices.Contains(t.addresses, addr):
	case len(t.addresses) == maxAddresses:
		t.moreAddresses = true
	default:
		t.addresses = append(t.addresses, addr)
	}
}

func graver(a, b *rules.Finding) bool {
	return cmp.Or(
		cmp.Compare(consequence(a), consequence(b)),
		cmp.Compare(a.Severity, b.Severity),
		cmp.Compare(b.Confidence, a.Confidence),
	) > 0
}

func consequence(finding *rules.Finding) int {
	switch {
	case finding.Killed():
		return 2
	case finding.WouldKill:
		return 1
	default:
		return 0
	}
}

func (t *tally) event() *format.Event {
	e := t.sample
	// With the count in it, a longer capture's larger count is not dropped as a repeat.
	id := digest(e.ID, fmt.Sprint(t.count))
	e.ID = hex.EncodeToString(id[:])
	e.Kind, e.Count, e.Kills = format.Folded, t.count, t.kills
	e.First, e.Time = t.first, t.last
	e.Addresses = t.addresses
	e.Truncated = e.Truncated || t.moreAddresses
	e.Message = fmt.Sprintf("%d more like this: %s", t.count, e.Message)
	return e
}
