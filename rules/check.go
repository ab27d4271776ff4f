package rules

import (
	"slices"
	"sync"

	"github.com/mqttwarden/mqttwarden/decode"
)

// check judges single packets. It reads the packet and the state before it, and changes neither.
type check struct {
	// on and versions select packets; empty selects all. A version that is not known is UnknownVersion.
	on       []decode.Type
	versions []decode.Version
	from     senders
	when     condition
	run      func(*inspection)
}

type senders uint8

const (
	eitherSide senders = iota
	clientOnly
	brokerOnly
)

// condition selects packets by how far they were read.
type condition uint8

const (
	// readable packets were read whole.
	readable condition = iota
	// withProperties are readable packets that have a property, of their own or of a Will.
	withProperties
	// framed packets are readable or oversize, so only their type, flags and size are sure.
	framed
	// unreadable packets have a decode.Fault. The first check that reports names it, and
	// malformed-packet names what none does.
	unreadable
)

var (
	onlyV5    = []decode.Version{decode.V5}
	onlyV311  = []decode.Version{decode.V311}
	sinceV311 = []decode.Version{decode.V311, decode.V5}
	allKnown  = []decode.Version{decode.V31, decode.V311, decode.V5}
	observers []check
)

// observe adds a step that updates state. It runs after the checks, unless they stopped the packet.
func observe(c check) check { //nolint:unparam // the result lets a declaration call it
	observers = append(observers, c)
	return c
}

// shape is how far one packet was read.
type shape uint8

const (
	plainShape shape = iota
	propertiesShape
	oversizeShape
	faultyShape
	shapes
)

func shapeOf(p *decode.Packet) shape {
	switch {
	case p.Fault.Code != decode.NoFault:
		return faultyShape
	case p.Oversize:
		return oversizeShape
	case p.Properties.Empty() && p.Connect.WillProperties.Empty():
		return plainShape
	default:
		return propertiesShape
	}
}

var shapesOf = [...][]shape{
	readable:       {plainShape, propertiesShape},
	withProperties: {propertiesShape},
	framed:         {plainShape, propertiesShape, oversizeShape},
	unreadable:     {faultyShape},
}

func (c *check) selects(version decode.Version, from Side, t decode.Type) bool {
	return (len(c.on) == 0 || slices.Contains(c.on, t)) &&
		(len(c.versions) == 0 || slices.Contains(c.versions, version)) &&
		(c.from == eitherSide || (c.from == clientOnly) == (from == Client))
}

type boundCheck struct {
	rule *rule
	run  func(*inspection)
}

// route is all that one kind of packet meets.
type route struct{ checks, observers []boundCheck }

type routeTable [decode.V5 + 1][2][decode.Auth + 1][shapes]route

var routes = sync.OnceValue(func() *routeTable {
	table := new(routeTable)
	for _, r := range allRules {
		for _, c := range r.checks {
			table.each(c, func(to *route) { to.checks = append(to.checks, boundCheck{r, c.run}) })
		}
	}
	for _, c := range observers {
		table.each(c, func(to *route) { to.observers = append(to.observers, boundCheck{run: c.run}) })
	}
	return table
})

func (t *routeTable) each(c check, visit func(*route)) {
	for _, version := range []decode.Version{decode.UnknownVersion, decode.V31, decode.V311, decode.V5} {
		for from := Client; from <= Broker; from++ {
			for kind := decode.Reserved; kind <= decode.Auth; kind++ {
				if !c.selects(version, from, kind) {
					continue
				}
				for _, s := range shapesOf[c.when] {
					visit(&t[version][from][kind][s])
				}
			}
		}
	}
}

// inspection is the packet in hand. It is pooled, and lives for one call to Inspect.
type inspection struct {
	conn   *Conn
	packet decode.Packet
	// event has the sender, and a PUBLISH's topic with its alias resolved.
	event
	// packetStart is the stream offset of the packet's first byte in this call.
	packetStart uint64
	rule        *rule
	// topicHash is set for a longTopic.
	topicHash uint64
	// named says that a check has reported this packet.
	named bool
	// badText says that the payload is not the UTF-8 that it claims to be.
	badText bool
	counts  packetCounts
}

func (x *inspection) run(checks []boundCheck) {
	for _, c := range checks {
		x.rule = c.rule
		c.run(x)
	}
}

// certain reports a fault that the wire proves.
func (x *inspection) certain(cited clause, format string, args ...any) {
	x.report(Certain, cited, nil, format, args...)
}

// suspect reports a fault that legal traffic can resemble.
func (x *inspection) suspect(cited clause, format string, args ...any) {
	x.report(Suspected, cited, nil, format, args...)
}

// report charges the packet under the running check's rule.
func (x *inspection) report(confidence Confidence, cited clause, evidence details, format string, args ...any) {
	ch := charge{rule: x.rule, confidence: confidence, cites: cited, details: evidence, message: format, args: args}
	if x.packet.Fault.Code != decode.NoFault {
		x.accuseUnreadable(ch)
		return
	}
	x.named = true
	x.conn.accuse(&x.event, ch)
}
