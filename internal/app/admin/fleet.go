package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/app/database"
	"github.com/mqttwarden/mqttwarden/internal/app/fleet"
	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/internal/results/web"
	"github.com/mqttwarden/mqttwarden/internal/siem/format"
	"github.com/mqttwarden/mqttwarden/rules"
)

// This file has the views of devices and findings, which outlive a restart.

const defaultTimeline = 200

type broker struct {
	Listener string `json:"listener"`
	URL      string `json:"url"`
	Up       bool   `json:"up"`
	// Open counts the connections of the listener.
	Open     int    `json:"open"`
	Dials    uint64 `json:"dials"`
	Failures uint64 `json:"failures"`
}

type sinkState struct {
	Name      string `json:"name"`
	Up        bool   `json:"up"`
	Queued    uint64 `json:"queued"`
	Delivered uint64 `json:"delivered"`
	Dropped   uint64 `json:"dropped"`
}

// loaded returns the fleet, once its database has had a moment to be read.
func (r *call) loaded(ctx context.Context) *fleet.Fleet {
	f := r.node.Fleet()
	f.AwaitLoad(ctx)
	return f
}

func overview(ctx context.Context, r *call) any {
	f, s, now := r.loaded(ctx), r.node.Status(), time.Now().UTC()
	counts, broken := f.Table().Overview()
	series, step := f.Series(cmp.Or(r.window, time.Hour), now)
	brokers, sinks := []broker{}, []sinkState{}
	for _, l := range s.Proxy.Listeners {
		for _, u := range l.Upstreams {
			brokers = append(brokers, broker{l.Name, u.URL, u.Up, l.Open, u.Dials, u.Failures})
		}
	}
	for _, sink := range s.Output.Sinks {
		sinks = append(sinks, sinkState{sink.Name, sink.Up, sink.Queued, sink.Delivered, sink.Dropped})
	}
	return struct {
		Time     time.Time            `json:"time"`
		Started  time.Time            `json:"started"`
		Version  string               `json:"version"`
		Mode     string               `json:"mode"`
		DryRun   bool                 `json:"dry_run"`
		Sensor   string               `json:"sensor"`
		Devices  devices.Counts       `json:"devices"`
		Step     float64              `json:"step_seconds"`
		Series   []database.Sample    `json:"series"`
		Rules    []devices.RuleCount  `json:"rules"`
		Brokers  []broker             `json:"brokers"`
		Sinks    []sinkState          `json:"sinks"`
		Database fleet.DatabaseStatus `json:"database"`
	}{now, f.Started(), s.Version, s.Mode.String(), s.DryRun, s.Sensor, counts, step.Seconds(), series, broken, brokers, sinks, f.Database()}
}

func listDevices(ctx context.Context, r *call) ([]devices.Device, int) {
	return r.loaded(ctx).Table().List(r.Query)
}

func groups(ctx context.Context, r *call) ([]devices.Group, int) {
	return r.loaded(ctx).Table().Groups(r.Query)
}

func device(ctx context.Context, r *call) any {
	type moment struct {
		Time       time.Time           `json:"time"`
		Event      string              `json:"event"`
		Connection *devices.Connection `json:"connection,omitempty"`
		Finding    json.RawMessage     `json:"finding,omitempty"`
	}
	f := r.loaded(ctx)
	d, found := f.Table().Device(r.id)
	if !found {
		return nil
	}
	timeline := []moment{}
	for _, m := range f.Timeline(ctx, &d, r.before, cmp.Or(r.Limit, defaultTimeline)) {
		entry := moment{Time: m.Time, Event: m.Event, Connection: m.Connection}
		if m.Finding != nil {
			entry.Finding = findingJSON(m.Finding)
		}
		timeline = append(timeline, entry)
	}
	return struct {
		devices.Device
		Timeline []moment `json:"timeline"`
	}{d, timeline}
}

// findingJSON is the finding as --format json writes it, and its device.
func findingJSON(f *fleet.Finding) json.RawMessage {
	text := format.Encoder{}.Append(nil, f.Event)
	id, _ := json.Marshal(f.Device) // a string always can be
	return fmt.Appendf(text[:len(text)-1], `,"device":%s}`, id)
}

func findings(ctx context.Context, r *call) ([]json.RawMessage, int) {
	words := devices.Words(r.Search)
	saved := min(max(r.Offset+r.Limit, defaultLimit), maxLimit)
	all := r.loaded(ctx).Findings(ctx, database.FindingQuery{Device: r.device, ClientID: r.ClientID, Rule: r.Rule, Limit: saved})
	all = slices.DeleteFunc(all, func(f fleet.Finding) bool {
		lacks := func(word string) bool {
			return !devices.HasWord(word, f.ClientID, f.Username, f.Rule, f.Message, f.Topic, f.PacketType, f.ClientAddr.String())
		}
		return f.Severity < r.severity || !matches(r.confidence, f.Confidence.String()) || !matches(r.sender, f.Sender.String()) ||
			slices.ContainsFunc(words, lacks)
	})
	var page []json.RawMessage
	for _, f := range devices.Page(all, r.Offset, r.Limit) {
		page = append(page, findingJSON(&f))
	}
	return page, len(all)
}

func finding(ctx context.Context, r *call) any {
	f, found := r.loaded(ctx).Finding(ctx, r.id)
	if !found {
		return nil
	}
	// A finding from the database does not carry a site's rule.
	known := r.node.Status().Rules
	rule, described := f.Describe()
	if i := slices.IndexFunc(known, func(rule rules.Rule) bool { return rule.ID == f.Rule }); !described && i >= 0 {
		rule = known[i]
	}
	return struct {
		web.Explained
		Device string `json:"device"`
	}{web.Explain(&f.Finding, f.Sequel, rule), f.Device}
}
