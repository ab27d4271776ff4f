package admin

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
	"github.com/mqttwarden/mqttwarden/rules"
)

const (
	defaultLimit, maxLimit = 1000, 10_000
	maxOffset              = 1_000_000_000
	// maxWords bounds the work of a search.
	maxWords = 8
)

var windows = map[string]time.Duration{"10m": 10 * time.Minute, "1h": time.Hour, "24h": 24 * time.Hour}

// query is what a request asks for. A field that is zero matches all.
type query struct {
	devices.Query
	// id is from the path.
	id                         string
	device, confidence, sender string
	severity                   rules.Severity
	window                     time.Duration
	before                     time.Time
}

// parseQuery refuses what it does not know, since a filter that is ignored looks like an answer.
func parseQuery(node Node, text string, allowed []string) (*query, error) {
	values, err := url.ParseQuery(text)
	if err != nil {
		return nil, fmt.Errorf("the query cannot be read: %w", err)
	}
	q := new(query)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		switch value := values.Get(name); {
		case len(allowed) == 0:
			return nil, fmt.Errorf("unknown parameter %s: this path takes none", terminal.Value(name))
		case !slices.Contains(allowed, name):
			return nil, fmt.Errorf("unknown parameter %s: this path takes %s", terminal.Value(name), strings.Join(allowed, ", "))
		case len(values[name]) > 1:
			return nil, fmt.Errorf("%s is given more than once", name)
		case value != "":
			if err := q.set(node, name, value); err != nil {
				return nil, fmt.Errorf("%s %w", name, err)
			}
		}
	}
	return q, nil
}

func (q *query) set(node Node, name, value string) (err error) {
	switch name {
	case "limit":
		q.Limit, err = numberWithin(value, 1, maxLimit)
	case "offset":
		q.Offset, err = numberWithin(value, 0, maxOffset)
	case "q":
		if q.Search = value; len(devices.Words(value)) > maxWords {
			err = fmt.Errorf("must have at most %d words", maxWords)
		}
	case "client_id":
		q.ClientID = value
	case "name":
		q.Name = value
	case "device":
		q.device = value
	case "rule":
		q.Rule, err = value, checkRules(node, value)
	case "group":
		ids := strings.Split(value, ",")
		slices.Sort(ids)
		q.Group, err = strings.Join(slices.Compact(ids), ","), checkRules(node, ids...)
	case "state":
		q.State, err = value, oneOf(value, devices.States()...)
	case "sort":
		q.Sort, q.Reverse = strings.CutPrefix(value, "-")
		err = oneOf(q.Sort, devices.Sorts()...)
	case "confidence":
		q.confidence, err = value, oneOf(value, rules.Certain.String(), rules.Suspected.String())
	case "sender":
		q.sender, err = value, oneOf(value, rules.Client.String(), rules.Broker.String())
	case "severity":
		if q.severity.UnmarshalText([]byte(value)) != nil {
			err = errors.New("must be one of low, medium, high, critical")
		}
	case "window":
		q.window, err = windows[value], oneOf(value, slices.Sorted(maps.Keys(windows))...)
	case "before":
		if q.before, err = time.Parse(time.RFC3339, value); err != nil {
			err = errors.New("must be a time such as 2026-01-31T14:02:00Z")
		}
	}
	return err
}

func numberWithin(text string, least, most int) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("must be a number from %d to %d", least, most)
	}
	return n, nil
}

func oneOf(value string, allowed ...string) error {
	if !slices.Contains(allowed, value) {
		return errors.New("must be one of " + strings.Join(allowed, ", "))
	}
	return nil
}

// checkRules also knows a site's rule that has left the config, for as long as a device has broken it.
func checkRules(node Node, ids ...string) error {
	var known []string
	for _, rule := range node.Status().Rules {
		known = append(known, rule.ID)
	}
	isUnknown := func(id string) bool { return !slices.Contains(known, id) }
	if slices.ContainsFunc(ids, isUnknown) {
		_, broken := node.Fleet().Table().Overview()
		for _, rule := range broken {
			known = append(known, rule.Rule)
		}
	}
	i := slices.IndexFunc(ids, isUnknown)
	if i < 0 {
		return nil
	}
	return fmt.Errorf("%s is unknown: %s", terminal.Value(ids[i]), cmp.Or(hint.Closest(rules.CutText(ids[i]), known), `"mqttwarden rules" lists them`))
}
