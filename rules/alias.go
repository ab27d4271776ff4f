package rules

import "github.com/mqttwarden/mqttwarden/decode"

var citeAliasUnmapped = clause{v5: "3.3.4 MQTT-3.3.2-7"}

var _ = register(rule{
	Rule: Rule{
		ID: "topic-alias-unmapped", Severity: High,
		Summary: "A PUBLISH has no topic, and a Topic Alias that this connection has not mapped.",
		Why:     "The receiver cannot tell where the message belongs, and closes the connection.",
		Cause:   "The alias table, or a stored packet that uses it, outlives the connection.",
		Fix:     "Clear the aliases at each CONNECT, and store messages with their full topic.",
	},
	cites:      []clause{citeAliasUnmapped},
	reasonCode: reasonAliasInvalid,
	checks: []check{{on: on(decode.Publish), when: withProperties, run: func(x *inspection) {
		if len(x.topic) > 0 {
			return
		}
		s, alias := &x.conn.streams[x.from], x.packet.Properties.Number(decode.TopicAlias, 0)
		// An alias out of range has its own rule, which needs CONNACK to know the range.
		inRange := alias <= uint32(s.aliasMax) || x.early
		if alias != 0 && inRange && !s.aliasesUnknown && !x.conn.renewing() {
			// No standard says what an allowed second CONNECT does to aliases.
			x.report(sureIf(!x.conn.is(renewed)), citeAliasUnmapped, nil, "Topic Alias %d is used before this connection has mapped it", alias)
		}
	}}},
})

// aliasTable holds the Topic Aliases of one direction.
type aliasTable struct {
	topics map[uint16][]byte
	// hashes holds those of the long topics.
	hashes map[uint16]uint64
	bytes  int
}

// memory allows for buffers that are reused at twice the size, and for the maps.
func (t *aliasTable) memory() int {
	if t == nil {
		return 0
	}
	return 2*t.bytes + mapEntryBytes*len(t.topics)
}

// aliasOverhead is what an entry costs beside its topic.
const aliasOverhead = 48

// resolveAlias notes or applies the packet's Topic Alias, and reports whether its topic is known.
func (x *inspection) resolveAlias(s *stream) bool {
	alias, ok := x.packet.Properties.Find(decode.TopicAlias)
	switch {
	case !ok:
		return true
	case len(x.topic) > 0:
		s.mapAlias(x.conn.engine, uint16(alias.Number), x.topic, x.topicHash)
	case s.aliases != nil:
		if x.topic = s.aliases.topics[uint16(alias.Number)]; len(x.topic) > longTopic {
			x.topicHash = s.aliases.hashes[uint16(alias.Number)]
		}
	}
	return len(x.topic) > 0
}

func (s *stream) mapAlias(e *Engine, alias uint16, topic []byte, hash uint64) {
	if s.aliases == nil {
		s.aliases = &aliasTable{topics: map[uint16][]byte{}}
	}
	t := s.aliases
	old, mapped := t.topics[alias]
	if delete(t.hashes, alias); mapped {
		t.bytes -= len(old) + aliasOverhead
	}
	if t.bytes+len(topic)+aliasOverhead > e.limits.AliasBytes {
		delete(t.topics, alias)
		s.aliasesUnknown = true
		e.reached(limitAliasBytes)
		return
	}
	if cap(old) > 2*len(topic)+aliasOverhead {
		old = nil
	}
	t.topics[alias] = append(old[:0], topic...)
	t.bytes += len(topic) + aliasOverhead
	if len(topic) > longTopic {
		if t.hashes == nil {
			t.hashes = map[uint16]uint64{}
		}
		t.hashes[alias] = hash
	}
}

// resetAliases starts a new conversation's table, which is known to be empty.
func (s *stream) resetAliases() { s.aliases, s.aliasesUnknown = nil, false }

func (s *stream) forgetAliases() { s.aliases, s.aliasesUnknown = nil, true }
