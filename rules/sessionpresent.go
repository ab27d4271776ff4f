package rules

import (
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
)

var (
	citePresentClean   = clause{"MQTT-3.2.2-1 MQTT-3.1.2-6", "MQTT-3.2.2-2 MQTT-3.1.2-4"}
	citePresentRefused = clause{"MQTT-3.2.2-4", "MQTT-3.2.2-6"}
	citeSessionLost    = clause{"MQTT-3.2.2-2 MQTT-3.1.2-4 MQTT-4.1.0-1", "MQTT-3.2.2-3 MQTT-3.1.2-5 MQTT-3.1.2-23"}
	citeSessionKept    = clause{"MQTT-3.2.2-3 MQTT-3.1.2-6", "MQTT-3.2.2-3 MQTT-3.1.2-6 MQTT-4.1.0-2"}
	citeStaleState     = clause{v5: "MQTT-3.2.2-5"}
)

var sessionPresentWrong = register(rule{
	Rule: Rule{
		ID: "session-present", Severity: Medium,
		Summary: "CONNACK claims a session after a clean CONNECT, or in a refusal.",
		Why:     "The client skips its subscriptions, or must close the connection.",
		Cause:   "The broker looks the session up before it applies the clean flag or the refusal.",
		Fix:     "Clear Session Present whenever CONNECT was clean or is refused.",
	},
	cites: []clause{citePresentClean, citePresentRefused},
})

var sessionLost = register(rule{
	Rule: Rule{
		ID: "session-lost", Severity: Medium,
		Summary: "The broker no longer has a session that it should have kept.",
		Why:     "The client's subscriptions and undelivered messages are gone.",
		Cause:   "The broker restarted without persistence, purged the session, or is a cluster that does not share sessions.",
		Fix:     "Turn on the broker's persistence, and check its session limits and its load balancing.",
	},
	cites: []clause{citeSessionLost},
})

var sessionKept = register(rule{
	Rule: Rule{
		ID: "session-kept", Severity: Low,
		Summary: "The broker resumes a session that should have ended.",
		Why:     "The client gets subscriptions and messages that it believed gone.",
		Cause:   "The broker does not expire sessions, or the client also connects by a path that is not inspected.",
		Fix:     "Discard a session when its clean connection ends or its expiry interval has passed.",
	},
	cites: []clause{citeSessionKept},
})

var staleSessionState = register(rule{
	Rule: Rule{
		ID: "stale-session-state", Severity: Low,
		Summary: "An MQTT 5 client re-sends from a session that the broker said is gone.",
		Why:     "The broker takes the copy for a new message, so QoS 2 may deliver twice.",
		Cause:   "The client replays its store without looking at Session Present.",
		Fix:     "On Session Present=0, discard the stored packets, or publish them as new messages with DUP=0.",
	},
	cites: []clause{citeStaleState},
})

// expirySlack allows for a broker that notices a close later, or expires sessions on a coarse timer.
const expirySlack = 5 * time.Second

func (c *Conn) judgeSessionPresent(connack *event, said answer) {
	present := said == sessionPresent
	switch {
	case present && connack.code != 0:
		c.accuse(connack, charge{rule: sessionPresentWrong, cites: citePresentRefused, message: "a refusing CONNACK has Session Present set"})
	case present && c.hello.flags.Clean():
		c.accuse(connack, charge{rule: sessionPresentWrong, cites: citePresentClean, message: "CONNACK has Session Present set after a clean CONNECT"})
	case connack.code != 0 || said == sessionUnknown || c.hello.flags.Clean() || c.session == nil:
	case c.claim != nil || c.is(renewed):
		// Another node may have served the client since, and the Store has not always answered by now.
	case present && c.session.mustBeGone(c):
		c.accuse(connack, charge{
			rule: sessionKept, confidence: Suspected, cites: citeSessionKept,
			message: "the broker resumed a session that ended with its last connection, or has expired since",
		})
	case !present && c.session.mustBeKept(c):
		c.accuse(connack, charge{
			rule: sessionLost, confidence: Suspected, cites: citeSessionLost,
			message: "the broker has no session for this client, though its last connection asked for one that lasts",
		})
	}
}

// fateKnown reports whether nothing unseen can have happened to the session since its last owner.
func (s *session) fateKnown(c *Conn) bool {
	return s.certain && s.unanswered == 1 && s.user == c.user()
}

func (s *session) mustBeKept(c *Conn) bool {
	if !s.fateKnown(c) || s.expiry == 0 {
		return false
	}
	// An owner that still looks open may have been dead for as long as it has been silent.
	since := time.Duration(c.now.wall - s.left)
	if s.owner != nil {
		since = time.Duration(c.now.wall - s.owner.now.wall)
	}
	return s.expiry == neverExpires || since+expirySlack < time.Duration(s.expiry)*time.Second
}

func (s *session) mustBeGone(c *Conn) bool {
	if !s.fateKnown(c) || s.owner != nil || s.expiry == neverExpires {
		return false
	}
	if s.expiry == 0 && s.endSeen {
		return true
	}
	return s.endSeen && time.Duration(c.now.wall-s.left) > time.Duration(s.expiry)*time.Second+expirySlack
}

// judgeStaleState reports a re-send that nothing on this connection explains. It may have left
// before the client read CONNACK.
func (c *Conn) judgeStaleState(ev *event) {
	if ev.from == Client && c.version() == decode.V5 && c.is(sessionGone) && !c.is(blurred) && !ev.early && c.once(toldStaleState) {
		c.accuse(ev, charge{
			rule: staleSessionState, confidence: Suspected, cites: citeStaleState,
			message: ev.label() + " continues a session after CONNACK said that it is gone",
		})
	}
}
