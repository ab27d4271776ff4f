package summary

import (
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/mqttwarden/mqttwarden/rules"
)

const (
	// maxCopiedTopics bounds the topics from which filters are suggested.
	maxCopiedTopics = 1000
	maxSuggested    = 3
)

var copyRules = []string{"resend-new-id", "duplicate-message", "resend-without-dup"}

// copiedTopics holds the topics on which a client sent a message twice.
type copiedTopics map[string]copiedTopic

type copiedTopic struct {
	// clientID is that of the first client that did.
	clientID string
	copies   uint64
}

func (c copiedTopics) add(f *rules.Finding) {
	if f.Sender != rules.Client || f.PacketType != "PUBLISH" || !slices.Contains(copyRules, f.Rule) {
		return
	}
	topic, known := c[f.Topic]
	if !known {
		if len(c) == maxCopiedTopics {
			return
		}
		topic.clientID = f.ClientID
	}
	topic.copies += uint64(f.Faults())
	c[f.Topic] = topic
}

// pastable matches a filter that means the same to a reader, and to any shell between single quotes.
var pastable = regexp.MustCompile(`^[\pL\pN_./:@=$+#, -]+$`)

const longestPastable = 100

// uniqueFlags returns the flags that add the topics with the most copies to those that are unique already,
// or "" if there is none to add. The flag replaces the list, so it repeats those too.
func (c copiedTopics) uniqueFlags(unique []string) string {
	wider, copies := c.sharedFilters(), map[string]uint64{}
	for name, topic := range c {
		if !slices.ContainsFunc(unique, func(filter string) bool { return matches(filter, name) }) {
			copies[filterFor(name, topic.clientID, wider)] += topic.copies
		}
	}
	if len(copies) == 0 {
		return ""
	}
	var flags []string
	for _, filter := range slices.Concat(unique, byCount(copies)[:min(len(copies), maxSuggested)]) {
		if utf8.RuneCountInString(filter) <= longestPastable && pastable.MatchString(filter) {
			flags = append(flags, "--unique '"+filter+"'")
		} else if !slices.Contains(flags, "--unique FILTER") {
			flags = append(flags, "--unique FILTER")
		}
	}
	if len(copies) > maxSuggested {
		flags = append(flags, "...")
	}
	return strings.Join(flags, " ")
}

// sharedFilters returns the filters with one "+" under which several clients have topics of their own.
func (c copiedTopics) sharedFilters() map[string]bool {
	first, shared := map[string]string{}, map[string]bool{}
	for name, topic := range c {
		for _, filter := range widened(name) {
			if clientID, seen := first[filter]; !seen {
				first[filter] = topic.clientID
			} else if clientID != topic.clientID {
				shared[filter] = true
			}
		}
	}
	return shared
}

// widened returns a topic with "+" for each level but the last, which mostly says what kind of message it is.
func widened(topic string) (filters []string) {
	levels := strings.Split(topic, "/")
	for i := range len(levels) - 1 {
		filters = append(filters, withPlus(levels, i))
	}
	return filters
}

func withPlus(levels []string, at int) string {
	return strings.Join(slices.Concat(levels[:at], []string{"+"}, levels[at+1:]), "/")
}

// filterFor puts "+" for the level that names the device. It returns "" for a topic that is no legal one.
func filterFor(topic, clientID string, shared map[string]bool) string {
	if strings.ContainsAny(topic, "+#") {
		return ""
	}
	levels := strings.Split(topic, "/")
	if i := slices.Index(levels, clientID); i >= 0 && clientID != "" && len(levels) > 1 {
		return withPlus(levels, i)
	}
	for _, filter := range widened(topic) {
		if shared[filter] {
			return filter
		}
	}
	return topic
}

func matches(filter, topic string) bool {
	wanted, levels := strings.Split(filter, "/"), strings.Split(topic, "/")
	if last := len(wanted) - 1; wanted[last] == "#" {
		wanted, levels = wanted[:last], levels[:min(last, len(levels))]
	}
	return slices.EqualFunc(wanted, levels, func(want, level string) bool { return want == "+" || want == level })
}
