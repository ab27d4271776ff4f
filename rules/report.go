package rules

import (
	"cmp"
	"fmt"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/checks"
	"github.com/mqttwarden/mqttwarden/rules/internal/delivery"
	"github.com/mqttwarden/mqttwarden/rules/internal/lifecycle"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/policy"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// report applies the policy to a violation by the sender of ev, and makes the finding.
func (c *Conn) report(ev *packet.Event, v *catalog.Violation) {
	m := &c.mqtt
	if ev.From == packet.Client && v.Rule.Kind == catalog.Standard {
		m.NoteClientFault()
	}
	if v.Confidence != catalog.Certain || c.restsOnGuess(ev.From, v) {
		v.Confidence = catalog.Suspected
	}
	outcome := m.Policy.Outcome(v.Rule, v.Confidence)
	if v.Unreadable {
		if outcome == policy.Ignored {
			v.Rule, v.Cites = checks.MalformedPacket, checks.CiteMalformed
		}
		outcome = max(outcome, m.Policy.Outcome(checks.MalformedPacket, v.Confidence))
	}
	if outcome == policy.Ignored {
		return
	}
	if ev.From == packet.Client && v.Confidence == catalog.Certain {
		m.NoteCertainFault()
	}
	c.act(ev, v, outcome)
}

// act carries out what the policy has decided.
func (c *Conn) act(ev *packet.Event, v *catalog.Violation, outcome policy.Outcome) {
	m := &c.mqtt
	// A broker's fault never costs the client its connection, and a closed one cannot be killed.
	kill := outcome == policy.Killed && !m.Policy.DryRun()
	if ev.From == packet.Broker || kill && m.Is(state.Closed) {
		outcome, kill = policy.Flagged, false
	}
	if kill && v.Rule == delivery.ResendNewID && c.endsKillLoop(ev, v) {
		outcome, kill = policy.Flagged, false
	}
	if r := c.repairer(); r != nil && (!kill || r.Reporting()) {
		later, repaired := r.Takes(ev, v)
		if later {
			return
		}
		outcome, kill = cmp.Or(repaired, outcome), kill && repaired == policy.Ignored
	}
	if outcome == policy.Killed && c.engine.options.Observer != nil {
		defer c.observeKill(v.Rule.ID)
	}
	if outcome >= policy.WouldKill {
		m.Rare().WouldBeKilled = true
	}
	m.Findings++
	var repeated *repeatedFault
	if kill {
		c.kill(ev, v)
	} else if repeated = c.extras().repeats.count(ev, v, outcome); repeated != nil && repeated.counted != nil {
		return
	}
	finding := c.finding(ev, v)
	finding.Action, finding.WouldKill, finding.WouldRepair = Flag, outcome == policy.WouldKill, outcome == policy.WouldRepair
	switch {
	case outcome == policy.Killed:
		finding.Action, finding.WouldKill = Kill, !kill
	case outcome == policy.Repaired, outcome == policy.WouldRepair && m.Policy.Copies() == policy.Repaired:
		finding.Action = Repair
	}
	if repeated != nil {
		c.startCount(repeated, finding)
		return
	}
	if c.trail != nil {
		finding.Trail = c.trail.leadingTo(ev, v.Original)
		c.awaitSequel(finding.ID)
	}
	c.deliver(finding)
}

// restsOnGuess reports whether an inferred version or packet boundary could have made a violation up.
func (c *Conn) restsOnGuess(from packet.Side, v *catalog.Violation) bool {
	s := &c.mqtt.Streams[from]
	if c.mqtt.Is(state.GuessedBytes) || s.Misframed() {
		return true
	}
	provesItself := v.Rule == lifecycle.SecondConnect && !v.Unreadable
	return (c.mqtt.Is(state.GuessedVersion) || s.BoundaryGuessed()) && !provesItself
}

func (c *Conn) finding(ev *packet.Event, v *catalog.Violation) Finding {
	if len(v.Args) > 0 {
		v.Message = fmt.Sprintf(v.Message, v.Args...)
	}
	m, connID, endpoints := &c.mqtt, c.id(), c.mqtt.Endpoints()
	id := xxh3.HashString128(fmt.Sprint(connID, m.Findings, v.Rule.ID, ev.At.Wall, ev.At.Frame))
	clientID, username := CutNames(m.Connect.ClientID, m.Connect.Username)
	f := Finding{
		Time: time.Unix(0, ev.At.Wall).UTC(), ID: fmt.Sprintf("%016x%016x", id.Hi, id.Lo),
		Rule: v.Rule.ID, Custom: c.customRules().describe(v.Rule), Severity: Severity(cmp.Or(v.Severity, v.Rule.Severity)), Confidence: Suspected,
		Sender: Side(ev.From), Spec: v.Cites.IDs(m.Version()), Message: packet.Shorten(v.Message, maxMessage),
		ClientID: clientID, Username: username, Protocol: m.Version(),
		ClientAddr: state.PlainAddr(m.ClientAddr), BrokerAddr: state.PlainAddr(endpoints.BrokerAddr), ConnID: connID,
		Sensor: c.engine.options.Sensor, Listener: endpoints.Listener,
		HasPacketID: ev.HasID, Topic: packet.Cut(ev.Topic, MaxText), Details: v.Details,
	}
	if v.Confidence == catalog.Certain {
		f.Confidence = Certain
	}
	f.Subject = CutText(c.subject())
	if ev.HasKind {
		f.PacketType = ev.Kind.String()
	}
	if ev.HasID {
		f.PacketID = ev.ID
	}
	f.File, f.Frame = c.engine.locate(ev.At.Frame)
	if v.OriginalFrame != 0 {
		file, number := c.engine.locate(v.OriginalFrame)
		if f.Details["original_frame"] = int64(number); file != f.File {
			f.Details["original_file"] = file
		}
	}
	f.Details = cutDetails(f.Details)
	return f
}

// id depends on nothing random, so a capture always gives the same one.
func (c *Conn) id() string {
	m := &c.mqtt
	origin := fmt.Sprint(c.engine.options.Sensor, m.ClientAddr, m.Endpoints().BrokerName, m.OpenedAt.UnixNano(), m.OpenedFrame)
	return fmt.Sprintf("%016x", xxh3.HashString(origin))
}
