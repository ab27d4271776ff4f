package rules

import (
	"fmt"
	"net/netip"
	"slices"
	"time"
)

var citeOneClientPerID = clause{"MQTT-3.1.3-2 MQTT-3.1.4-2", "MQTT-3.1.3-2 MQTT-3.1.4-3"}

var clientIDConflict = register(rule{
	Rule: Rule{
		ID: "client-id-conflict", Severity: High,
		Summary: "Live connections keep taking one client identifier from each other.",
		Why:     "The broker drops one device each time the other connects, so both lose messages and fire their Wills.",
		Cause:   "An identifier is built into the firmware or copied with an image, or a process runs twice.",
		Fix:     "Derive each identifier from something unique to the device, such as its serial number.",
	},
	cites:      []clause{citeOneClientPerID},
	reasonCode: reasonTakenOver,
})

const (
	conflictTakeovers = 5
	conflictWindow    = time.Minute
	// takeoverGrace is how long a broker may take to drop the connection that has lost.
	takeoverGrace = 5 * time.Second
)

// rival is a connection that looked alive when another asked for its identifier.
type rival struct {
	serial   uint64
	addr     netip.AddrPort
	sameUser bool
}

// takeovers follows the recent rivals of a session.
type takeovers struct {
	recent []takeover
	// doubtful is a takeover under another user name, which counts only if the broker ends the loser.
	doubtful takeover
	// dropped and quit are the last connections that the broker, or the client, ended.
	dropped, quit uint64
	// told is the severity of the finding that stands.
	told Severity
}

type takeover struct {
	wall   int64
	loser  uint64
	winner netip.AddrPort
	// oneAddress says that the winner and the loser share an IP address.
	oneAddress bool
}

// noteRival runs at CONNECT, since a broker may drop the old connection before it answers the new.
func (c *Conn) noteRival() {
	old := c.session.owner
	if old == nil || old.ended() || old.streams[Client].disconnected || old.streams[Broker].disconnected || old.linkDead(c.now.wall) {
		return
	}
	c.pending().rival = &rival{serial: old.serial, addr: old.info.ClientAddr, sameUser: old.hello.username == c.hello.username}
	if c.session.takeovers == nil {
		c.session.takeovers = new(takeovers)
	}
}

// linkDead reports whether bytes to the client are stuck. One that has just been heard may only be delaying its ACK.
func (c *Conn) linkDead(wall int64) bool {
	silence := time.Duration(wall-c.now.wall) + c.now.clock - c.heard
	return silence > ackDelay && c.unreachable(Client)
}

func (c *Conn) noteTakeover(connack *event) {
	if c.extra == nil || c.extra.rival == nil || connack == nil {
		return
	}
	loser, t := c.extra.rival, c.session.takeovers
	c.extra.rival = nil
	next := takeover{wall: c.now.wall, loser: loser.serial, winner: c.info.ClientAddr, oneAddress: loser.addr.Addr() == c.info.ClientAddr.Addr()}
	switch {
	case t.quit == loser.serial:
	case loser.sameUser || t.dropped == loser.serial:
		c.countTakeover(next, loser.addr)
	default:
		t.doubtful = next
	}
}

// noteParting notes which side ended a connection first. A client that closes its old connection
// itself has merely reconnected.
func (c *Conn) noteParting(from Side) {
	if c.session == nil || c.session.takeovers == nil || c.ended() || c.streams[Client].disconnected || c.streams[Broker].disconnected {
		return
	}
	t := c.session.takeovers
	if from == Client {
		t.quit = c.serial
		t.recent = slices.DeleteFunc(t.recent, func(past takeover) bool { return past.loser == c.serial })
		return
	}
	t.dropped = c.serial
	if t.doubtful.loser == c.serial && time.Duration(c.now.wall-t.doubtful.wall) < takeoverGrace {
		c.countTakeover(t.doubtful, t.doubtful.winner)
	}
}

// countTakeover reports a conflict once, until a whole window has passed without a takeover.
func (c *Conn) countTakeover(next takeover, other netip.AddrPort) {
	t := c.session.takeovers
	t.recent = slices.DeleteFunc(t.recent, func(past takeover) bool { return time.Duration(next.wall-past.wall) > conflictWindow })
	if len(t.recent) == 0 {
		t.told = 0
	}
	if t.recent = append(t.recent, next); len(t.recent) < conflictTakeovers {
		return
	}
	// A load balancer keeps a dead device's connection looking alive, so one device can seem to be two.
	severity, doubt := Low, "; all came from one address, so it may be one device that reconnects behind a load balancer"
	if slices.ContainsFunc(t.recent, func(past takeover) bool { return !past.oneAddress || past.winner.Addr() != next.winner.Addr() }) {
		severity, doubt = clientIDConflict.Severity, ""
	}
	if t.recent = slices.Delete(t.recent, 0, 1); severity <= t.told {
		return
	}
	t.told = severity
	own, theirs := plainAddr(c.info.ClientAddr).String(), plainAddr(other).String()
	c.accuse(&event{at: c.now, from: Client}, charge{
		rule: clientIDConflict, confidence: Suspected, severity: severity, cites: citeOneClientPerID,
		message: fmt.Sprintf("live connections took this identifier from each other %d times in a minute, last %s and %s%s", conflictTakeovers, own, theirs, doubt),
		details: details{"other_addr": theirs, "addresses": []string{own, theirs}, "takeovers": int64(conflictTakeovers)},
	})
}
