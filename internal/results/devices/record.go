package devices

import (
	"cmp"
	"container/list"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/mqttwarden/mqttwarden/rules"
)

// The bounds of one device's lists.
const (
	MaxConnections   = 10
	MaxRefusals      = 5
	MaxAddresses     = 8
	MaxSubscriptions = 256
)

// What the parts of a record take, with their places in lists and maps, beside the texts from the wire.
const recordBytes, connectionBytes, addressBytes, subscriptionBytes, faultBytes = 768, 400, 48, 64, 112

// record is what is known of one device. Until a broker accepts it, a connection has a record of its own,
// which no list shows.
type record struct {
	// These never change once it is listed.
	id, name, clientID, username string
	accepted                     bool

	// mu guards what follows. It is taken after the table's.
	mu sync.Mutex
	// changed says that there is something to save.
	changed             bool
	firstSeen, lastSeen int64
	// These three are indexed by the sending rules.Side.
	traffic [2]Traffic
	topics  [2]topics
	faults  [2][]fault
	sending sending
	// refusalFaults are those of the client on connections that were not accepted, if the record is.
	refusalFaults []fault

	subject, protocol string
	passwordInClear   bool
	// open has each open *Connection, also those that connections has no room for.
	open list.List
	// These lists have the oldest first.
	addresses             []string
	connections, refusals []*Connection
	// unsaved holds the connections that have changed since they were last saved.
	unsaved                       []*Connection
	connectionCount, refusalCount uint64
	repairs, wouldRepair          uint64

	subscriptions     map[string]Subscription
	subscriptionBytes int
	moreSubscriptions bool
	// newSession says that the subscriptions of an earlier run have ended.
	newSession bool

	// pool has been charged size bytes. It is nil once the record is dropped.
	pool *pool
	size int

	// The table's lock guards these: its place in Table.all, in pool.idle and in Table.urgent.
	place        int
	idle, urgent *list.Element
}

// pool is the memory for one kind of record.
type pool struct {
	limit int64
	used  atomic.Int64
	// idle holds the listed records with no open connection, the last to close in front. The table's lock guards it.
	idle list.List
}

func newRecord(id *rules.Identity, accepted bool, p *pool) *record {
	r := &record{accepted: accepted, pool: p, firstSeen: id.Opened.UnixNano(), lastSeen: id.Opened.UnixNano()}
	r.rename(id)
	return r
}

// rename is only for a record that is not listed.
func (r *record) rename(id *rules.Identity) {
	r.name, r.clientID, r.username = id.ClientID, id.ClientID, id.Username
	address := ""
	if id.ClientID == "" {
		address = addressOf(id)
		r.name = address
	}
	// Not a fast hash: a client could then choose a name with another device's ID.
	key := sha256.Sum256(fmt.Appendf(nil, "%d %d %s%s%s", len(id.WholeClientID), len(id.Username), id.WholeClientID, id.Username, address))
	r.id = hex.EncodeToString(key[:8])
}

func addressOf(id *rules.Identity) string {
	if !id.ClientAddr.IsValid() {
		return "unknown"
	}
	return id.ClientAddr.Addr().String()
}

func (r *record) online() bool { return r.open.Len() > 0 }

// hasRoom reports whether it may list one more topic or subscription.
func (r *record) hasRoom() bool { return r.pool != nil && r.pool.used.Load() < r.pool.limit }

// charge brings the pool up to date with its size.
func (r *record) charge() {
	if r.pool == nil {
		return
	}
	size := recordBytes + len(r.name) + len(r.username) + len(r.subject) + len(r.addresses)*addressBytes + r.subscriptionBytes +
		(len(r.connections)+len(r.refusals)+len(r.unsaved))*(connectionBytes+len(r.username)) + len(r.refusalFaults)*faultBytes
	for side := range r.topics {
		size += r.topics[side].bytes + len(r.faults[side])*faultBytes
	}
	r.pool.used.Add(int64(size - r.size))
	r.size = size
}

