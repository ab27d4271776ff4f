package packet

import (
	"github.com/zeebo/xxh3"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/work"
)

// Digest is a seeded 128-bit hash of a message's content. It is zero if the content is not known.
type Digest struct{ Lo, Hi uint64 }

// Known reports whether the digest is set.
func (d Digest) Known() bool { return d != Digest{} }

// LongTopic is the size above which a topic is hashed once, so that a short packet with its alias does
// not pay for it.
const LongTopic = 1024

// HashPublish sets the Content of a PUBLISH whose topic is resolved: topic, QoS, retain flag, payload,
// and the properties that a re-send must keep.
func (p *Current) HashPublish(payload xxh3.Uint128, seed uint64) {
	topic, rest := p.Topic, uint64(p.Flags&0b0111)
	if !p.Decoded.Properties.Empty() {
		rest += HashProperties(p.Decoded.Properties, seed, changesOnResend)
	}
	if len(topic) > LongTopic {
		topic, rest = topic[:LongTopic], rest+p.TopicHash
	}
	work.Count(len(topic) / 64)
	sum := xxh3.Hash128Seed(topic, payload.Lo^rest)
	p.Content = Digest{sum.Lo, sum.Hi ^ payload.Hi}
}

// HashRequest sets the Content, Items and Topic of a SUBSCRIBE or UNSUBSCRIBE.
func (p *Current) HashRequest(seed uint64) {
	d := &p.Decoded
	if !d.Readable() || d.Version == decode.UnknownVersion {
		return
	}
	sum := xxh3.Uint128{Lo: seed + uint64(d.Type)<<8 + HashProperties(d.Properties, seed, 0)}
	for filters := d.Filters; ; p.Items++ {
		filter, options, ok := filters.Next()
		if !ok {
			break
		}
		if p.Items == 0 {
			p.Topic = filter
		}
		sum = xxh3.Hash128Seed(filter, sum.Lo+uint64(options))
	}
	p.Content = Digest{sum.Lo, sum.Hi}
}

// PropertySet has a bit for each decode.PropertyID.
type PropertySet uint64

const changesOnResend PropertySet = 1<<decode.TopicAlias | 1<<decode.MessageExpiry | 1<<decode.SubscriptionID

// Has reports whether the property is in the set.
func (s PropertySet) Has(id decode.PropertyID) bool { return s>>id&1 != 0 }

// Add reports whether the property is new to the set.
func (s *PropertySet) Add(id decode.PropertyID) bool {
	added := !s.Has(id)
	*s |= 1 << id
	return added
}

// HashProperties ignores the order of the list, as the standard does, but for that of User Properties.
func HashProperties(list decode.Properties, seed uint64, except PropertySet) uint64 {
	var sum, users uint64
	for {
		p, ok := list.Next()
		switch {
		case !ok:
			return sum + users
		case except>>p.ID&1 != 0:
		case p.ID == decode.UserProperty:
			users = xxh3.HashSeed(p.Value, xxh3.HashSeed(p.Name, seed+users))
		default:
			sum += xxh3.HashSeed(p.Value, seed+uint64(p.ID)<<32+uint64(p.Number))
		}
	}
}
