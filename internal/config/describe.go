package config

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/mqttwarden/mqttwarden/internal/cluster/store"
	"github.com/mqttwarden/mqttwarden/internal/siem/sink"
	"github.com/mqttwarden/mqttwarden/internal/wire/websocket"
	"github.com/mqttwarden/mqttwarden/proxy"
	"github.com/mqttwarden/mqttwarden/rules"
)

// CheckFiles reads every list, certificate and secret that the config names, and returns its Warnings.
func (c *Config) CheckFiles(now time.Time) (warnings []string, err error) {
	if err := c.readLists(); err != nil {
		return nil, err
	}
	listeners, err := c.loadListeners()
	if err != nil {
		return nil, err
	}
	if _, err := c.AdminToken(); err != nil {
		return nil, err
	}
	if err := sink.Check(c.SinkOptions("", zerolog.Nop())); err != nil {
		return nil, c.errorf("sinks", "%w", err)
	}
	if c.Store.URL != "" {
		options, err := c.StoreOptions()
		if err != nil {
			return nil, err
		}
		if _, err := store.New(options); err != nil {
			return nil, c.errorf("store", "%w", err)
		}
	}
	return Warnings(listeners, now), nil
}

// Describe returns a line for each rule, such as "resend-new-id: action kill, after 2s".
func (r RuleSettings) Describe() []string {
	var lines []string
	for _, id := range slices.Sorted(maps.Keys(r)) {
		if changes := nonZero(new(r[id])); len(changes) > 0 {
			lines = append(lines, fmt.Sprintf("%s: %s", id, strings.Join(changes, ", ")))
		}
	}
	return lines
}

// DescribeCustomRules returns a line for each, such as "clear: CONNECT from the client when !tls => medium, flag".
func (c *Config) DescribeCustomRules() (lines []string) {
	for _, r := range c.AllRules() {
		if r.Kind != rules.CustomKind {
			continue
		}
		var types []string
		for _, t := range r.Packets {
			types = append(types, t.String())
		}
		line := fmt.Sprintf("%s: %s from the %s", r.ID, strings.Join(types, " or "), r.From)
		if r.Expression != "" {
			line += " when " + strings.ReplaceAll(r.Expression, "\n", " ")
		}
		if r.Count > 0 {
			line += fmt.Sprintf(", %d within %s per %s", r.Count, r.Within, r.Per)
		}
		lines = append(lines, fmt.Sprintf("%s => %s, %s", line, r.Severity, r.Action))
	}
	return lines
}

// devices says which devices the override matches.
func (o *Override) devices() string {
	return strings.Join(nonZero(&Override{ClientID: o.ClientID, Username: o.Username, Network: o.Network, Listener: o.Listener}), " and ")
}

// String says which devices the override matches, and what it changes.
func (o *Override) String() string {
	changes := append(nonZero(&Override{Mode: o.Mode}), o.Rules.Describe()...)
	if len(changes) == 0 {
		changes = []string{"no change"}
	}
	return o.devices() + " => " + strings.Join(changes, "; ")
}

// String says where the listener leads.
func (l *Listener) String() string {
	var brokers []string
	for _, url := range l.Upstream.URL {
		brokers = append(brokers, websocket.WithoutQuery(url))
	}
	switch {
	case len(brokers) > 0:
	case l.Intercept != proxy.Direct:
		brokers = []string{"each connection's own destination"}
	default:
		brokers = []string{"no upstream (the proxy will need --upstream)"}
	}
	address := websocket.WithoutQuery(l.Listen[0])
	route := address + " => " + strings.Join(brokers, ", else ")
	if l.Name != address {
		return l.Name + ": " + route
	}
	return route
}

// nonZero returns "key value" for each key that is set in the struct behind a pointer.
func nonZero(section any) []string {
	var entries []string
	for _, f := range fieldsOf(reflect.ValueOf(section).Elem()) {
		if f.value.IsZero() {
			continue
		}
		verb, value := "%s %v", reflect.Indirect(f.value)
		if value.Kind() == reflect.Slice && value.Type().Elem().Kind() == reflect.String {
			verb = "%s %q"
		}
		entries = append(entries, fmt.Sprintf(verb, f.key, value.Interface()))
	}
	return entries
}
