package rules

import (
	"bytes"
	"cmp"
	"slices"
	"sort"
	"strings"
	"time"
	"unsafe"
)

// The subscription options of MQTT 5. Older versions have only the QoS.
const (
	optionQoS               = 0x03
	optionNoLocal           = 0x04
	optionRetainAsPublished = 0x08
	optionRetainHandling    = 0x30
	optionNoReplay          = 0x20
	optionsReserved         = 0xc0
)

// subscription is all that a session has ever been granted under one filter. A queued message may go
// out under terms that have since been replaced or removed, so the terms only add up.
type subscription struct {
	filter string
	// start is where the part of filter that is matched begins, past any share name.
	start int32
	// ids holds its latest two Subscription Identifiers, and manyIDs says that there were more.
	ids [2]uint32
	// removed is the Unix time of its UNSUBACK.
	removed int64
	maxQoS  uint8

	active, manyIDs, lackedID     bool
	noLocal, keepsRetain, replays bool
}

func (s *subscription) pattern() string { return s.filter[s.start:] }

func (s *subscription) size() int { return int(unsafe.Sizeof(*s)) + len(s.filter) }

func (s *subscription) grant(qos, options uint8, id uint32) {
	s.active, s.maxQoS = true, max(s.maxQoS, qos)
	s.noLocal = s.noLocal || options&optionNoLocal != 0
	s.keepsRetain = s.keepsRetain || options&optionRetainAsPublished != 0
	s.replays = s.replays || options&optionRetainHandling != optionNoReplay
	switch {
	case id == 0:
		s.lackedID = true
	case id != s.ids[0] && id != s.ids[1]:
		s.manyIDs = s.manyIDs || s.ids[1] != 0
		s.ids = [2]uint32{id, s.ids[0]}
	}
}

// filterTable holds the subscriptions of a session in order of their patterns. So those that share
// their first levels stand together, and the slice is searched like a tree at no cost in memory.
type filterTable struct {
	list  []subscription
	bytes int
}

const (
	// drainTime is how long messages are still expected for a removed subscription, at least.
	drainTime = 10 * time.Minute
	// A table below sweepSize keeps its removed subscriptions.
	sweepSize = 32
	// scanSize is the number of filters that are faster to try in turn than to search.
	scanSize = 4
)

// patternStart also knows "$queue/", the share prefix that some brokers had before MQTT 5.
func patternStart(filter string) int32 {
	if rest, ok := strings.CutPrefix(filter, "$share/"); ok {
		_, pattern, _ := strings.Cut(rest, "/")
		return int32(len(filter) - len(pattern))
	}
	return int32(len(filter) - len(strings.TrimPrefix(filter, "$queue/")))
}

func (t *filterTable) search(filter string) (int, bool) {
	pattern := filter[patternStart(filter):]
	return sort.Find(len(t.list), func(i int) int {
		return cmp.Or(strings.Compare(pattern, t.list[i].pattern()), strings.Compare(filter, t.list[i].filter))
	})
}

// find returns nil, or a pointer that lasts until the table changes.
func (t *filterTable) find(filter string) *subscription {
	if i, found := t.search(filter); found {
		return &t.list[i]
	}
	return nil
}

// add is like find, but makes the entry unless that would take the table over limit bytes.
func (t *filterTable) add(filter string, now time.Time, limit int) *subscription {
	if s := t.find(filter); s != nil {
		return s
	}
	s := subscription{filter: filter, start: patternStart(filter)}
	if t.bytes+s.size() > limit || len(t.list) >= sweepSize && len(t.list) == cap(t.list) {
		t.sweep(now.Add(-drainTime).Unix())
	}
	if t.bytes+s.size() > limit {
		return nil
	}
	i, _ := t.search(filter)
	t.list, t.bytes = slices.Insert(t.list, i, s), t.bytes+s.size()
	return &t.list[i]
}

// sweep forgets the subscriptions that were removed before a time.
func (t *filterTable) sweep(before int64) {
	t.list = slices.DeleteFunc(t.list, func(s subscription) bool {
		stale := !s.active && s.removed < before
		if stale {
			t.bytes -= s.size()
		}
		return stale
	})
}

// match visits the subscriptions that match a topic. With hideDollar a leading wildcard does not
// match a leading $.
func (t *filterTable) match(topic []byte, hideDollar bool, visit func(*subscription)) {
	list := t.list
	if hideDollar && len(topic) > 0 && topic[0] == '$' {
		list = continuing(list, 0, topic[:1])
	}
	matchLevels(list, 0, topic, visit)
}

var singleLevel, multiLevel = []byte("+"), []byte("#")

// matchLevels takes patterns whose first offset bytes are equal, and have matched all but topic.
func matchLevels(list []subscription, offset int, topic []byte, visit func(*subscription)) {
	if len(list) <= scanSize {
		visitMatching(list, offset, topic, visit)
		return
	}
	visitMatching(continuing(list, offset, multiLevel), offset, topic, visit)
	level, rest, more := bytes.Cut(topic, levelSeparator)
	for _, step := range [2][]byte{level, singleLevel} {
		found, end := continuing(list, offset, step), offset+len(step)
		deeper := continuing(found, end, levelSeparator)
		if more {
			matchLevels(deeper, end+1, rest, visit)
			continue
		}
		for i := 0; i < len(found) && len(found[i].pattern()) == end; i++ {
			visit(&found[i])
		}
		visitMatching(continuing(deeper, end+1, multiLevel), offset, topic, visit)
	}
}

// continuing narrows patterns whose first offset bytes are equal to those that go on with next.
func continuing(list []subscription, offset int, next []byte) []subscription {
	part := func(i int) string {
		rest := list[i].pattern()[offset:]
		return rest[:min(len(rest), len(next))]
	}
	list = list[sort.Search(len(list), func(i int) bool { return part(i) >= string(next) }):]
	return list[:sort.Search(len(list), func(i int) bool { return part(i) != string(next) })]
}

func visitMatching(list []subscription, offset int, topic []byte, visit func(*subscription)) {
	for i := range list {
		if patternMatches(list[i].pattern()[offset:], topic) {
			visit(&list[i])
		}
	}
}

// patternMatches takes a filter whose wildcards stand where they may.
func patternMatches(pattern string, topic []byte) bool {
	at := 0
	for i := range len(pattern) {
		switch b := pattern[i]; {
		case b == '#':
			return true
		case b == '+':
			for at < len(topic) && topic[at] != '/' {
				at++
			}
		case at == len(topic):
			return pattern[i:] == "/#"
		case topic[at] == b:
			at++
		default:
			return false
		}
	}
	return at == len(topic)
}
