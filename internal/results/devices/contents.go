package devices

import (
	"iter"
	"slices"
)

const (
	// A topic remembers its latest contents, the first of each of its latest connections, which is where a
	// counter restarts, and a sample of all that it has carried.
	latestContents, firstContents, sampledContents = 8, 4, 64
	// enoughCompared is how many messages it takes to call a topic unique.
	enoughCompared = 20
	// maxCopies is how often one content may come again and be answered, and still be one message.
	maxCopies = 8
)

// content is 44 bits of a message's keyed hash, a count of its copies, and the serial of its latest PUBLISH.
type content uint64

func newContent(digest uint64, copies, serial uint16) content {
	return content(digest>>20<<20 | uint64(copies)<<16 | uint64(serial))
}

func (c content) equals(other content) bool { return (c^other)>>20 == 0 }
func (c content) copies() uint16            { return uint16(c>>16) & 0xf }
func (c content) serial() uint16            { return uint16(c) }

// contents is what a topic remembers in order to notice a repeat.
type contents struct {
	// latestTags and firstTags have a byte of each hash in latest and first, so that new content need not be
	// compared with them.
	latestTags, firstTags uint64
	// highest is the last of a sample that is full.
	highest content
	latest  [latestContents]content
	first   [firstContents]content
	// sample holds the lowest hashes, in order. Which contents those are is a matter of chance.
	sample                []content
	nextLatest, nextFirst uint8
	// connection is the sending.connection that last added to first.
	connection uint32
	// acksAtNew is sending.acks when the topic last had new content.
	acksAtNew uint32
}

func (c content) tag() uint64 { return uint64(c) >> 20 & 0xff }

// hasTag reports whether any of eight bytes is the tag.
func hasTag(tags, tag uint64) bool {
	const ones = 0x0101010101010101
	differences := tags ^ tag*ones
	return (differences-ones)&^differences&(ones<<7) != 0
}

// sampled reports whether the sample has room for c, or may hold it.
func (t *contents) sampled(c content) bool { return t.highest == 0 || c>>20 <= t.highest>>20 }

// find returns the remembered content that equals c, or 0.
func (t *contents) find(c content) content {
	if !hasTag(t.latestTags, c.tag()) && !hasTag(t.firstTags, c.tag()) && !t.sampled(c) {
		return 0
	}
	if i := slices.IndexFunc(t.latest[:], c.equals); i >= 0 {
		return t.latest[i]
	}
	if i := slices.IndexFunc(t.first[:], c.equals); i >= 0 {
		return t.first[i]
	}
	if t.sampled(c) {
		if i, _ := slices.BinarySearch(t.sample, c>>20<<20); i < len(t.sample) && t.sample[i].equals(c) {
			return t.sample[i]
		}
	}
	return 0
}

func (t *contents) add(c content, connection uint32) {
	t.latest[t.nextLatest%latestContents], t.latestTags = c, t.latestTags<<8|c.tag()
	t.nextLatest++
	if t.connection != connection {
		t.first[t.nextFirst%firstContents], t.firstTags, t.connection = c, t.firstTags<<8|c.tag(), connection
		t.nextFirst++
	}
	if t.sampled(c) {
		t.addToSample(c)
	}
}

func (t *contents) addToSample(c content) {
	t.sample = t.sample[:min(len(t.sample), sampledContents-1)]
	i, _ := slices.BinarySearch(t.sample, c)
	if t.sample = slices.Insert(t.sample, i, c); len(t.sample) == sampledContents {
		t.highest = t.sample[sampledContents-1]
	}
}

// update replaces every remembered content that equals c.
func (t *contents) update(c content) {
	for _, list := range [][]content{t.latest[:], t.first[:], t.sample} {
		for i, known := range list {
			if known.equals(c) {
				list[i] = c
			}
		}
	}
}

// recent yields the latest contents, the oldest first.
func (t *contents) recent() iter.Seq[content] {
	return func(yield func(content) bool) {
		for i := range uint8(latestContents) {
			if c := t.latest[(t.nextLatest+i)%latestContents]; c != 0 && !yield(c) {
				return
			}
		}
	}
}

// sending follows a device's QoS 1 and 2 messages across its connections. The last ones before a broken
// connection may come again although their acks went out: the device need not have read them.
type sending struct {
	// connection counts the connections, and acks the acks that ended an exchange.
	connection, acks uint32
	// serial is that of the next PUBLISH, and start that of the first on this connection. They wrap.
	serial, start uint16
	// unanswered counts this connection's messages without their last ack.
	unanswered uint16
	// unconfirmed is the serial from which nothing shows that the device has had the acks. atStart is its
	// value when this connection began.
	unconfirmed, atStart uint16
}

func (s *sending) connected() {
	s.connection++
	s.start, s.atStart, s.unanswered = s.serial, s.unconfirmed, 0
}

// disconnected is for a DISCONNECT: a device that leaves in order has read what it waited for.
func (s *sending) disconnected() { s.confirm() }

// confirm is for new content: a device that moves on has had the acks that went out before it.
func (s *sending) confirm() {
	if anyAnswered := s.unanswered != s.serial-s.start; anyAnswered {
		s.unconfirmed = s.serial - s.unanswered
	}
}

func (s *sending) answered(acks uint16) {
	s.acks += uint32(acks)
	s.unanswered -= min(s.unanswered, acks)
}

// leftOver reports whether a message was among the unconfirmed ones of an earlier connection.
func (s *sending) leftOver(serial uint16) bool { return serial-s.atStart < s.start-s.atStart }

// sent counts a PUBLISH at QoS 1 or 2, once it has been compared.
func (s *sending) sent() {
	s.serial++
	s.unanswered++
}

// compare takes a client's PUBLISH on the topic.
func (t *topic) compare(s *sending, m *message, accepted bool) {
	digest, qos := m.digest, m.flags.QoS()
	c, dup := newContent(digest, 0, s.serial), qos > 0 && m.flags.Dup()
	switch known := t.contents.find(c); {
	case known == 0 && dup:
		if accepted { // compareEarly would take it for new
			t.contents.add(c, s.connection)
		}
	case known == 0:
		t.addNew(s, c, qos)
	case dup:
		t.contents.update(newContent(digest, known.copies(), s.serial))
	default:
		t.addAgain(s, known, qos > 0 && (!accepted || s.leftOver(known.serial()) || m.sent.AwaitsAck()))
	}
}

// compareEarly takes content that was sent ahead of the CONNACK.
func (t *topic) compareEarly(s *sending, c content, qos uint8) {
	if known := t.contents.find(c); known == 0 {
		t.addNew(s, newContent(uint64(c), 0, s.serial), qos)
	} else {
		t.addAgain(s, known, qos > 0 && s.leftOver(known.serial()))
	}
	if qos > 0 {
		s.sent()
	}
}

func (t *topic) addNew(s *sending, c content, qos uint8) {
	t.compared++
	t.contents.add(c, s.connection)
	if t.contents.acksAtNew = s.acks; qos > 0 {
		s.confirm()
	}
}

func (t *topic) addAgain(s *sending, known content, isCopy bool) {
	copies := known.copies()
	// With no acks there may be any number of copies.
	if copies < maxCopies && s.acks-t.contents.acksAtNew > uint32(copies) {
		copies++
	}
	if !isCopy || copies == maxCopies {
		t.compared++
		t.repeats = true
	}
	t.contents.update(newContent(uint64(known), copies, s.serial))
}
