package repair

import (
	"slices"
	"strings"

	"github.com/mqttwarden/mqttwarden/internal/dev/model/peers"
	"github.com/mqttwarden/mqttwarden/rules"
)

// inspectors are two more engines, which only watch: one on the device's hop and one on the broker's. Each takes the
// proxy for the party behind it. They outlive a crash of the proxy. A nil one does nothing.
type inspectors struct {
	trial *Trial
	// engines and found are indexed by the side whose hop they watch.
	engines [2]*rules.Engine
	found   [2][]rules.Finding
}

func newInspectors(t *Trial) *inspectors {
	in := &inspectors{trial: t}
	for _, side := range sides {
		in.engines[side] = newEngine(rules.Options{Report: func(f rules.Finding) {
			in.found[side] = append(in.found[side], f)
			t.noteFinding("the inspector on the "+sideNames[side]+"'s side", &f)
		}})
	}
	return in
}

func (in *inspectors) open(info rules.ConnInfo) (taps [2]*rules.Conn) {
	if in != nil {
		for side, engine := range in.engines {
			taps[side] = engine.Open(in.trial.moment(), info)
		}
	}
	return taps
}

func (c *conn) tap(hop, from rules.Side, data []byte) {
	if tap := c.taps[hop]; tap != nil {
		tap.Inspect(from, c.moment(), data)
	}
}

func (c *conn) endTap(hop, from rules.Side) {
	if tap := c.taps[hop]; tap != nil {
		tap.End(from, c.moment())
	}
}

func (c *conn) closeTap(hop rules.Side) {
	if tap := c.taps[hop]; tap != nil {
		tap.Close(c.moment())
	}
}

// SideEffect is a finding that only one side has, and that follows from the design of repair.
type SideEffect string

// The side effects.
const (
	HeldForConnack SideEffect = "`stale-session-state`: a re-send came ahead of CONNACK, and was held until that said that the session is gone"
	AnsweredResend SideEffect = "`resend-missing` or the like: the proxy answered one send under an identifier, and the broker's side saw only another"
	MisusedID      SideEffect = "`packet-id-in-use` or the like: the device reused an unfinished identifier, which the two sides see differently"
	ReleasedPast   SideEffect = "`ack-out-of-order`: the proxy released an original, and could wait no longer for the device to release an earlier message"
	PassedLate     SideEffect = "`publish-after-pubrel` or the like: a re-send had to pass after all, behind its own PUBREL or a restored copy"
	StaleRecord    SideEffect = "`publish-after-pubrel`: a copy was restored from a record that a failing store had left behind"
	GaveUp         SideEffect = "`answer-missing` or the like, on the device's side: it kept giving up while its packets waited"
	ReleasedEarly  SideEffect = "`publish-after-pubrel` or `resend-missing`: the connection or the memory ran out behind the proxy's PUBREL, of which the device knows nothing"
	// OtherEffect is allowed in only a few histories.
	OtherEffect SideEffect = "Another, that none of these explains"
)

// The rules under which a reused identifier can show, and a send that one side lacks.
var (
	identifierRules = []string{"packet-id-in-use", "resend-without-dup", "resend-in-connection", "unexpected-ack", "wrong-ack-type", "ack-out-of-order", "receive-maximum"}
	resendRules     = []string{"resend-missing", "resend-out-of-order", "resend-without-dup", "packet-id-in-use", "ack-out-of-order"}
	lateRules       = []string{"publish-after-pubrel", "resend-in-connection", "unexpected-ack"}
	impatienceRules = []string{"answer-missing", "poison-message", "reconnect-loop"}
	copyRules       = []string{"resend-new-id", "duplicate-message", "dup-without-original"}
)

// compare notes a finding against the proxy, unless the party that it stands for has earned one of that rule itself.
// Failing links earn findings with no proxy at all, so to ask for none would say nothing about repair.
func (in *inspectors) compare() {
	if in == nil {
		return
	}
	t := in.trial
	for _, hop := range sides {
		party := hop.Peer()
		for _, f := range in.found[hop] {
			earned := func(own rules.Finding) bool { return own.Sender == party && sameFault(&own, &f) }
			if f.Sender != party || slices.ContainsFunc(in.found[party], earned) || t.sentCopy(&f) || t.cutShort(&f) {
				continue
			}
			effect := t.sideEffect(&f)
			if effect == OtherEffect {
				t.note(nil, "UNEXPLAINED %s on the %s's side: %s", f.Rule, sideNames[hop], f.Message)
			}
			if !slices.Contains(t.SideEffects, effect) {
				t.SideEffects = append(t.SideEffects, effect)
			}
		}
	}
}

