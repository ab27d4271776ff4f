package devices

import (
	"cmp"
	"slices"

	"github.com/mqttwarden/mqttwarden/rules"
)

// This file adds to a record what another knows of the same device: what a connection did before it was
// accepted, or what an earlier run has saved. The caller holds the lock of the first, and owns the second.

func (t *Traffic) add(more Traffic) {
	t.Packets += more.Packets
	t.Bytes += more.Bytes
	t.Messages += more.Messages
	t.Unlisted += more.Unlisted
}

// merge takes all but the refusals. earlier says which of the two came first.
func (r *record) merge(other *record, earlier bool) {
	older, newer := r, other
	if earlier {
		older, newer = other, r
	}
	r.subject, r.protocol = cmp.Or(newer.subject, older.subject), cmp.Or(newer.protocol, older.protocol)
	addresses := slices.Concat(older.addresses, newer.addresses)
	r.addresses = r.addresses[:0]
	for _, address := range addresses {
		r.addAddress(address)
	}
	r.firstSeen, r.lastSeen = min(r.firstSeen, other.firstSeen), max(r.lastSeen, other.lastSeen)
	r.passwordInClear = r.passwordInClear || other.passwordInClear
	r.repairs += other.repairs
	r.wouldRepair += other.wouldRepair
	r.connectionCount += other.connectionCount
	for _, c := range other.connections {
		r.connections = addConnection(r.connections, c, MaxConnections)
	}
	for _, side := range []rules.Side{rules.Client, rules.Broker} {
		r.traffic[side].add(other.traffic[side])
		r.faults[side] = addFaults(r.faults[side], other.faults[side])
		for _, t := range other.topics[side].list {
			r.mergeTopic(side, t)
		}
	}
	if !earlier || !r.newSession {
		r.mergeSubscriptions(other)
	}
}

func (r *record) mergeTopic(side rules.Side, other *topic) {
	t := r.topics[side].named(other.name)
	if t == nil && r.hasRoom() {
		t = r.topics[side].add(other.name, side)
	}
	if t == nil {
		r.traffic[side].Unlisted += other.messages
		return
	}
	if other.contents != nil {
		// What was sent ahead of CONNACK has yet to meet the device's earlier messages.
		for c := range other.contents.recent() {
			other.compared -= min(other.compared, 1)
			t.compareEarly(&r.sending, c, other.qos)
		}
	}
	t.merge(other)
}

func (r *record) mergeSubscriptions(other *record) {
	for filter, s := range other.subscriptions {
		if _, known := r.subscriptions[filter]; !known {
			r.subscribe(s)
		}
	}
	r.moreSubscriptions = r.moreSubscriptions || other.moreSubscriptions
}

// mergeRefusals copies them, since their connections may still count late packets.
func (r *record) mergeRefusals(other *record) {
	r.refusalCount += other.refusalCount
	for _, c := range other.refusals {
		r.refusals = addConnection(r.refusals, new(*c), MaxRefusals)
	}
	if r.refusalFaults = addFaults(r.refusalFaults, other.refusalFaults); r.accepted && !other.accepted {
		r.addRefusalFaults(rules.Client, other.faults[rules.Client]...)
		r.addRefusalFaults(rules.Broker, other.faults[rules.Broker]...)
	}
}

// addRefusalFaults takes those of a connection under an accepted device's name, which may be anybody's.
func (r *record) addRefusalFaults(sender rules.Side, more ...fault) {
	list := &r.refusalFaults
	if sender == rules.Broker {
		list = &r.faults[rules.Broker]
	}
	*list = addFaults(*list, more)
}

// recordOf reverses snapshot.
func recordOf(d *Device, p *pool) *record {
	r := &record{
		id: d.ID, name: d.Name, clientID: d.ClientID, username: d.Username, accepted: d.Accepted, pool: p,
		subject: d.Subject, protocol: d.Protocol, passwordInClear: d.PasswordInClear,
		firstSeen: d.FirstSeen.UnixNano(), lastSeen: d.LastSeen.UnixNano(),
		traffic: [2]Traffic{d.FromClient, d.FromBroker}, faults: [2][]fault{readFaults(d.Faults), readFaults(d.BrokerFaults)},
		connectionCount: d.ConnectionCount, refusalCount: d.RefusalCount, repairs: d.Repairs, wouldRepair: d.WouldRepair,
		refusalFaults: readFaults(d.RefusalFaults), moreSubscriptions: d.MoreSubscriptions,
	}
	for _, address := range slices.Backward(d.Addresses) {
		r.addAddress(address)
	}
	for _, c := range slices.Backward(d.Connections) {
		r.connections = addConnection(r.connections, &c, MaxConnections)
	}
	for _, c := range slices.Backward(d.Refusals) {
		r.refusals = addConnection(r.refusals, &c, MaxRefusals)
	}
	for side, list := range [][]Topic{d.Topics, d.Received} {
		for i := range list {
			r.mergeTopic(rules.Side(side), topicOf(&list[i]))
		}
	}
	for _, s := range d.Subscriptions {
		r.subscribe(s)
	}
	return r
}
