package rules

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/counts"
	"github.com/mqttwarden/mqttwarden/rules/internal/policy"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// Anybody can claim a name ahead of CONNACK. So what is sent there is counted apart, and is added to the client's
// own count only once the broker has accepted it.

// The rates may take one of so many parts of the memory for accepted connections, and of that for the rest.
const (
	acceptedRateParts   = 8
	unacceptedRateParts = 3
)

// rate is what one rule has counted for a client or an address.
type rate struct {
	counts.Window
	// firedAt is in Unix nanoseconds.
	firedAt int64
}

// earlyCount is what a rate has counted of one connection's packets ahead of CONNACK.
type earlyCount struct {
	key     uint64
	within  time.Duration
	count   int
	firedAt int64
	// at is when the first of them came.
	at int64
}

func (c *Conn) countTowardsRate(rule *customRule, v *View, outcome policy.Outcome) {
	m, rates := &c.mqtt, &c.engine.rates
	limit, now := m.Policy.Threshold(rule.declared), m.Now.Wall
	own := c.rateKey(rule, v, limit.Within)
	key, accepted := own, (m.Phase() == state.Accepted || m.Phase() == state.MidStream) && v.connect == &m.Connect

	var early *earlyCount
	var known int
	var firedAt int64
	if !accepted {
		early = c.earlyCount(own, limit.Within)
		rates.Accepted.Visit(own, now, func(e *counts.Entry[rate]) { known, firedAt = e.Value.Total(now, limit.Within), e.Value.firedAt })
		known += early.count
		if outcome >= policy.WouldKill {
			key = m.AddressKey(own) // so that a stranger cannot have a client killed
		}
	}

	stops, fires := outcome == policy.Killed && !m.Policy.DryRun(), false
	rates.For(accepted).Update(key, now, func(e *counts.Entry[rate]) {
		total := max(e.Value.Total(now, limit.Within), known) + 1
		rested := time.Duration(now-max(firedAt, e.Value.firedAt)).Abs() >= limit.Within || max(firedAt, e.Value.firedAt) == 0
		if fires = total >= limit.Count && (stops || rested); fires {
			e.Value.firedAt = now
		}
		// A packet that is stopped does not count, so that one which keeps trying is slowed and not shut out.
		if !fires || !stops {
			e.Value.Add(1)
		}
		e.Keep(now, limit.Within, total)
	})
	if early != nil && (!fires || !stops) {
		if early.count++; fires {
			early.firedAt = now
		}
	}
	if fires {
		c.reportRate(rule, v, outcome, limit)
	}
}

func (c *Conn) reportRate(rule *customRule, v *View, outcome policy.Outcome, limit policy.Threshold) {
	sender := "from"
	if rule.described.From == Broker {
		sender = "to"
	}
	message := fmt.Sprintf("%d %s packets within %s %s this %s", limit.Count, typeNames(rule.described.Packets), limit.Window(), sender, rule.described.Per)
	if rule.message != "" {
		message = rule.message + ": " + message
	} else if rule.described.Expression != "" {
		message += " match " + oneLine(rule.described.Expression)
	}
	c.reportCustom(rule, v, outcome, catalog.Certain, message, catalog.Details{
		"packets": int64(limit.Count), "within": limit.Window(), "per": rule.described.Per.String(),
	})
}

// rateKey depends on no more of the rule than its counts do, so that they outlast a reload.
func (c *Conn) rateKey(rule *customRule, v *View, within time.Duration) uint64 {
	m, salt := &c.mqtt, rule.salt+uint64(within)
	switch {
	case rule.described.Per == PerAddress:
		return m.AddressKey(salt)
	case v.Known(ConnectPart) && v.connect.Named():
		return m.NameKey(salt, v.connect.ClientID)
	default:
		return m.Env.Mix(salt, m.Serial)
	}
}

func (c *Conn) earlyCount(key uint64, within time.Duration) *earlyCount {
	own, now := c.customState(), c.mqtt.Now.Wall
	own.early = slices.DeleteFunc(own.early, func(e earlyCount) bool { return time.Duration(now-e.at) >= e.within })
	i := slices.IndexFunc(own.early, func(e earlyCount) bool { return e.key == key })
	if i < 0 {
		// Further CONNECTs can bring further names.
		own.early = own.early[max(0, len(own.early)-2*len(c.customRules().all)):]
		i, own.early = len(own.early), append(own.early, earlyCount{key: key, within: within, at: now})
	}
	return &own.early[i]
}

// adoptEarlyCounts follows a CONNACK.
func (c *Conn) adoptEarlyCounts(accepted bool) {
	if c.extra == nil || c.extra.custom == nil {
		return
	}
	own, now := c.extra.custom, c.mqtt.Now.Wall
	for _, early := range own.early {
		if !accepted || time.Duration(now-early.at) >= early.within {
			continue
		}
		// They count from when they came, which a window takes as a clock that is a little behind.
		c.engine.rates.Accepted.Update(early.key, now, func(e *counts.Entry[rate]) {
			total := e.Value.Total(early.at, early.within) + early.count
			e.Value.Add(early.count)
			e.Value.firedAt = cmp.Or(early.firedAt, e.Value.firedAt)
			e.Keep(now, early.within, total)
		})
	}
	if own.early = nil; own.undecided == nil && own.aliasMatters == nil {
		c.extra.custom = nil
	}
}
