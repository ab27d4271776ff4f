package lifecycle

import (
	"fmt"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/checks"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/policy"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

var citeOneConnect = catalog.Clause{V311: "MQTT-3.1.0-2", V5: "MQTT-3.1.0-2"}

// SecondConnect is proved by a whole CONNECT, whatever is guessed of the packets before it.
var SecondConnect = &catalog.Rule{
	ID: "second-connect", Severity: catalog.High, Kills: true, Settings: catalog.Allow,
	Summary: "A client sends a second CONNECT on one connection.",
	Why: "A broker that takes it lets the client change its identity, credentials or Will in place, " +
		"past whatever checked the first. A correct broker drops the connection, often without the Will.",
	Cause: "Reconnect or token-renewal code runs while the old socket is still open, or the client tires of waiting for CONNACK.",
	Fix:   "Close the socket and open a new one before each CONNECT. In MQTT 5, renew credentials with AUTH.",
	Cites: []catalog.Clause{citeOneConnect},
}

var secondConnectAccepted = &catalog.Rule{
	ID: "second-connect-accepted", Severity: catalog.Critical,
	Summary: "The broker answers a forbidden second CONNECT with success.",
	Why:     "The client has changed its identity or credentials on a connection that was admitted under others.",
	Cause:   "The broker handles CONNECT in every state of a connection.",
	Fix:     "Update the broker so that it closes the connection. Until then, run the proxy in enforce.",
	Cites:   []catalog.Clause{citeOneConnect},
}

const (
	// maxLaterConnects bounds the CONNECTs whose answers are awaited. Beyond it they go unmatched.
	maxLaterConnects = 64
	// partialConnectTimeout is how long a second CONNECT may take to arrive whole.
	partialConnectTimeout = 3 * time.Second
	// connackBytes is how a CONNACK starts in every version: its flags and its code.
	connackBytes = 2
)

// judgeSecondConnect reports whether the policy allows the CONNECT being read.
func (c *Conn) judgeSecondConnect(p *packet.Current) bool {
	second := c.ReadConnect(p)
	reportedInPart := c.Reported(state.OncePartialConnect)
	c.ForgetReported(state.OncePartialConnect)
	c.Rare().PartialConnect = packet.Instant{}
	// One that came in pieces has set this timer, and any run of the timers can find a wait overdue. So it
	// is always set, and the findings do not depend on how the bytes were split.
	c.Arm(c.Now.Clock + partialConnectTimeout)
	if c.allows(&second) {
		c.awaitAnswerTo(&second)
		c.AllowSecondConnect(second.Version)
		return true
	}
	// A finding on its first bytes must not spare it the kill for a rest that cannot be parsed.
	if !reportedInPart || p.Faulty() && c.Policy.Pick(certainly(SecondConnect), certainly(checks.MalformedPacket)) != 0 {
		v := c.secondConnectViolation(&second)
		v.Unreadable = p.Faulty()
		c.Report(&p.Event, v)
	}
	c.awaitAnswerTo(nil)
	return false
}

func certainly(r *catalog.Rule) catalog.Candidate {
	return catalog.Candidate{Rule: r, Confidence: catalog.Certain}
}

func (c *Conn) allows(second *state.ConnectInfo) bool {
	switch c.Policy.Allow() {
	case policy.AllowAny:
		return true
	case policy.AllowSameClientID:
		// With the first CONNECT not captured, nothing shows that the identifier changed.
		return second.Readable && (c.Phase() == state.MidStream || c.Connect.Readable && c.Connect.SameClient(second))
	default:
		return false
	}
}

// awaitAnswerTo takes a later CONNECT, or nil for a forbidden one.
func (c *Conn) awaitAnswerTo(second *state.ConnectInfo) {
	if r := c.Rare(); len(r.LaterConnects) < maxLaterConnects {
		r.LaterConnects = append(r.LaterConnects, second)
	} else {
		c.GapOfUnknownSize(packet.Client)
	}
}

// nextLaterConnect removes and returns the one that a CONNACK answers.
func (c *Conn) nextLaterConnect() (second *state.ConnectInfo) {
	r := c.Rare()
	second, r.LaterConnects = r.LaterConnects[0], r.LaterConnects[1:]
	return second
}

// changes lists what differs between two CONNECTs, in the order that findings use.
func changes(first, second *state.ConnectInfo) []string {
	changed := []string{}
	for _, group := range []struct {
		name string
		same bool
	}{
		{"client-id", first.SameClient(second)},
		{"will", first.Will == second.Will},
		{"credentials", first.Credentials == second.Credentials},
		{"clean-session", first.Flags.Clean() == second.Flags.Clean()},
		{"options", first.Options == second.Options},
	} {
		if !group.same {
			changed = append(changed, group.name)
		}
	}
	return changed
}

func (c *Conn) secondConnectViolation(second *state.ConnectInfo) catalog.Violation {
	afterDisconnect := c.Streams[packet.Client].Disconnected()
	evidence := catalog.Details{"case": "unknown", "after_disconnect": afterDisconnect}
	message := "a second CONNECT on one connection"
	if afterDisconnect {
		message += ", after DISCONNECT,"
	}
	if second.Readable {
		evidence["second_client_id"] = second.ClientID
	}
	switch changed := changes(&c.Connect, second); {
	case !second.Readable:
		message += " cannot be read to its end"
	case !c.Connect.Readable:
		message += " follows a first that was not captured or not readable"
	case len(changed) == 0:
		evidence["case"], evidence["changed"] = "identical", changed
		message += " repeats the first"
	default:
		evidence["case"], evidence["changed"] = changed[0], changed
		message += " changes " + strings.Join(changed, ", ")
	}
	return catalog.Violation{
		Rule: SecondConnect, Confidence: catalog.Certain, Cites: citeOneConnect, Message: message, Details: evidence,
		Original: catalog.PacketRef{From: packet.Client, Kind: decode.Connect}, OriginalFrame: c.Connect.Frame,
	}
}

func (c *Conn) inPartialConnect() bool {
	kind, partial := c.Streams[packet.Client].Decoder.Partial()
	return partial && kind == decode.Connect
}

func (c *Conn) awaitsPartialConnect() bool {
	return c.HasRare() && c.Rare().PartialConnect != packet.Instant{}
}

// WatchPartialConnect follows a client's read. It starts the wait for the rest of a second CONNECT, whose
// type alone proves the fault.
func (c *Conn) WatchPartialConnect() {
	if c.inPartialConnect() && c.connectSeen(0) && !c.awaitsPartialConnect() {
		c.Rare().PartialConnect = c.Now
		c.Arm(c.Now.Clock + partialConnectTimeout)
	}
}

// CheckPartialConnect is the timer for that wait.
func (c *Conn) CheckPartialConnect() {
	if c.awaitsPartialConnect() && c.DueOrArm(c.Rare().PartialConnect.Clock+partialConnectTimeout) {
		c.judgePartialConnect()
	}
}

func (c *Conn) judgePartialConnect() {
	switch {
	case !c.awaitsPartialConnect() || c.Policy.Allow() != policy.AllowNone:
	case !c.inPartialConnect():
		c.Rare().PartialConnect = packet.Instant{}
	case !c.Streams[packet.Client].BoundaryGuessed() && c.FirstReport(state.OncePartialConnect):
		ev := packet.Event{At: c.Rare().PartialConnect, From: packet.Client, Kind: decode.Connect, HasKind: true}
		c.Report(&ev, c.secondConnectViolation(&state.ConnectInfo{}))
	}
}

// answersForbiddenConnect reports whether an unreadable packet is the CONNACK of a forbidden second
// CONNECT. It may have the layout of that CONNECT's version.
func (c *Conn) answersForbiddenConnect(p *packet.Current) bool {
	later := c.LaterConnects()
	return p.From == packet.Broker && p.Kind == decode.Connack && p.Decoded.Remaining >= connackBytes &&
		c.Phase() != state.AwaitingConnack && len(later) > 0 && later[0] == nil
}

// judgeAnswerToForbidden judges the CONNACK of a forbidden second CONNECT.
func (c *Conn) judgeAnswerToForbidden(connack *packet.Event) {
	if connack.Code != 0 {
		return
	}
	// With the first CONNECT unseen, this may be its CONNACK.
	c.Report(connack, catalog.Violation{
		Rule: secondConnectAccepted, Confidence: catalog.CertainIf(c.Phase() != state.MidStream), Cites: citeOneConnect,
		Message: fmt.Sprintf("the broker accepted a second CONNECT from %q instead of closing the connection", packet.Cut(c.Connect.ClientID, packet.MaxText)),
	})
	// Nothing says which session the broker serves from here on.
	c.GapOfUnknownSize(packet.Client)
	c.GapOfUnknownSize(packet.Broker)
	c.AcceptForbiddenConnect()
	// Serving the client, even after refusing its first CONNECT, is the same fault.
	c.MarkReported(state.OnceServedAfterRefusal)
}

// restart begins the conversation anew, for an allowed second CONNECT that was accepted.
func (c *Conn) restart(second *state.ConnectInfo) {
	c.DropSuspicions()
	c.Leave()
	c.ForgetPings()
	c.Restart(second)
	c.Attach()
	c.NoteCleanStart()
}
