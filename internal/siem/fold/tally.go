package fold

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"time"
	"unsafe"

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
	"github.com/mqttwarden/mqttwarden/rules"
)

// maxAddresses bounds the addresses that one count lists.
const maxAddresses = 32

// tally counts the like findings of one device in one interval.
type tally struct {
	// sample is the first of them, in our JSON: that takes half the memory, and keeps no other memory alive.
	sample        []byte
	count         int64
	first, last   time.Time
	addresses     []netip.Addr
	moreAddresses bool
}

func newTally(finding *rules.Finding) *tally {
	sample := format.Event{Finding: *finding}
	// The count has times of its own, and a damaged capture's may be too large to read back.
	sample.Time = time.Unix(0, 0)
	return &tally{sample: bytes.Clone(format.Encoder{}.Append(nil, &sample)), first: finding.Time, last: finding.Time}
}

func (t *tally) memory() int {
	if t == nil {
		return 0
	}
	return int(unsafe.Sizeof(*t)) + cap(t.sample) + cap(t.addresses)*int(unsafe.Sizeof(netip.Addr{}))
}

func (t *tally) add(finding *rules.Finding) {
	first := finding.Time
	if finding.Count > 0 {
		first = finding.FirstTime
	}
	if first.Before(t.first) {
		t.first = first
	}
	if finding.Time.After(t.last) {
		t.last = finding.Time
	}
	t.count += int64(finding.Faults())
	switch addr := finding.ClientAddr.Addr().Unmap(); {
	case !addr.IsValid() || slices.Contains(t.addresses, addr):
	case len(t.addresses) == maxAddresses:
		t.moreAddresses = true
	default:
		t.addresses = append(t.addresses, addr)
	}
}

func (t *tally) event() *format.Event {
	e, err := format.ParseJSON(t.sample)
	if err != nil {
		e = &format.Event{Finding: rules.Finding{Message: err.Error()}}
	}
	// The ID covers the count, or a receiver would drop the larger count from a longer capture as a repeat.
	id := digest(e.ID, fmt.Sprint(t.count))
	e.ID = hex.EncodeToString(id[:])
	e.Kind, e.Count = format.Folded, t.count
	if e.Killed() {
		e.Kills = t.count
	}
	e.First, e.Time = t.first, t.last
	e.Addresses = t.addresses
	e.Truncated = e.Truncated || t.moreAddresses
	e.Message = fmt.Sprintf("%d more like this: %s", t.count, e.Message)
	return e
}