// release gives its memory back.
func (r *record) release() {
	if r.pool != nil {
		r.pool.used.Add(int64(-r.size))
		r.pool = nil
	}
}

func (r *record) addAddress(address string) {
	r.addresses = append(slices.DeleteFunc(r.addresses, func(known string) bool { return known == address }), address)
	r.addresses = slices.Delete(r.addresses, 0, max(len(r.addresses)-MaxAddresses, 0))
}

// addConnection keeps a list in order and within its bound. A closed connection goes before an open one.
func addConnection(list []*Connection, c *Connection, bound int) []*Connection {
	place := len(list)
	for place > 0 && list[place-1].Opened.After(c.Opened) {
		place--
	}
	if list = slices.Insert(list, place, c); len(list) > bound {
		oldest := max(slices.IndexFunc(list, func(c *Connection) bool { return !c.Closed.IsZero() }), 0)
		list = slices.Delete(list, oldest, oldest+1)
	}
	return list
}

func (r *record) subscribe(s Subscription) {
	if _, known := r.subscriptions[s.Filter]; !known {
		if len(r.subscriptions) == MaxSubscriptions || !r.hasRoom() {
			r.moreSubscriptions = true
			return
		}
		r.subscriptionBytes += subscriptionBytes + len(s.Filter)
	}
	if r.subscriptions == nil {
		const mapBytes = 400
		r.subscriptions, r.subscriptionBytes = map[string]Subscription{}, r.subscriptionBytes+mapBytes
	}
	r.subscriptions[s.Filter] = s
}

func (r *record) unsubscribe(filter string) {
	if _, known := r.subscriptions[filter]; known {
		delete(r.subscriptions, filter)
		r.subscriptionBytes -= subscriptionBytes + len(filter)
	}
}

func (r *record) startSession() {
	r.subscriptions, r.subscriptionBytes, r.moreSubscriptions, r.newSession = nil, 0, false, true
}

// snapshot needs the lock.
func (r *record) snapshot() Device {
	d := Device{
		ID: r.id, Name: r.name, ClientID: r.clientID, Username: r.username, Subject: r.subject, Protocol: r.protocol,
		Addresses: append([]string{}, r.addresses...), Online: r.online(), Accepted: r.accepted,
		FirstSeen: timeOf(r.firstSeen), LastSeen: timeOf(r.lastSeen), PasswordInClear: r.passwordInClear,
		FromClient: r.traffic[rules.Client], FromBroker: r.traffic[rules.Broker],
		ConnectionCount: r.connectionCount, Connections: newestFirst(r.connections),
		RefusalCount: r.refusalCount, Refusals: newestFirst(r.refusals), RefusalFaults: describeFaults(r.refusalFaults),
		Topics:        r.topics[rules.Client].snapshot(r.traffic[rules.Broker].Packets > 0),
		Received:      r.topics[rules.Broker].snapshot(false),
		Subscriptions: slices.AppendSeq([]Subscription{}, maps.Values(r.subscriptions)), MoreSubscriptions: r.moreSubscriptions,
		Findings: countFindings(r.faults[rules.Client]), Faults: describeFaults(r.faults[rules.Client]),
		BrokerFindings: countFindings(r.faults[rules.Broker]), BrokerFaults: describeFaults(r.faults[rules.Broker]),
		Repairs: r.repairs, WouldRepair: r.wouldRepair,
	}
	slices.Reverse(d.Addresses)
	slices.SortFunc(d.Subscriptions, func(a, b Subscription) int { return cmp.Compare(a.Filter, b.Filter) })
	return d
}

func newestFirst(list []*Connection) []Connection {
	copies := make([]Connection, len(list))
	for i, c := range list {
		copies[len(list)-1-i] = *c
	}
	return copies
}

func (r *record) lockedSnapshot() Device {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.snapshot()
}
