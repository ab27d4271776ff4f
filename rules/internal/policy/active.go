package policy

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
)

// Subject is what overrides match a connection by.
type Subject struct {
	Addr     netip.Addr
	Listener string
	// HasNames says that a CONNECT has been read, and Accepted that the broker has accepted it.
	HasNames, HasUsername, Accepted bool
	ClientID, Username              string
}

// Active is the policy of one connection. A client can claim any name, so until the broker has accepted
// it both the profile for its name and the one without apply, and the harsher decides.
type Active struct{ proved, claimed *profile }

// ForAll returns the policy of every connection, and false if an override may tell them apart.
func (s *Snapshot) ForAll() (Active, bool) { return Active{s.base, s.base}, len(s.overrides) == 0 }

// For returns the policy of a connection.
func (s *Snapshot) For(subject *Subject) Active {
	claimed := s.match(subject, subject.HasNames)
	if subject.Accepted {
		return Active{claimed, claimed}
	}
	return Active{s.match(subject, false), claimed}
}

// Harshest returns the harshest outcome of a certain violation under a name that the broker has yet to accept, or
// under any name if the subject has none.
func (s *Snapshot) Harshest(subject *Subject, r *catalog.Rule) Outcome {
	harshest := s.match(subject, subject.HasNames).outcome(r, catalog.Certain)
	for i := 0; i < len(s.overrides) && !subject.HasNames; i++ {
		if o := &s.overrides[i]; s.matchesOrigin(o, subject) {
			if harshest = max(harshest, o.profile.outcome(r, catalog.Certain)); o.matchesNames(subject, false) {
				break // it takes every name
			}
		}
	}
	return harshest
}

// Custom returns what Compile was given.
func (s *Snapshot) Custom() any { return s.custom }

func (s *Snapshot) match(subject *Subject, byName bool) *profile {
	for i := range s.overrides {
		if o := &s.overrides[i]; s.matchesOrigin(o, subject) && o.matchesNames(subject, byName) {
			return o.profile
		}
	}
	return s.base
}

// ListenerName returns what the policy calls a connection's listener.
func (s *Snapshot) ListenerName(listener string) string {
	return cmp.Or(s.listenerNames[listener], listener)
}

func (s *Snapshot) matchesOrigin(o *override, subject *Subject) bool {
	addr := subject.Addr.Unmap().WithZone("")
	return (len(o.listeners) == 0 || slices.Contains(o.listeners, s.ListenerName(subject.Listener))) &&
		(len(o.networks) == 0 || slices.ContainsFunc(o.networks, func(n netip.Prefix) bool { return n.Contains(addr) }))
}

func (o *override) matchesNames(subject *Subject, byName bool) bool {
	if !byName {
		return o.clientIDs == nil && o.usernames == nil
	}
	return (o.clientIDs == nil || o.clientIDs.MatchString(subject.ClientID)) &&
		(o.usernames == nil || subject.HasUsername && o.usernames.MatchString(subject.Username))
}

// WithoutKills returns the policy with every kill lowered to a flag.
func (a *Active) WithoutKills() Active { return Active{a.proved.noKills, a.claimed.noKills} }

// Snapshot returns the policy that a was taken from.
func (a *Active) Snapshot() *Snapshot { return a.claimed.snapshot }

// DryRun reports whether kills are only marked.
func (a *Active) DryRun() bool { return a.claimed.snapshot.dryRun }

// Mode is the mode in force.
func (a *Active) Mode() Mode { return max(a.proved.mode, a.claimed.mode) }

// Allow says which second CONNECTs are permitted.
func (a *Active) Allow() Allow { return min(a.proved.allow, a.claimed.allow) }

// Wait returns a rule's setting "after".
func (a *Active) Wait(r *catalog.Rule) time.Duration {
	wait := a.claimed.waits[r.Index()]
	if a.proved != a.claimed {
		wait = min(wait, a.proved.waits[r.Index()])
	}
	return wait
}

// Outcome is what the policy does about a client's violation. A higher value is harsher.
type Outcome uint8

// The outcomes.
const (
	Ignored Outcome = iota
	Flagged
	// WouldRepair and Repaired come only from Copies. WouldRepair is in Monitor what Repaired is elsewhere.
	WouldRepair
	Repaired
	// WouldKill is in Monitor and RepairMode what Killed is in Enforce.
	WouldKill
	Killed
)

// Outcome decides about a violation, as if this were no dry run.
func (a *Active) Outcome(r *catalog.Rule, confidence catalog.Confidence) Outcome {
	return max(a.proved.outcome(r, confidence), a.claimed.outcome(r, confidence))
}

// ClaimedOutcome is Outcome as it will be if the broker accepts the client.
func (a *Active) ClaimedOutcome(r *catalog.Rule, confidence catalog.Confidence) Outcome {
	return a.claimed.outcome(r, confidence)
}

func (p *profile) outcome(r *catalog.Rule, confidence catalog.Confidence) Outcome {
	switch action := p.actions[r.Index()]; {
	case action == Off:
		return Ignored
	case action != Kill || confidence != catalog.Certain && p.mode != Strict:
		return Flagged
	case p.mode < Enforce:
		return WouldKill
	default:
		return Killed
	}
}

// Kills reports whether a client's violation would really end the connection.
func (a *Active) Kills(r *catalog.Rule, confidence catalog.Confidence) bool {
	return !a.DryRun() && a.Outcome(r, confidence) == Killed
}

// Pick returns the index of the candidate that names a packet. They are listed with the most specific
// first, and that one is picked unless it would spare the packet another's kill.
func (a *Active) Pick(candidates ...catalog.Candidate) int { return a.pickAbove(Flagged, candidates) }

// PickViolation is Pick among a few whole violations.
func (a *Active) PickViolation(violations []catalog.Violation) catalog.Violation {
	candidates := make([]catalog.Candidate, 0, 4)
	for i := range violations {
		candidates = append(candidates, catalog.Candidate{Rule: violations[i].Rule, Confidence: violations[i].Confidence})
	}
	return violations[a.Pick(candidates...)]
}

// PickHarshest is Pick, but also passes over a rule that is off for one that is on.
func (a *Active) PickHarshest(candidates ...catalog.Candidate) int {
	return a.pickAbove(Ignored, candidates)
}

func (a *Active) pickAbove(floor Outcome, candidates []catalog.Candidate) (picked int) {
	for i, c := range candidates {
		if outcome := a.Outcome(c.Rule, c.Confidence); outcome > floor {
			picked, floor = i, outcome
		}
	}
	return picked
}
