package rules

import (
	"cmp"
	"fmt"
	"net/netip"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/mqttwarden/mqttwarden/decode"
)

// details is the evidence of a finding. A value is a string, a bool, an int64 or a []string.
type details = map[string]any

// charge is a fault on its way to becoming a Finding.
type charge struct {
	rule       *rule
	confidence Confidence
	// severity, if set, replaces the rule's.
	severity Severity
	cites    clause
	message  string
	// args, if there are any, make message a format. A fault that is only counted never pays for it.
	args    []any
	details details
	// unreadable gives it at least the action of malformed-packet.
	unreadable bool
	// unknownLevel says that the packet is a CONNECT of a protocol level that is not known.
	unknownLevel bool
	// original points out the first copy in the trail.
	original *witness
}

// accuse applies the policy to a charge against the sender of ev, and reports the finding.
func (c *Conn) accuse(ev *event, ch charge) {
	if ev.from == Client {
		c.facts |= clientAtFault
	}
	// An inferred version or packet boundary can be wrong. A whole CONNECT proves itself.
	if (c.is(guessedVersion) || c.streams[ev.from].shaky > 0) && (ch.rule != secondConnect || ch.unreadable) {
		ch.confidence = Suspected
	}
	if c.is(guessedBytes) || c.streams[ev.from].misframed {
		ch.confidence = Suspected
	}
	verdict := c.ruling(ch.rule, ch.confidence)
	if ch.unreadable {
		if verdict == ignored {
			ch.rule, ch.cites = malformedPacket, citeMalformed
		}
		verdict = max(verdict, c.ruling(malformedPacket, ch.confidence))
	}
	if verdict == ignored {
		return
	}
	dryRun := c.dryRun()
	if ev.from == Broker || c.is(closed) && !dryRun && verdict == killed {
		verdict = flagged
	}
	c.findings++
	var repeats *repeatedFault
	if verdict == killed && !dryRun {
		c.kill(ev, &ch)
	} else if repeats = c.countRepeat(ev, &ch, verdict); repeats != nil && repeats.counted != nil {
		return
	}
	finding := c.finding(ev, &ch)
	finding.Action, finding.WouldKill = Flag, verdict == spared
	if verdict == killed {
		finding.Action, finding.WouldKill = Kill, dryRun
	}
	if repeats != nil {
		c.startCount(repeats, finding)
		return
	}
	if c.trail != nil {
		finding.Trail = c.trailTo(ev, &ch)
		c.awaitSequel(finding.ID)
	}
	c.engine.report(finding)
}

func (e *Engine) report(f Finding) {
	if e.options.Report != nil {
		e.options.Report(f)
	}
}

func (c *Conn) finding(ev *event, ch *charge) Finding {
	if len(ch.args) > 0 {
		ch.message = fmt.Sprintf(ch.message, ch.args...)
	}
	connID := c.id()
	id := xxh3.HashString128(fmt.Sprint(connID, c.findings, ch.rule.ID, ev.at.wall, ev.at.frame))
	f := Finding{
		Time: time.Unix(0, ev.at.wall).UTC(), ID: fmt.Sprintf("%016x%016x", id.Hi, id.Lo),
		Rule: ch.rule.ID, Severity: cmp.Or(ch.severity, ch.rule.Severity), Confidence: ch.confidence,
		Sender: ev.from, Spec: ch.cites.ids(c.version()), Message: cutTo(ch.message, maxMessage),
		ClientID: CutText(c.hello.clientID), Username: CutText(c.hello.username), Protocol: c.version(),
		ClientAddr: plainAddr(c.info.ClientAddr), BrokerAddr: plainAddr(c.info.venue.Value().brokerAddr), ConnID: connID,
		Sensor: c.engine.options.Sensor, Listener: c.info.venue.Value().listener, Subject: CutText(c.info.Subject),
		HasPacketID: ev.hasID, Topic: cutTo(ev.topic, MaxText), Details: cutDetails(ch.details),
	}
	if ev.hasKind {
		f.PacketType = ev.kind.String()
	}
	if ev.hasID {
		f.PacketID = ev.id
	}
	f.File, f.Frame = c.engine.locate(ev.at.frame)
	return f
}

// id depends on nothing random, so a capture always gives the same one.
func (c *Conn) id() string {
	origin := fmt.Sprint(c.engine.options.Sensor, c.info.ClientAddr, c.brokerName(), c.opened.Time.UnixNano(), c.opened.Frame)
	return fmt.Sprintf("%016x", xxh3.HashString(origin))
}

// plainAddr undoes the IPv6 form that a dual-stack socket gives an IPv4 peer.
func plainAddr(addr netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port())
}

func (e *Engine) locate(frame uint64) (file string, number uint64) {
	if frame == 0 || e.options.Locate == nil {
		return "", frame
	}
	return e.options.Locate(frame)
}

// addOriginalFrame tells where a capture holds the first packet of a pair.
func (c *Conn) addOriginalFrame(evidence details, frame uint64, ev *event) {
	if frame == 0 {
		return
	}
	file, number := c.engine.locate(frame)
	evidence["original_frame"] = int64(number)
	if own, _ := c.engine.locate(ev.at.frame); own != file {
		evidence["original_file"] = file
	}
}

// sureIf grades a fault that is proved only under a condition.
func sureIf(proved bool) Confidence {
	if proved {
		return Certain
	}
	return Suspected
}

// label names a packet in a message, such as "PUBLISH 7 on plant/valve".
func (ev *event) label() string { return ev.labelAs(ev.id) }

func (ev *event) labelAs(id uint16) string {
	const shownTopicBytes = 120
	label := ev.kind.String()
	if ev.hasID {
		label = fmt.Sprintf("%s %d", label, id)
	}
	if len(ev.topic) == 0 {
		return label
	}
	preposition := "for"
	if ev.kind == decode.Publish {
		preposition = "on"
	}
	return label + " " + preposition + " " + cutTo(ev.topic, shownTopicBytes)
}
