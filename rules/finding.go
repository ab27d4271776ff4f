package rules

import (
	"net/netip"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
)

// Side is one end of a connection.
type Side uint8

// The two ends.
const (
	Client Side = iota
	Broker
)

// Peer returns the other end.
func (s Side) Peer() Side { return s ^ 1 }

// String returns "client" or "broker".
func (s Side) String() string {
	if s == Client {
		return "client"
	}
	return "broker"
}

// Severity says how much a fault matters. A higher value matters more.
type Severity uint8

// The severities.
const (
	Low Severity = iota + 1
	Medium
	High
	Critical
)

var severityNames = []string{"", "low", "medium", "high", "critical"}

// String returns "low", "medium", "high" or "critical".
func (s Severity) String() string { return nameOf(severityNames, s) }

// UnmarshalText reads what String writes, in any case.
func (s *Severity) UnmarshalText(text []byte) error {
	return parseName("severity", severityNames, text, s)
}

// Confidence says whether the wire proves a fault.
type Confidence uint8

// Legal traffic can earn a Suspected finding, and never a Certain one.
const (
	Certain Confidence = iota
	Suspected
)

// String returns "certain" or "suspected".
func (c Confidence) String() string {
	if c == Certain {
		return "certain"
	}
	return "suspected"
}

// Finding is one fault that a rule has found. It owns its memory, and never holds a password,
// authentication data or a payload. Its strings come from the wire: they may hold control
// characters and invalid UTF-8, and are cut as CutText does. A field that does not apply is zero.
type Finding struct {
	Time time.Time
	// ID has 32 hex digits. The same input gives the same ID.
	ID   string
	Rule string
	// Custom describes the rule if it is one of Policy.Custom. Findings share it. See Describe.
	Custom     *Rule
	Severity   Severity
	Confidence Confidence
	// Action is Flag, Kill or Repair.
	Action Action
	// WouldKill marks a kill that was not carried out: in Monitor, one that Enforce would make; in
	// a dry run, every Kill.
	WouldKill bool
	// WouldRepair marks a repair that was not carried out: in Monitor, one that the rule's action asks for; in a
	// dry run, every Repair. Details has what was or would be done as "repair", or why not as "not_repaired".
	WouldRepair bool
	Sender      Side
	// Spec lists statement IDs or section numbers of the connection's version. MQTT 3.1 has none.
	Spec    []string
	Message string
	// Count is 0 for a single fault. Once a connection has had 100 like findings, the rest are counted,
	// and reported each minute and at its close as one Finding that stands for Count faults from
	// FirstTime to Time. Its other fields describe the first of them. A real kill is never counted so.
	Count     int
	FirstTime time.Time

	ClientID   string
	Username   string
	Protocol   decode.Version
	ClientAddr netip.AddrPort
	BrokerAddr netip.AddrPort
	ConnID     string
	Sensor     string
	Listener   string
	// Subject is that of the client's TLS certificate.
	Subject string

	// PacketType is the name of the packet at fault, such as "PUBLISH".
	PacketType string
	// PacketID is meaningful if HasPacketID is set; 0 is a value that faulty senders use.
	PacketID    uint16
	HasPacketID bool
	Topic       string
	File        string
	Frame       uint64
	// Details holds the evidence. A value is a string, a bool, an int64 or a []string.
	Details map[string]any
	// Trail holds the packets that led here, oldest first, if Options.Trail is set.
	Trail []Summary
}

// Killed reports whether the connection was really cut for this finding.
func (f *Finding) Killed() bool { return f.Action == Kill && !f.WouldKill }

// Repaired reports whether the packets were really changed for this finding.
func (f *Finding) Repaired() bool { return f.Action == Repair && !f.WouldRepair }

// Faults returns how many faults the Finding stands for. Totals add this up.
func (f *Finding) Faults() int { return max(f.Count, 1) }

// Role is the part that a packet of a Trail plays in its Finding.
type Role uint8

// The roles.
const (
	Bystander Role = iota
	// Original is the first CONNECT, or the first copy of a message.
	Original
	// Offender is the packet at fault.
	Offender
	// LostAck is the last ack of a message, which passed the inspector and did not arrive.
	LostAck
	// ProxyAck is an ack to the client that a repair made, and the broker never sent.
	ProxyAck
)

// Summary describes one packet without its payload or secrets. A digest is a keyed hash: within one
// Trail, equal digests mean equal values, and 0 means that there is no value.
type Summary struct {
	Time  time.Time
	File  string
	Frame uint64
	// ConnID and ClientAddr change where a Trail crosses a reconnect.
	ConnID     string
	ClientAddr netip.AddrPort
	// Skipped counts the packets of this connection that the ring dropped just ahead of this one.
	Skipped int
	Role    Role

	From       Side
	Type       decode.Type
	Flags      decode.Flags
	Version    decode.Version
	Size       int
	Unreadable bool
	PacketID   uint16
	// ReasonCode is that of an ack, CONNACK or DISCONNECT, or the first of a SUBACK.
	ReasonCode     uint8
	SessionPresent bool
	// Topic is a PUBLISH's resolved topic or a request's first filter, cut to 256 bytes.
	Topic       string
	PayloadSize int
	// Content is the digest of a QoS 1 or 2 PUBLISH's content, or of a request's filters.
	Content uint64
	// Connect is set for a readable CONNECT.
	Connect *ConnectSummary
}

// ConnectSummary is the part of a Summary that only a CONNECT has.
type ConnectSummary struct {
	// ClientID and Username are cut to 256 bytes.
	ClientID, Username string
	Flags              decode.ConnectFlags
	KeepAlive          uint16
	SessionExpiry      uint32
	// Will, Credentials and Options are digests of the groups that second-connect compares.
	Will, Credentials, Options uint64
	// Password is the digest of the password alone.
	Password uint64
}
