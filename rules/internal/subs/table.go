// Package subs holds a session's subscriptions, and the SUBSCRIBEs and UNSUBSCRIBEs that await their ack.
package subs

import (
	"sync/atomic"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/work"
)

// Table holds the filters of a session that has been seen from its start. It may hold too many, which
// only hides a fault. Where it could hold too few, it is not Complete.
type Table struct {
	filterTable
	serial uint64
	// unanswered counts the SUBSCRIBEs whose outcome has not been seen, on any connection.
	unanswered        int32
	abandoned, shared bool
}

// tableMemory is what the allocator gives for a Table.
const tableMemory = 96

var tableSerials atomic.Uint64

// NewTable returns an empty table that awaits the answers to the SUBSCRIBEs among pending.
func NewTable(pending *Requests) *Table {
	t := &Table{serial: tableSerials.Add(1)}
	work.Count(pending.peak)
	for _, r := range pending.byID {
		if r.kind == decode.Subscribe {
			t.Await(r)
		}
	}
	return t
}

// Memory returns the bytes that the table holds.
func (t *Table) Memory() int {
	if t == nil {
		return 0
	}
	return tableMemory + t.memory()
}

// Abandon frees the filters, and ends the judging of the session's deliveries.
func (t *Table) Abandon() {
	if t != nil {
		*t = Table{abandoned: true}
	}
}

// Kept reports whether there is a table that has not been abandoned.
func (t *Table) Kept() bool { return t != nil && !t.abandoned }

// Complete reports whether the table lacks no filter of those that it was told of.
func (t *Table) Complete() bool { return t != nil && !t.abandoned && t.unanswered <= 0 }

// MayShare reports whether the session has had a shared subscription, or we have lost track of that.
func (t *Table) MayShare() bool { return t != nil && (t.shared || t.abandoned) }

// Holds reports whether the session is subscribed to exactly this filter.
func (t *Table) Holds(filter []byte) bool {
	s := t.find(filter)
	return s != nil && s.Active
}

// Await notes a SUBSCRIBE. r is nil if it could not be kept, and the table then stays incomplete.
func (t *Table) Await(r *Request) {
	if t.unanswered++; r != nil {
		r.table = t.serial
	}
}

// Answer applies the SUBACK or UNSUBACK of a request.
func (t *Table) Answer(r *Request, ack *packet.Current, b *budget.Budget) {
	if t.abandoned {
		return
	}
	if r.table == t.serial {
		t.unanswered--
	}
	if !r.Fits(ack) {
		if ack.Kind == decode.Suback {
			t.Abandon()
		}
		return
	}
	now := time.Unix(0, ack.At.Wall)
	for i, f := range r.filters {
		var code uint8
		if len(ack.Decoded.Codes) > 0 {
			code = ack.Decoded.Codes[i]
		}
		switch {
		case code >= packet.FirstErrorCode:
		case ack.Kind == decode.Unsuback:
			if s := t.find(r.Filter(i)); s != nil && s.Active {
				s.Active, s.removed = false, now.Unix()
			}
		default:
			s := t.add(r.Filter(i), now, b.Limits.SubscriptionBytes)
			if s == nil {
				b.Reached(budget.SubscriptionBytes)
				t.Abandon()
				return
			}
			s.grant(code, f.options, r.subscriptionID)
			t.shared = t.shared || s.Shared
		}
	}
}