// sameFault reports whether a party's own finding names the fault of one on the other hop. A silence inside a packet whose
// start the proxy holds is there a silence between packets.
func sameFault(own, other *rules.Finding) bool {
	silentInPacket := own.Rule == "packet-incomplete" && strings.Contains(own.Message, "was silent")
	return own.Rule == other.Rule || silentInPacket && other.Rule == "keep-alive-overrun"
}

// sentCopy reports whether a finding is about a copy that the device did send under that identifier.
// The inspector on the device's side may have had reasons to let it go.
func (t *Trial) sentCopy(f *rules.Finding) bool {
	return slices.Contains(copyRules, f.Rule) && f.Sender == rules.Client && slices.ContainsFunc(t.publishes, func(p *peers.Packet) bool {
		return p.ID == f.PacketID && t.isCopy(p) && (p.Dup || f.Rule != "dup-without-original")
	})
}

// cutShort reports whether a finding is about a packet whose end never reached the proxy, or went with a crash.
func (t *Trial) cutShort(f *rules.Finding) bool {
	return f.Rule == "packet-incomplete" &&
		slices.ContainsFunc(t.conns, func(c *conn) bool { return c.streams[f.Sender].unfinished > 0 || c.crashed })
}

// sideEffect returns what in the history accounts for a finding.
func (t *Trial) sideEffect(f *rules.Finding) SideEffect {
	suspected, released := f.Confidence != rules.Certain, slices.Contains(t.released, f.PacketID)
	misused := func(p *peers.Packet) bool {
		return p.Reused && (p.ID == f.PacketID || suspected || f.Rule == "ack-out-of-order")
	}
	withheld := func(p *peers.Packet) bool {
		return p.Out == 0 && t.isCopy(p) && (p.ID == f.PacketID || t.wentOnEarlierConn(p))
	}
	waited := func(p *peers.Packet) bool { return p.Out != p.In }
	passedLate := func(p *peers.Packet) bool {
		return p.ID == f.PacketID && t.isCopy(p) && (p.Out > p.In || p.Out != 0 && t.view.limits.Memory != 0)
	}
	switch {
	case slices.Contains(impatienceRules, f.Rule) && f.Sender == rules.Broker && slices.ContainsFunc(t.publishes, waited):
		return GaveUp
	case slices.Contains(identifierRules, f.Rule) && slices.ContainsFunc(t.publishes, misused):
		return MisusedID
	case f.Sender != rules.Client:
		return OtherEffect
	case f.Rule == "ack-out-of-order" && released:
		return ReleasedPast
	case f.Rule == "publish-after-pubrel" && released && t.view.limits.Memory != 0:
		return ReleasedEarly
	case slices.Contains(lateRules, f.Rule) && slices.ContainsFunc(t.publishes, passedLate):
		return PassedLate
	case !suspected:
		return OtherEffect
	case f.Rule == "stale-session-state" && slices.ContainsFunc(t.conns, (*conn).heldUntilConnack):
		return HeldForConnack
	case (f.Rule == "publish-after-pubrel" || f.Rule == "resend-missing") && released:
		return ReleasedEarly
	case slices.Contains(resendRules, f.Rule) && (slices.ContainsFunc(t.publishes, withheld) || slices.ContainsFunc(t.vouched, t.wentOnEarlierConn)):
		return AnsweredResend
	case f.Rule == "publish-after-pubrel" && t.StoreFails:
		return StaleRecord
	default:
		return OtherEffect
	}
}

func (c *conn) heldUntilConnack() bool {
	return c.connack != nil && slices.ContainsFunc(c.publishes, func(p *peers.Packet) bool {
		return p.Conn == c.number && p.In < c.connack.In && p.Out >= c.connack.In
	})
}

func (t *Trial) wentOnEarlierConn(p *peers.Packet) bool {
	return slices.ContainsFunc(t.publishes, func(first *peers.Packet) bool {
		return first.Content == p.Content && first.Out != 0 && first.Conn < p.Conn
	})
}
