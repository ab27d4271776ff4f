package state

import (
	"math"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// This file holds every change to a connection's phase and flags. A test keeps it so.

// The handshake.

// NoteTLS notes that the client's side of the connection has it.
func (c *Conn) NoteTLS() { c.facts |= TLS }

// OpenWithoutConnect notes that the client's first bytes start no CONNECT.
func (c *Conn) OpenWithoutConnect() { c.phase = NoConnect }

// StartMidStream notes that the CONNECT will never be seen.
func (c *Conn) StartMidStream() { c.phase, c.facts = MidStream, c.facts|AnyGap }

// FirstConnect takes the client's identity.
func (c *Conn) FirstConnect(info ConnectInfo) {
	if c.phase == NoConnect {
		c.facts |= AnyGap
	}
	c.phase, c.facts = AwaitingConnack, c.facts&^GuessedVersion
	c.Streams[packet.Client].packetsUntilTrusted = 0
	c.adoptConnect(&info)
	c.ApplyPolicy(c.Policy.Snapshot())
}

func (c *Conn) adoptConnect(info *ConnectInfo) {
	broker := &c.Streams[packet.Broker]
	c.Connect, broker.ReceiveMaximum, broker.AliasMax = *info, info.receiveMaximum, info.aliasMax
	c.ExpectVersion(info.Version)
}

// NoteCleanStart is for a Connect that has gone on to the broker. It does nothing unless that was clean.
func (c *Conn) NoteCleanStart() {
	if c.Connect.Flags.Clean() && !c.Is(AnyGap) {
		c.facts |= CleanNoGaps | NewSession
	}
}

// NoteBrokerSpokeFirst notes a packet ahead of CONNACK.
func (c *Conn) NoteBrokerSpokeFirst() { c.facts |= BrokerSpokeFirst }

// AdoptConnack takes what an MQTT 5 CONNACK decides. It reports whether that named the client.
func (c *Conn) AdoptConnack(list *decode.Properties) (assigned bool) {
	s := &c.Streams[packet.Client]
	if s.ReceiveMaximum, s.AliasMax = 0, 0; list.Empty() {
		return false
	}
	s.ReceiveMaximum, s.AliasMax = uint16(list.Number(decode.ReceiveMaximum, 0)), uint16(list.Number(decode.TopicAliasMaximum, 0))
	c.Connect.Expiry = list.Number(decode.SessionExpiry, c.Connect.Expiry)
	if keepAlive, ok := list.Find(decode.ServerKeepAlive); ok {
		c.Connect.KeepAlive = uint16(keepAlive.Number)
		c.facts |= ServerKeepAlive
	}
	id, ok := list.Find(decode.AssignedClientID)
	if assigned = ok && c.Connect.ClientID == ""; assigned {
		c.Connect.ClientID, c.Connect.assigned = string(id.Value), true
	}
	return assigned
}

// MissConnack notes that the CONNACK was not read, so that its limits are unknown.
func (c *Conn) MissConnack() {
	c.NoteGap(BrokerGap)
	c.Streams[packet.Client].AliasMax = math.MaxUint16
}

// Accept notes a successful CONNACK.
func (c *Conn) Accept(said SessionPresent) {
	c.phase, c.ConnackAt, c.HeardAt = Accepted, c.Now.Clock, c.Now.Clock
	c.ApplyPolicy(c.Policy.Snapshot())
	switch {
	case c.Connect.Flags.Clean():
	case said == Present:
		c.facts |= Resumed
	case said == Absent:
		c.facts |= SessionGone
	}
}

// Refuse notes a CONNACK with an error.
func (c *Conn) Refuse() { c.phase, c.CloseDueAt = Refused, c.Now.Clock }

// NoteConnackRead notes that the client has acted on CONNACK, or on something behind it.
func (c *Conn) NoteConnackRead() { c.facts |= ConnackRead }

// AllowSecondConnect notes a second CONNECT that the policy permits.
func (c *Conn) AllowSecondConnect(version decode.Version) {
	client := &c.Streams[packet.Client]
	if version != c.Version() {
		// The broker goes on in the old version until it has read this packet.
		client.Decoder.Version, c.Streams[packet.Broker].Decoder.Version = version, decode.UnknownVersion
	}
	client.flags &^= disconnected
	client.resetAliases()
	c.ForgetReported(OnceAfterDisconnect(packet.Client))
}

// Restart begins the conversation anew, for an allowed second CONNECT that was accepted.
func (c *Conn) Restart(second *ConnectInfo) {
	if second.ClientID == "" && c.Connect.assigned {
		second.ClientID, second.assigned = c.Connect.ClientID, true
	}
	c.adoptConnect(second)
	c.Serial, c.Rare().Rival = c.Env.Opened.Load(), nil
	c.facts = c.facts&(AnyGap|ClientAtFault|Holding|GuessedBytes|NameLost|AwaitingOriginal|TLS) | Restarted | Deferring
	c.ForgetReported(oncePerConnack)
	c.Streams[packet.Broker].resetAliases()
}

// AcceptForbiddenConnect notes that the broker has taken a second CONNECT that the policy does not permit.
// Nothing says which aliases and limits it applies now.
func (c *Conn) AcceptForbiddenConnect() {
	c.ForgetAliases()
	c.Streams[packet.Client].flags &^= disconnected
	c.ownNegotiated().flags |= unknown
}

// Disconnect notes a side's DISCONNECT.
func (c *Conn) Disconnect(from packet.Side) {
	if c.phase != Refused && !c.Disconnected() {
		c.CloseDueAt = c.Now.Clock
	}
	c.Streams[from].flags |= disconnected
}

// End notes that a side has closed or reset the connection.
func (c *Conn) End(from packet.Side) { c.Streams[from].flags |= ended }

// Close notes that the caller has let go of the connection.
func (c *Conn) Close() { c.facts |= Closed }

// Free drops all that a closed connection no longer needs.
func (c *Conn) Free() {
	for i := range c.Streams {
		c.Streams[i].Interrupt()
	}
	c.deadline, c.rare, c.facts = Never, nil, c.facts&^Watched
}

// What CONNECT, CONNACK and AUTH negotiate.

// Observe notes what a packet that has passed the checks means for Negotiated.
func (c *Conn) Observe(p *packet.Current) {
	if p.BeforeConnack {
		c.observeBeforeConnack(p)
	}
	switch d := &p.Decoded; {
	case d.Oversize:
	case p.Kind == decode.Publish:
		if len(p.Topic) == 0 && d.Version == decode.V5 {
			c.ownNegotiated().flags |= unmappedAlias << p.From
		}
	case p.Kind == decode.Connect:
		c.observeConnect(d)
	case p.Kind == decode.Connack:
		c.observeConnack(d)
	case p.Kind == decode.Auth && d.Version == decode.V5:
		c.observeAuth(p)
	}
}

func (c *Conn) observeBeforeConnack(p *packet.Current) {
	if p.Decoded.Version != decode.V5 {
		return
	}
	if p.QoS() > 0 && !p.Decoded.Oversize {
		c.ownNegotiated().flags |= PublishedBeforeConnack
	}
	partOfAuth := p.Kind == decode.Connect || p.Kind == decode.Auth || p.Kind == decode.Disconnect
	if p.From == packet.Client && !partOfAuth && c.NegotiatedFor(p).Method() != 0 {
		c.negotiated.flags |= SentDuringAuth
	}
}

func (c *Conn) observeConnect(d *decode.Packet) {
	const bridgeBit = 0x80
	list := &d.Properties
	c.ForgetReported(oncePerConnect)
	c.setNegotiated(Negotiated{
		method:    c.Env.AuthMethod(list),
		maxPacket: [2]uint32{packet.Broker: list.Number(decode.MaximumPacketSize, 0)},
		flags: featureIf(d.Connect.Level&bridgeBit != 0, Bridge) |
			featureIf(list.Number(decode.SessionExpiry, 0) != 0, LastingSession) |
			featureIf(list.Number(decode.RequestResponseInformation, 0) != 0, WantsResponseInfo) |
			featureIf(list.Number(decode.RequestProblemInformation, 1) == 0, NoProblemInfo) |
			featureIf(c.Streams[packet.Client].Packets > 1, RequestLost),
	})
}

func (c *Conn) observeConnack(d *decode.Packet) {
	if d.ReasonCode != 0 {
		if c.phase == Accepted {
			c.ownNegotiated().flags |= unknown
		}
		return
	}
	var n Negotiated
	if c.negotiated != nil {
		n = *c.negotiated
	} else if d.Properties.Empty() {
		return
	}
	list := &d.Properties
	n.auth, n.maxPacket[packet.Client] = AuthIdle, list.Number(decode.MaximumPacketSize, 0)
	if limit := list.Number(decode.MaximumQoS, 2); limit < 2 {
		n.maxQoS, n.flags = uint8(limit), n.flags|QoSLimited
	}
	n.flags |= featureIf(list.Number(decode.RetainAvailable, 1) == 0, NoRetain) |
		featureIf(list.Number(decode.WildcardsAvailable, 1) == 0, NoWildcards) |
		featureIf(list.Number(decode.SubscriptionIDsAvailable, 1) == 0, NoSubscriptionIDs) |
		featureIf(list.Number(decode.SharedAvailable, 1) == 0, NoSharing)
	c.setNegotiated(n)
}

func (c *Conn) observeAuth(p *packet.Current) {
	n := c.ownNegotiated()
	n.lastMethod = c.Env.AuthMethod(&p.Decoded.Properties)
	switch {
	case p.From == packet.Client:
		n.auth = AuthAsked
	case p.Code == packet.ReasonContinueAuth:
		n.auth = AuthChallenged
	default:
		n.auth = AuthIdle
	}
}

// NoteMisdirected notes that the broker has sent a type that only a client may.
func (c *Conn) NoteMisdirected(kind decode.Type) { c.ownNegotiated().misdirected |= 1 << kind }

// LoseRequest notes that the effect of a SUBSCRIBE or UNSUBSCRIBE will not be known.
func (c *Conn) LoseRequest() { c.ownNegotiated().flags |= RequestLost }

// Gaps and guesses.

// NoteGap notes that packets have gone unread: ClientGap, BrokerGap, or AnyGap for both.
func (c *Conn) NoteGap(gaps Facts) { c.facts = c.facts&^(CleanNoGaps|NewSession) | gaps }

// AssumeVersion takes an inferred version, unless a CONNECT has given one.
func (c *Conn) AssumeVersion(version decode.Version) {
	if (c.Version() == decode.UnknownVersion || c.Is(GuessedVersion)) && version.String() != "" {
		c.facts |= GuessedVersion
		c.Connect.Version = version
		c.ExpectVersion(version)
	}
}

// SetGuessed says whether the bytes from now on rest on a guess.
func (c *Conn) SetGuessed(guessed bool) {
	if c.facts &^= GuessedBytes; guessed {
		c.facts |= GuessedBytes
	}
}

// LoseName notes that the client's name has not been kept. An override may exempt it, so it is never killed.
func (c *Conn) LoseName() { c.facts, c.Policy = c.facts|NameLost, c.Policy.WithoutKills() }

// CutNames is the last resort against very long names. A second CONNECT is then compared with a part
// of them, so nothing on the connection is certain any more.
func (c *Conn) CutNames() {
	c.SetGuessed(true)
	c.LoseName()
	for _, info := range append([]*ConnectInfo{&c.Connect}, c.LaterConnects()...) {
		if info != nil {
			info.ClientID, info.Username = packet.Cut(info.ClientID, packet.MaxText), packet.Cut(info.Username, packet.MaxText)
		}
	}
}

// The session.

// AttachSession notes that the session that CONNECT names has been found. first says that it is new to us.
func (c *Conn) AttachSession(first bool) {
	if c.facts |= Unanswered; first {
		c.facts |= FirstOfClient
	}
}

// NoteAnswered notes that the session no longer waits for the answer to this CONNECT.
func (c *Conn) NoteAnswered() { c.facts &^= Unanswered }

// NoteSeenElsewhere notes that the client may have been at another address or node.
func (c *Conn) NoteSeenElsewhere() { c.facts &^= FirstOfClient }

// OwnSession notes that the connection has become its session's owner.
func (c *Conn) OwnSession() {
	if c.Is(FirstOfClient) && c.Is(SessionGone) && !c.Is(AnyGap) {
		c.facts |= NewSession
	}
}

// Supersede notes that a connection that opened later owns the session.
func (c *Conn) Supersede() { c.facts |= Superseded }

// StartStoreUse notes that a store has been asked for the session.
func (c *Conn) StartStoreUse() { c.usesStore = true }

// EndStoreUse notes that the session has been given back.
func (c *Conn) EndStoreUse() { c.usesStore = false }

// GainLeftovers notes that the session has messages from one that has ended.
func (c *Conn) GainLeftovers() { c.facts |= HasLeftovers }

// LoseLeftovers notes that they have expired.
func (c *Conn) LoseLeftovers() { c.facts &^= HasLeftovers }

// Verdicts that wait.

// StartDeferring keeps packets from being tracked until the session is known.
func (c *Conn) StartDeferring() { c.facts |= Deferring }

// EndDeferring undoes StartDeferring.
func (c *Conn) EndDeferring() { c.facts &^= Deferring }

// StartHolding notes that the client's bytes must wait.
func (c *Conn) StartHolding() { c.facts |= Holding }

// EndHolding lets them pass.
func (c *Conn) EndHolding() { c.facts &^= Holding }

// StartAwaitingOriginal notes that a possible copy waits for the end of its sender's re-sends.
func (c *Conn) StartAwaitingOriginal() { c.facts |= AwaitingOriginal }

// EndAwaitingOriginal notes that none does.
func (c *Conn) EndAwaitingOriginal() { c.facts &^= AwaitingOriginal }

// Watch returns that part, which it makes on first use.
func (c *Conn) Watch() *Watch {
	if !c.Is(Watched) {
		c.facts, c.Rare().watch = c.facts|Watched, new(Watch)
	}
	return c.rare.watch
}

// EndWatchIfIdle drops a Watch that looks for nothing more.
func (c *Conn) EndWatchIfIdle() {
	if c.Is(Watched) && c.rare.watch.idle() {
		c.facts, c.rare.watch = c.facts&^Watched, nil
	}
}

// NoteClientFault notes a violation by the client.
func (c *Conn) NoteClientFault() { c.facts |= ClientAtFault }

// Kill stops the connection. reason is not 0.
func (c *Conn) Kill(reason uint8) { c.killReason = reason }

// ReturnKill is Killed, for an answer to the caller.
func (c *Conn) ReturnKill() bool {
	if c.Killed() {
		c.facts |= KillReturned
	}
	return c.Killed()
}

// One direction.

// SetPaused says whether the caller has stopped reading from this side.
func (s *Stream) SetPaused(on bool) {
	if s.flags &^= paused; on {
		s.flags |= paused
	}
}

// Interrupt starts a gap. It drops the packet in progress, and all that the missing bytes may have changed.
func (s *Stream) Interrupt() {
	s.Decoder.Reset()
	s.DropPayload()
	s.ForgetAliases()
	s.flags, s.packetsUntilTrusted = s.flags|inGap, packetsToTrustBoundary
}

// StartGap is Interrupt for bytes that are missing, behind which a packet starts. size is 0 if it is unknown.
func (s *Stream) StartGap(size uint64) {
	s.Interrupt()
	if s.flags &^= framingLost | gapSizeUnknown; size == 0 {
		s.flags |= gapSizeUnknown
	}
}

// EndGap notes that bytes are seen again.
func (s *Stream) EndGap() { s.flags &^= inGap }

// LoseFraming lets the rest of the direction pass unread.
func (s *Stream) LoseFraming() {
	s.Interrupt()
	s.flags |= framingLost | gapSizeUnknown
}

// LoseFramingAfterKill is LoseFraming where only the end of a packet is still looked for.
func (s *Stream) LoseFramingAfterKill() { s.flags |= framingLost }

// GoodPacket counts a packet that could be parsed.
func (s *Stream) GoodPacket() {
	if s.packetsUntilTrusted > 0 {
		s.packetsUntilTrusted--
	}
	if s.packetsUntilTrusted == 0 {
		s.faults = 0
	}
}

// FaultyPacket counts one that could not, and reports whether too many in a row have been.
func (s *Stream) FaultyPacket(fault decode.FaultCode) (tooMany bool) {
	// With the other faults, the packet's fields and its length disagree.
	if oneBadValue := fault == decode.InvalidQoS || fault == decode.UnknownProperty || fault == decode.UnknownProtocol; !oneBadValue {
		s.flags, s.packetsUntilTrusted = s.flags|misframed, packetsToTrustBoundary
	}
	s.faults++
	return s.faults >= faultsToLoseFraming
}

// resetAliases starts a new conversation's table, which is known to be empty.
func (s *Stream) resetAliases() { s.aliases, s.flags = nil, s.flags&^aliasesUnknown }

// missAlias notes that a mapping is not in the table.
func (s *Stream) missAlias() { s.flags |= aliasesUnknown }

// ForgetAliases drops the table.
func (s *Stream) ForgetAliases() {
	s.aliases = nil
	s.missAlias()
}
