package checks

import (
	"slices"
	"sync"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// check judges single packets.
type check struct {
	// on and versions select packets; empty selects all. A version that is not known is UnknownVersion.
	on       []decode.Type
	versions []decode.Version
	from     senders
	when     condition
	run      func(*Inspection)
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
	beforeV5  = []decode.Version{decode.V31, decode.V311}
)

func on(types ...decode.Type) []decode.Type { return types }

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

func (c *check) selects(version decode.Version, from packet.Side, t decode.Type) bool {
	return (len(c.on) == 0 || slices.Contains(c.on, t)) &&
		(len(c.versions) == 0 || slices.Contains(c.versions, version)) &&
		(c.from == eitherSide || (c.from == clientOnly) == (from == packet.Client))
}

type boundCheck struct {
	rule *catalog.Rule
	run  func(*Inspection)
}

// Routes holds the checks that each kind of packet meets, by its version, sender, type and shape.
type Routes [decode.V5 + 1][2][decode.Auth + 1][shapes][]boundCheck

// AllRoutes returns those of every check of this package.
var AllRoutes = sync.OnceValue(func() *Routes {
	table := new(Routes)
	for _, entry := range all {
		for _, c := range entry.checks {
			table.each(c, func(to *[]boundCheck) { *to = append(*to, boundCheck{entry.rule, c.run}) })
		}
	}
	return table
})

func (t *Routes) each(c check, visit func(*[]boundCheck)) {
	for _, version := range []decode.Version{decode.UnknownVersion, decode.V31, decode.V311, decode.V5} {
		for from := packet.Client; from <= packet.Broker; from++ {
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
