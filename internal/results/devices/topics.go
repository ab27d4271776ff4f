package devices

import (
	"bytes"
	"cmp"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

const (
	// MaxTopics bounds the topics that a device lists in each direction.
	MaxTopics = 256
	// scannedTopics is how many are searched in turn, before they get an index.
	scannedTopics = 8
	// topicBytes is a topic with its places in the list and the index, and contentsBytes a full contents.
	topicBytes, contentsBytes = 160, 160 + 8*sampledContents
)

type topic struct {
	name                      string
	messages, bytes, compared uint64
	minSize, maxSize          int32
	lastSeen                  int64
	// contents is nil for a topic that the device receives.
	contents          *contents
	qos               uint8
	retained, repeats bool
}

func (t *topic) count(size int32, flags decode.Flags, at int64) {
	t.messages++
	t.bytes += uint64(size)
	t.minSize, t.maxSize = min(t.minSize, size), max(t.maxSize, size)
	t.qos, t.retained, t.lastSeen = max(t.qos, flags.QoS()), t.retained || flags.Retain(), at
}

func (t *topic) merge(other *topic) {
	t.messages += other.messages
	t.bytes += other.bytes
	t.compared += other.compared
	t.minSize, t.maxSize = min(t.minSize, other.minSize), max(t.maxSize, other.maxSize)
	t.qos, t.retained, t.repeats = max(t.qos, other.qos), t.retained || other.retained, t.repeats || other.repeats
	t.lastSeen = max(t.lastSeen, other.lastSeen)
}

// snapshot describes it. Where no ack was seen, a repeat cannot be told from a copy.
func (t *topic) snapshot(acksSeen bool) Topic {
	s := Topic{
		Topic: t.name, Messages: t.messages, Bytes: t.bytes, MinSize: int(t.minSize), MaxSize: int(t.maxSize),
		QoS: t.qos, Retained: t.retained, LastSeen: timeOf(t.lastSeen), Compared: t.compared,
	}
	switch {
	case t.contents == nil:
	case t.repeats:
		s.Payloads = Repeat
	case t.compared >= enoughCompared && (acksSeen || t.qos == 0):
		s.Payloads = Unique
	default:
		s.Payloads = Unknown
	}
	return s
}

func topicOf(s *Topic) *topic {
	return &topic{
		name: s.Topic, messages: s.Messages, bytes: s.Bytes, compared: s.Compared, minSize: int32(s.MinSize), maxSize: int32(s.MaxSize),
		lastSeen: s.LastSeen.UnixNano(), qos: s.QoS, retained: s.Retained, repeats: s.Payloads == Repeat,
	}
}

func timeOf(unixNano int64) time.Time { return time.Unix(0, unixNano).UTC() }

// topics holds those on which one side publishes.
type topics struct {
	list []*topic
	// index is nil while the list is short.
	index map[string]*topic
	bytes int
}

// find takes a name as it is on the wire. Names that are shown alike are one topic here.
func (ts *topics) find(name []byte) *topic {
	if len(name) > rules.MaxText || !utf8.Valid(name) || bytes.IndexByte(name, 0) >= 0 {
		return ts.named(shownName(name))
	}
	if ts.index != nil {
		return ts.index[string(name)]
	}
	for _, t := range ts.list {
		if t.name == string(name) {
			return t
		}
	}
	return nil
}

// shownName is also how a name comes back from the database.
func shownName(name []byte) string {
	return asInJSON(rules.CutText(string(name[:min(len(name), rules.MaxText+1)])))
}

// named takes a name as it is shown.
func (ts *topics) named(name string) *topic {
	if ts.index != nil {
		return ts.index[name]
	}
	if i := slices.IndexFunc(ts.list, func(t *topic) bool { return t.name == name }); i >= 0 {
		return ts.list[i]
	}
	return nil
}

// add returns nil if the list is full.
func (ts *topics) add(name string, sender rules.Side) *topic {
	if len(ts.list) == MaxTopics {
		return nil
	}
	t := &topic{name: name, minSize: 1<<31 - 1}
	ts.list, ts.bytes = append(ts.list, t), ts.bytes+topicBytes+len(name)
	if sender == rules.Client {
		t.contents, ts.bytes = new(contents), ts.bytes+contentsBytes
	}
	if ts.index != nil {
		ts.index[name] = t
	} else if len(ts.list) > scannedTopics {
		ts.index = map[string]*topic{}
		for _, t := range ts.list {
			ts.index[t.name] = t
		}
	}
	return t
}

func (ts *topics) snapshot(acksSeen bool) []Topic {
	list := make([]Topic, len(ts.list))
	for i, t := range ts.list {
		list[i] = t.snapshot(acksSeen)
	}
	slices.SortFunc(list, func(a, b Topic) int { return cmp.Compare(a.Topic, b.Topic) })
	return list
}
