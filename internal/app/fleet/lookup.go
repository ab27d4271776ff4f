package fleet

import (
	"context"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/app/database"
	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/rules"
)

// This file answers from memory and the database together. Memory has what is not saved yet, and is all
// there is while the database fails.

// Findings returns those that match, the newest first: the recent ones, and for a device or a rule up to
// q.Limit more from the database.
func (f *Fleet) Findings(ctx context.Context, q database.FindingQuery) []Finding {
	q.ClientID = asShown(q.ClientID)
	matches := func(wanted, value string) bool { return wanted == "" || wanted == value }
	list := slices.DeleteFunc(f.findings.newestFirst(), func(f Finding) bool {
		return !matches(q.Device, f.Device) || !matches(q.ClientID, f.ClientID) || !matches(q.Rule, f.Rule) || !isBefore(f.Time, q.Before)
	})
	if q.Device == "" && q.ClientID == "" && q.Rule == "" {
		return list
	}
	listed := map[string]bool{}
	for _, recent := range list {
		listed[recent.ID] = true
	}
	for _, saved := range read(ctx, f.saver, func(ctx context.Context, db *database.DB) ([]Finding, error) { return db.Findings(ctx, q) }) {
		if !listed[saved.ID] {
			list = append(list, saved)
		}
	}
	if len(list) > len(listed) {
		slices.SortStableFunc(list, func(a, b Finding) int { return b.Time.Compare(a.Time) })
	}
	return list
}

// asShown cuts a name unless it has been cut.
func asShown(name string) string {
	const mark = "…"
	if n := len(name) - len(mark); n >= 0 && n <= rules.MaxText && name[n:] == mark {
		return name
	}
	return rules.CutText(name)
}

func isBefore(at, before time.Time) bool { return before.IsZero() || at.Before(before) }

// Finding returns one with its packets.
func (f *Fleet) Finding(ctx context.Context, id string) (finding Finding, found bool) {
	if finding, found = f.findings.find(id); found && len(finding.Trail) > 0 {
		return finding, true
	}
	if saved := read(ctx, f.saver, func(ctx context.Context, db *database.DB) ([]Finding, error) {
		return db.Findings(ctx, database.FindingQuery{ID: id, Limit: 1})
	}); len(saved) > 0 {
		return saved[0], true
	}
	return finding, found
}

// Moment is one entry of a device's timeline. It has a Connection or a Finding.
type Moment struct {
	Time time.Time
	// Event is "connect", "close" or "finding".
	Event      string
	Connection *devices.Connection
	Finding    *Finding
}

// Timeline returns up to limit of what happened to a device before a time, or until now, the newest first.
func (f *Fleet) Timeline(ctx context.Context, d *devices.Device, before time.Time, limit int) []Moment {
	type key struct {
		id     string
		opened int64
	}
	var moments []Moment
	listed := map[key]bool{}
	saved := read(ctx, f.saver, func(ctx context.Context, db *database.DB) ([]devices.Connection, error) {
		return db.Connections(ctx, d.ID, before, limit)
	})
	for _, c := range slices.Concat(d.Connections, d.Refusals, saved) {
		if k := (key{c.ID, c.Opened.UnixNano()}); !listed[k] {
			if listed[k] = true; !c.Closed.IsZero() {
				moments = append(moments, Moment{Time: c.Closed, Event: rules.Close.String(), Connection: &c})
			}
			moments = append(moments, Moment{Time: c.Opened, Event: rules.Connect.String(), Connection: &c})
		}
	}
	for _, finding := range f.Findings(ctx, database.FindingQuery{Device: d.ID, Before: before, Limit: limit}) {
		moments = append(moments, Moment{Time: finding.Time, Event: devices.FindingEvent, Finding: &finding})
	}
	moments = slices.DeleteFunc(moments, func(m Moment) bool { return !isBefore(m.Time, before) })
	// At one time, a finding comes after the connect and before the close that it causes.
	order := map[string]int{rules.Close.String(): 0, devices.FindingEvent: 1, rules.Connect.String(): 2}
	slices.SortStableFunc(moments, func(a, b Moment) int {
		if byTime := b.Time.Compare(a.Time); byTime != 0 {
			return byTime
		}
		return order[a.Event] - order[b.Event]
	})
	return devices.Page(moments, 0, limit)
}
