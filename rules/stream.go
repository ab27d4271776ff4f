package rules

import "github.com/mqttwarden/mqttwarden/decode"

// stream is the state of what one side sends on one connection.
type stream struct {
	decoder decode.Decoder
	// offset counts the bytes so far, and packets the packets.
	offset, packets uint64
	payload         *payloadState
	aliases         *aliasTable
	// quota and aliasMax are the peer's Receive Maximum and Topic Alias Maximum. 0 is no quota.
	quota, aliasMax uint16
	// shaky counts the good packets still needed before a boundary that was searched for is trusted.
	shaky uint8
	// faults counts the unreadable packets since the boundaries were last trusted.
	faults uint8
	// misframed says that a length has been shown wrong, so that every later boundary is a guess.
	misframed bool

	// blind says that what this side sends now is not seen; lost, that it never will be.
	blind, lost bool
	// uncounted says, while it is blind, that no Gap need follow to tell of more missing bytes.
	uncounted bool
	// aliasesUnknown says that a mapping may have been missed.
	aliasesUnknown bool
	paused, ended  bool
	disconnected   bool
	toldGoesOn     bool
}

const packetsToTrustBoundary = 2

// interrupt drops the packet in progress, and all that the missing bytes may have changed.
func (s *stream) interrupt() {
	s.decoder.Reset()
	s.dropPayload()
	s.forgetAliases()
	s.blind, s.shaky = true, packetsToTrustBoundary
}

// Gap says that n bytes from a side were not seen; n is 0 if their number is unknown. If framed is
// true they lay inside one packet, and the stream goes on where they end. Otherwise the next bytes
// given to Inspect must start a packet; report those passed over on the way with another Gap. Call it
// at the start for a direction that was not captured at all.
func (c *Conn) Gap(from Side, at Moment, n uint64) (framed bool) {
	defer c.leave()
	if !c.enter(at) {
		return false
	}
	s := &c.streams[from]
	s.offset += n
	if from == Client {
		c.heard = c.now.clock
	}
	if n > 0 && n <= uint64(s.decoder.Left()) {
		c.gapInPacket(from, int(n))
		return true
	}
	s.interrupt()
	s.lost = false
	c.loseTrack(from, n)
	return false
}

// gapInPacket goes on with a PUBLISH whose content is now unknown.
func (c *Conn) gapInPacket(from Side, n int) {
	s := &c.streams[from]
	s.decoder.Skip(n)
	if s.decoder.AtBoundary() {
		s.dropPayload()
		s.forgetAliases()
		c.bridge(from, uint64(n))
	} else if _, inPublish := s.decoder.Partial(); inPublish {
		s.startPayload(c.seed).holed = true
	}
}

// loseFraming lets the rest of a direction pass unread.
func (c *Conn) loseFraming(from Side) {
	s := &c.streams[from]
	s.interrupt()
	s.lost = true
	c.loseTrack(from, 0)
}

// loseTrack gives up on whatever a side may have sent unseen, the handshake included. size is 0 if
// the number of bytes is unknown.
func (c *Conn) loseTrack(from Side, size uint64) {
	c.streams[from].uncounted = size == 0
	if from == Client && (c.phase == opening || c.phase == stray && !c.streams[Client].lost) {
		c.startUnseen()
	}
	c.bridge(from, size)
	c.awaitClose()
	if from == Broker {
		sentAhead := c.phase == awaiting && c.extra != nil && len(c.extra.early) > 0
		if c.assumeAccepted(); sentAhead {
			c.bridge(from, size) // they are in flight only now, and their acks may be in the gap too
		}
	}
}

// startUnseen judges a connection without its CONNECT, against a book of its own.
func (c *Conn) startUnseen() {
	c.phase, c.book = unseen, new(book)
	c.facts |= blurred
}

// AssumeVersion gives the version inferred for a connection whose CONNECT was not seen. A fault that
// rests on it is not reported as certain.
func (c *Conn) AssumeVersion(version decode.Version) {
	c.lock()
	defer c.unlock()
	if (c.version() == decode.UnknownVersion || c.is(guessedVersion)) && version.String() != "" {
		c.facts |= guessedVersion
		c.hello.version = version
		c.expectVersion(version)
	}
}

// SetGuessed says whether the bytes given from now on rest on a guess, such as that a CONNECT with no SYN
// ahead of it starts the stream. While they do no finding is certain, and the messages among them never
// ground a certain one later.
func (c *Conn) SetGuessed(guessed bool) {
	c.lock()
	defer c.unlock()
	if c.facts &^= guessedBytes; guessed {
		c.facts |= guessedBytes
	}
}

func (c *Conn) expectVersion(version decode.Version) {
	c.streams[Client].decoder.Version, c.streams[Broker].decoder.Version = version, version
}
