package join

import (
	"time"

	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/session"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

var (
	citePresentClean   = catalog.Clause{V311: "MQTT-3.2.2-1 MQTT-3.1.2-6", V5: "MQTT-3.2.2-2 MQTT-3.1.2-4"}
	citePresentRefused = catalog.Clause{V311: "MQTT-3.2.2-4", V5: "MQTT-3.2.2-6"}
	citeSessionLost    = catalog.Clause{V311: "MQTT-3.2.2-2 MQTT-3.1.2-4 MQTT-4.1.0-1", V5: "MQTT-3.2.2-3 MQTT-3.1.2-5 MQTT-3.1.2-23"}
	citeSessionKept    = catalog.Clause{V311: "MQTT-3.2.2-3 MQTT-3.1.2-6", V5: "MQTT-3.2.2-3 MQTT-3.1.2-6 MQTT-4.1.0-2"}
)

var sessionPresentWrong = &catalog.Rule{
	ID: "session-present", Severity: catalog.Medium,
	Summary: "CONNACK claims a session after a clean CONNECT, or in a refusal.",
	Why:     "The client skips its subscriptions, or must close the connection.",
	Cause:   "The broker looks the session up before it applies the clean flag or the refusal.",
	Fix:     "Clear Session Present whenever CONNECT was clean or is refused.",
	Cites:   []catalog.Clause{citePresentClean, citePresentRefused},
}

var sessionLost = &catalog.Rule{
	ID: "session-lost", Severity: catalog.Medium,
	Summary: "The broker no longer has a session that it should have kept.",
	Why:     "The client's subscriptions and undelivered messages are gone.",
	Cause:   "The broker restarted without persistence, purged the session, or is a cluster that does not share sessions.",
	Fix:     "Turn on the broker's persistence, and check its session limits and its load balancing.",
	Cites:   []catalog.Clause{citeSessionLost},
}

var sessionKept = &catalog.Rule{
	ID: "session-kept", Severity: catalog.Low,
	Summary: "The broker resumes a session that should have ended.",
	Why:     "The client gets subscriptions and messages that it believed gone.",
	Cause:   "The broker does not expire sessions, or the client also connects by a path that is not inspected.",
	Fix:     "Discard a session when its clean connection ends or its expiry interval has passed.",
	Cites:   []catalog.Clause{citeSessionKept},
}

// expirySlack allows for a broker that notices a close later, or expires sessions on a coarse timer.
const expirySlack = 5 * time.Second

// JudgeSessionPresent compares what a CONNACK says of the session with what is known of it.
func (m *Member) JudgeSessionPresent(connack *packet.Event, said state.SessionPresent) {
	report := func(r *catalog.Rule, confidence catalog.Confidence, cited catalog.Clause, message string) {
		m.Report(connack, catalog.Violation{Rule: r, Confidence: confidence, Cites: cited, Message: message})
	}
	switch present, clean := said == state.Present, m.Connect.Flags.Clean(); {
	case present && connack.Code != 0:
		report(sessionPresentWrong, catalog.Certain, citePresentRefused, "a refusing CONNACK has Session Present set")
	case present && clean:
		report(sessionPresentWrong, catalog.Certain, citePresentClean, "CONNACK has Session Present set after a clean CONNECT")
	case connack.Code != 0 || said == state.PresenceUnknown || clean || m.Session == nil:
	case m.claim != nil || m.Is(state.Restarted):
		// Another node may have served the client since, and the store has not always answered by now.
	case !m.Session.AllSeen || m.Session.Unanswered != 1 || m.Session.User != m.UserHash():
		// Something unseen may have happened to the session since its last owner.
	case present && m.sessionMustBeGone():
		report(sessionKept, catalog.Suspected, citeSessionKept, "the broker resumed a session that ended with its last connection, or has expired since")
	case !present && m.sessionMustBeKept():
		report(sessionLost, catalog.Suspected, citeSessionLost, "the broker has no session for this client, though its last connection asked for one that lasts")
	}
}

func (m *Member) sessionMustBeKept() bool {
	s := m.Session
	// An owner that still looks open may have been dead for as long as it has been silent.
	since := time.Duration(m.Now.Wall - s.Left)
	if owner := OwnerOf(s); owner != nil {
		since = time.Duration(m.Now.Wall - owner.Now.Wall)
	}
	return s.Expiry != 0 && (s.Expiry == session.NeverExpires || since+expirySlack < time.Duration(s.Expiry)*time.Second)
}

func (m *Member) sessionMustBeGone() bool {
	s := m.Session
	if s.Owner != nil || s.Expiry == session.NeverExpires || !s.EndSeen {
		return false
	}
	return s.Expiry == 0 || time.Duration(m.Now.Wall-s.Left) > time.Duration(s.Expiry)*time.Second+expirySlack
}
