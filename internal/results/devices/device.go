// Package devices keeps a table of the devices that an engine sees: their connections, topics,
// subscriptions and faults. It is bounded, and holds no payload or password.
package devices

import "time"

// Device is a snapshot of one client identifier under one user name. With no identifier, it is one
// user name at one address. Its texts come from the wire, and are cut as rules.CutText does.
type Device struct {
	// ID has 16 hex digits, and is the same in every run.
	ID string `json:"id"`
	// Name is the client identifier, or else the address.
	Name     string `json:"name"`
	ClientID string `json:"client_id"`
	Username string `json:"username,omitempty"`
	Subject  string `json:"tls_subject,omitempty"`
	Protocol string `json:"protocol,omitempty"`
	// Addresses holds the latest few, the newest first, without ports.
	Addresses []string `json:"addresses"`
	// Online says that it has an accepted connection now, or had one when the capture ended.
	Online bool `json:"online"`
	// Accepted says that a broker has ever been seen to accept it.
	Accepted  bool      `json:"accepted"`
	FirstSeen time.Time `json:"first_seen"`
	LastSeen  time.Time `json:"last_seen"`
	// PasswordInClear says that it has sent a password without TLS.
	PasswordInClear bool `json:"password_in_clear"`

	FromClient Traffic `json:"from_client"`
	FromBroker Traffic `json:"from_broker"`

	// Connections holds the latest of ConnectionCount, the newest first.
	ConnectionCount uint64       `json:"connection_count"`
	Connections     []Connection `json:"connections"`
	// Refusals holds the latest of RefusalCount connections under its name that no broker accepted. They may
	// be somebody else's, so they count for nothing else here.
	RefusalCount uint64       `json:"refusal_count"`
	Refusals     []Connection `json:"refusals"`
	// RefusalFaults has their faults, once the device has been accepted. Until then they are its Faults.
	RefusalFaults []Fault `json:"refusal_faults,omitempty"`

	// Topics is what it published, and Received what the broker sent it. Each is sorted by name.
	Topics   []Topic `json:"topics"`
	Received []Topic `json:"received"`
	// Subscriptions is sorted by filter. MoreSubscriptions says that some did not fit.
	Subscriptions     []Subscription `json:"subscriptions"`
	MoreSubscriptions bool           `json:"more_subscriptions,omitempty"`

	// Findings counts its own faults, which Faults lists by rule, the worst first.
	Findings uint64  `json:"findings"`
	Faults   []Fault `json:"faults"`
	// BrokerFindings and BrokerFaults are the same for what a broker did on its connections.
	BrokerFindings uint64  `json:"broker_findings"`
	BrokerFaults   []Fault `json:"broker_faults"`
	// Repairs counts the copies that were repaired, and WouldRepair those that were only marked.
	Repairs     uint64 `json:"repairs"`
	WouldRepair uint64 `json:"would_repair,omitempty"`
}

// Traffic counts what one side sent.
type Traffic struct {
	Packets uint64 `json:"packets"`
	Bytes   uint64 `json:"bytes"`
	// Messages counts PUBLISH packets, with re-sends.
	Messages uint64 `json:"messages"`
	// Unlisted counts those among them that no Topic has: the list was full, or the topic is not known.
	Unlisted uint64 `json:"unlisted_messages,omitempty"`
}

// Connection is one connection of a device.
type Connection struct {
	ID     string    `json:"conn_id"`
	Opened time.Time `json:"opened"`
	// Closed is zero while it is open.
	Closed     time.Time `json:"closed,omitzero"`
	ClientAddr string    `json:"client_addr"`
	BrokerAddr string    `json:"broker_addr,omitempty"`
	// LocalAddr is where the proxy dialled the broker from.
	LocalAddr string `json:"local_addr,omitempty"`
	Listener  string `json:"listener,omitempty"`
	Username  string `json:"username,omitempty"`
	Protocol  string `json:"protocol,omitempty"`
	TLS       bool   `json:"tls"`
	Clean     bool   `json:"clean"`
	// KeepAlive is in seconds.
	KeepAlive      uint16 `json:"keep_alive"`
	Accepted       bool   `json:"accepted"`
	SessionPresent bool   `json:"session_present,omitempty"`

	// Reason is that of a close event, ReasonCrash or ReasonSecondConnect.
	Reason   string `json:"reason,omitempty"`
	ClosedBy string `json:"closed_by,omitempty"`
	// Code and CodeName are those of the CONNACK that refused it, or of an MQTT 5 DISCONNECT.
	Code     uint8  `json:"code,omitempty"`
	CodeName string `json:"code_name,omitempty"`
	// Rule killed it, TakenBy is the address that took it over, and Cause is why the proxy closed it.
	Rule    string `json:"rule,omitempty"`
	TakenBy string `json:"taken_by,omitempty"`
	Cause   string `json:"cause,omitempty"`

	FromClient Traffic `json:"from_client"`
	FromBroker Traffic `json:"from_broker"`
	// Findings counts those of both sides.
	Findings uint64 `json:"findings"`
}

// The reasons that no close event has.
const (
	// ReasonCrash: it was open when the proxy ended without a record of that.
	ReasonCrash = "crash"
	// ReasonSecondConnect: another CONNECT on it was accepted. The rest is listed as a connection with the same ID.
	ReasonSecondConnect = "second-connect"
)

// Topic counts the messages on one topic. Sizes are those of payloads.
type Topic struct {
	Topic    string `json:"topic"`
	Messages uint64 `json:"messages"`
	Bytes    uint64 `json:"bytes"`
	MinSize  int    `json:"min_size"`
	MaxSize  int    `json:"max_size"`
	// QoS is the highest seen.
	QoS      uint8     `json:"qos"`
	Retained bool      `json:"retained,omitempty"`
	LastSeen time.Time `json:"last_seen"`
	// Payloads is empty for a topic that the device receives.
	Payloads Payloads `json:"payloads,omitempty"`
	// Compared counts the messages on which Payloads rests: all but re-sends, copies and large ones at QoS 0.
	Compared uint64 `json:"compared,omitempty"`
}

// Payloads says whether a topic's content has been seen to repeat.
type Payloads string

// The answers.
const (
	// Repeat: equal content came again as a new message. The topic is not for --unique.
	Repeat Payloads = "repeat"
	// Unique: enough messages were compared, and none repeated.
	Unique Payloads = "unique"
	// Unknown: too little was seen to tell.
	Unknown Payloads = "unknown"
)

// Subscription is a filter that a broker has granted.
type Subscription struct {
	Filter string `json:"filter"`
	QoS    uint8  `json:"qos"`
	// Unanswered says that no SUBACK was seen, so QoS is what was asked for.
	Unanswered bool `json:"unanswered,omitempty"`
}

// Fault counts the findings of one rule.
type Fault struct {
	Rule string `json:"rule"`
	// Severity is the highest seen.
	Severity string    `json:"severity"`
	Count    uint64    `json:"count"`
	Certain  uint64    `json:"certain"`
	Kills    uint64    `json:"kills,omitempty"`
	Repairs  uint64    `json:"repairs,omitempty"`
	LastSeen time.Time `json:"last_seen"`
}
