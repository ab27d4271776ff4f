package rules

import (
	"sync"
	"unicode/utf8"

	"github.com/zeebo/xxh3"

	"github.com/mqttwarden/mqttwarden/decode"
)

// digest is a seeded 128-bit hash of a message's content.
type digest struct{ lo, hi uint64 }

func (d digest) known() bool { return d != digest{} }

// payloadState follows a payload that comes in pieces.
type payloadState struct {
	hasher xxh3.Hasher
	text   textScanner
	// holed says that a piece is missing.
	holed bool
}

var payloadStates = sync.Pool{New: func() any { return new(payloadState) }}

func (s *stream) startPayload(seed uint64) *payloadState {
	if s.payload == nil {
		s.payload, _ = payloadStates.Get().(*payloadState)
		s.payload.hasher.ResetSeed(seed)
		s.payload.text, s.payload.holed = textScanner{}, false
	}
	return s.payload
}

func (s *stream) addPayload(p *decode.Packet, seed uint64) {
	if p.Flags.QoS() > 0 {
		_, _ = s.startPayload(seed).hasher.Write(p.Payload) // it never fails
	}
	if claimsText(p) {
		s.startPayload(seed).text.scan(p.Payload)
	}
}

func (s *stream) dropPayload() {
	if s.payload != nil {
		payloadStates.Put(s.payload)
		s.payload = nil
	}
}

// finishPayload takes the last piece. It returns the hash, if the QoS calls for one and it is known.
func (x *inspection) finishPayload(s *stream) (sum xxh3.Uint128, known bool) {
	p := &x.packet
	if s.payload == nil {
		x.badText = claimsText(p) && !utf8.Valid(p.Payload)
		if p.Flags.QoS() == 0 {
			return sum, false
		}
		return xxh3.Hash128Seed(p.Payload, x.conn.seed), true
	}
	defer s.dropPayload()
	s.addPayload(p, x.conn.seed)
	x.badText = !s.payload.holed && !s.payload.text.valid()
	return s.payload.hasher.Sum128(), p.Flags.QoS() > 0 && !s.payload.holed
}

// A topic above longTopic bytes is hashed once, so that a short packet with its alias does not pay for it.
const longTopic = 1024

// describePublish resolves the topic and hashes the content: topic, QoS, retain flag, payload, and
// the properties that a re-send must keep.
func (x *inspection) describePublish(s *stream) {
	p := &x.packet
	x.topic = p.Topic
	if !p.Readable() {
		s.forgetAliases()
		return
	}
	if len(x.topic) > longTopic {
		x.topicHash = xxh3.HashSeed(x.topic, x.conn.seed)
	}
	payload, known := x.finishPayload(s)
	rest := uint64(p.Flags & 0b0111)
	if !p.Properties.Empty() {
		x.expires = p.Properties.Has(decode.MessageExpiry)
		known = x.resolveAlias(s) && known
		if known {
			rest += hashProperties(p.Properties, x.conn.seed, changesOnResend)
		}
	}
	if known {
		topic := x.topic
		if len(topic) > longTopic {
			topic, rest = topic[:longTopic], rest+x.topicHash
		}
		countWork(len(topic) / 64)
		sum := xxh3.Hash128Seed(topic, payload.Lo^rest)
		x.content = digest{sum.Lo, sum.Hi ^ payload.Hi}
	}
}

func (x *inspection) describeRequest() {
	p := &x.packet
	if !p.Readable() || p.Version == decode.UnknownVersion {
		return
	}
	sum := xxh3.Uint128{Lo: x.conn.seed + uint64(p.Type)<<8 + hashProperties(p.Properties, x.conn.seed, 0)}
	for filters := p.Filters; ; x.items++ {
		filter, options, ok := filters.Next()
		if !ok {
			break
		}
		if x.items == 0 {
			x.topic = filter
		}
		sum = xxh3.Hash128Seed(filter, sum.Lo+uint64(options))
	}
	x.content = digest{sum.Lo, sum.Hi}
}

// propertySet has a bit for each decode.PropertyID.
type propertySet uint64

const changesOnResend propertySet = 1<<decode.TopicAlias | 1<<decode.MessageExpiry | 1<<decode.SubscriptionID

// hashProperties ignores the order of the list, as the standard does, but for that of User Properties.
func hashProperties(list decode.Properties, seed uint64, except propertySet) uint64 {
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
