package format

import (
	"fmt"
	"strings"

	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/rules"
)

// EventSet says which activity events are wanted. The zero value wants none.
type EventSet uint8

const (
	connectEvents   EventSet = 1 << rules.Connect
	subscribeEvents EventSet = 1<<rules.Subscribe | 1<<rules.Unsubscribe
	closeEvents     EventSet = 1 << rules.Close
)

var (
	eventSetNames = []string{"connect", "subscribe", "close", "all", "none"}
	eventSets     = map[string]EventSet{
		"connect": connectEvents, "subscribe": subscribeEvents, "close": closeEvents,
		"all": connectEvents | subscribeEvents | closeEvents, "none": 0, "": 0,
	}
	// eventMixUps are names that are near no right one.
	eventMixUps = map[string]string{
		"unsubscribe": `"subscribe" has the unsubscribes too`, "disconnect": `"close" has every end of a connection`,
		"publish": `a PUBLISH is no event: "mqttwarden trace" follows one device's packets`,
	}
)

// ParseEvents reads the setting "events". An item may list several names, with commas between them.
func ParseEvents(items []string) (set EventSet, err error) {
	for name := range strings.SplitSeq(strings.Join(items, ","), ",") {
		key := strings.ToLower(strings.TrimSpace(name))
		events, known := eventSets[key]
		if !known {
			advice := eventMixUps[key]
			if advice == "" {
				advice = hint.Closest(key, eventSetNames)
			}
			return 0, hint.With(fmt.Errorf("unknown event %q: want some of %s", name, strings.Join(eventSetNames, ", ")), advice)
		}
		set |= events
	}
	return set, nil
}

// Has reports whether the event is wanted.
func (s EventSet) Has(event rules.Event) bool { return s>>event&1 != 0 }
