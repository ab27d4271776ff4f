package state

import (
	"unicode/utf8"

	"github.com/zeebo/xxh3"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// Describe counts the packet in p.Decoded, and fills in the rest of p. start is the stream offset of its
// first byte in this read.
func (c *Conn) Describe(p *packet.Current, from packet.Side, start uint64) {
	d, s := &p.Decoded, &c.Streams[from]
	s.Packets++
	// In place: a literal would be built aside and copied.
	p.Event, p.BadText = packet.Event{}, false
	p.At, p.End, p.Number = c.Now, s.Offset, c.Streams[packet.Client].Packets+c.Streams[packet.Broker].Packets
	p.ID, p.From, p.Kind, p.Flags, p.Code = d.ID, from, d.Type, d.Flags, d.ReasonCode
	p.HasKind, p.BeforeConnack, p.Size = true, c.phase == AwaitingConnack, uint32(s.Offset-start)
	switch d.Type {
	case decode.Publish:
		p.HasID = d.Flags.QoS() > 0 && (d.Readable() || d.ID != 0)
		c.describePublish(p, s)
	case decode.Subscribe, decode.Unsubscribe:
		p.HasID = d.Readable() || d.ID != 0
		p.HashRequest(c.Seed)
	case decode.Puback, decode.Pubrec, decode.Pubrel, decode.Pubcomp, decode.Suback, decode.Unsuback:
		p.HasID, p.Items = d.Readable() || d.ID != 0, uint32(len(d.Codes))
	default:
	}
}

// describePublish resolves the topic and, at QoS 1 and 2, hashes the content.
func (c *Conn) describePublish(p *packet.Current, s *Stream) {
	d := &p.Decoded
	p.Topic = d.Topic
	if !d.Readable() {
		s.ForgetAliases()
		return
	}
	if len(p.Topic) > packet.LongTopic {
		p.TopicHash = xxh3.HashSeed(p.Topic, c.Seed)
	}
	var payload xxh3.Uint128
	known := d.Flags.QoS() > 0
	if s.payload != nil {
		var whole bool
		s.payload.Add(d)
		payload, whole, p.BadText = s.payload.Sum()
		known = known && whole
		s.DropPayload()
	} else if p.BadText = d.Properties.MarksText() && !utf8.Valid(d.Payload); known {
		payload = xxh3.Hash128Seed(d.Payload, c.Seed)
	}
	if !d.Properties.Empty() {
		p.Expires = d.Properties.Has(decode.MessageExpiry)
		known = s.resolveAlias(p, c.Budget()) && known
	}
	if known {
		p.HashPublish(payload, c.Seed)
		p.Unique = c.Policy.HasUniqueTopics() && p.From == packet.Client && c.Policy.IsUnique(p.Topic)
	}
}
