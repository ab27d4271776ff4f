package state

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/work"
)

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
	return 2*t.bytes + budget.MapEntryBytes*len(t.topics)
}

// aliasOverhead is what an entry costs beside its topic.
const aliasOverhead = 48

// resolveAlias notes or applies the packet's Topic Alias, and reports whether its topic is known.
func (s *Stream) resolveAlias(p *packet.Current, b *budget.Budget) bool {
	alias, ok := p.Decoded.Properties.Find(decode.TopicAlias)
	switch {
	case !ok:
		return true
	case len(p.Topic) > 0:
		s.mapAlias(b, uint16(alias.Number), p.Topic, p.TopicHash)
	case s.aliases != nil:
		if p.Topic = s.aliases.topics[uint16(alias.Number)]; len(p.Topic) > packet.LongTopic {
			p.TopicHash = s.aliases.hashes[uint16(alias.Number)]
		}
	}
	return len(p.Topic) > 0
}

func (s *Stream) mapAlias(b *budget.Budget, alias uint16, topic []byte, hash uint64) {
	if s.aliases == nil {
		s.aliases = &aliasTable{topics: map[uint16][]byte{}}
	}
	t := s.aliases
	old, mapped := t.topics[alias]
	if delete(t.hashes, alias); mapped {
		t.bytes -= len(old) + aliasOverhead
	}
	if t.bytes+len(topic)+aliasOverhead > b.Limits.AliasBytes {
		delete(t.topics, alias)
		s.missAlias()
		b.Reached(budget.AliasBytes)
		return
	}
	if cap(old) > 2*len(topic)+aliasOverhead {
		old = nil
	}
	t.topics[alias] = append(old[:0], topic...)
	t.bytes += len(topic) + aliasOverhead
	if len(topic) > packet.LongTopic {
		if t.hashes == nil {
			t.hashes = map[uint16]uint64{}
		}
		t.hashes[alias] = hash
	}
}

// ForgetAliases drops the tables of both directions.
func (c *Conn) ForgetAliases() {
	c.Streams[packet.Client].ForgetAliases()
	c.Streams[packet.Broker].ForgetAliases()
}

// UsedAliasesWell reports whether a side has used Topic Aliases, all of them mapped and within the maximum.
func (c *Conn) UsedAliasesWell(sender packet.Side) bool {
	s := &c.Streams[sender]
	if s.aliases == nil || s.AliasesUnknown() || c.negotiated.Has(unmappedAlias<<sender) {
		return false
	}
	work.Count(len(s.aliases.topics))
	for alias := range s.aliases.topics {
		if alias == 0 || alias > s.AliasMax {
			return false
		}
	}
	return true
}
