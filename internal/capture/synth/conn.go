package synth

import (
	"net"
	"net/netip"
	"slices"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/mqttwarden/mqttwarden/rules"
)

const maxSegment = 1400

var macs = [2]net.HardwareAddr{{2, 0, 0, 0, 0, 2}, {2, 0, 0, 0, 0, 1}}

// Conn is one TCP connection of a Capture. Its arrays are indexed by rules.Side.
type Conn struct {
	capture *Capture
	addr    [2]netip.AddrPort
	next    [2]uint32
	// deaf says that a side receives nothing, and heard how far it had got.
	deaf   [2]bool
	heard  [2]uint32
	buffer gopacket.SerializeBuffer
}

// Dial opens a connection with a handshake. If only one address is IPv6, the other is mapped to it.
func (c *Capture) Dial(client, broker netip.AddrPort) *Conn {
	conn := c.Knock(client, broker)
	conn.control(rules.Broker, layers.TCP{SYN: true, ACK: true})
	conn.Ack(rules.Client)
	return conn
}

// Knock writes only a connection's SYN.
func (c *Capture) Knock(client, broker netip.AddrPort) *Conn {
	conn := c.Join(client, broker)
	conn.control(rules.Client, layers.TCP{SYN: true})
	return conn
}

// Join returns a connection whose handshake the capture missed.
func (c *Capture) Join(client, broker netip.AddrPort) *Conn {
	c.conns++
	first := c.conns * 100_000_007
	return &Conn{
		capture: c, addr: [2]netip.AddrPort{client, broker}, next: [2]uint32{first, ^first},
		buffer: gopacket.NewSerializeBuffer(),
	}
}

// Send writes data from a side, and then the peer's acknowledgement unless the peer is Deaf. It
// returns the number of the frame that holds the last byte.
func (c *Conn) Send(from rules.Side, data []byte) uint64 {
	frame := c.Push(from, data)
	if !c.deaf[from.Peer()] {
		c.Ack(from.Peer())
	}
	return frame
}

// Push is Send with no acknowledgement of its own: the peer's next segment carries it.
func (c *Conn) Push(from rules.Side, data []byte) uint64 {
	for piece := range slices.Chunk(data, maxSegment) {
		c.segment(from, layers.TCP{PSH: true, ACK: true}, piece)
		c.next[from] += uint32(len(piece))
	}
	return c.capture.frames
}

// Skip lets a side send n bytes that the capture misses, which leaves a gap.
func (c *Conn) Skip(from rules.Side, n int) { c.next[from] += uint32(n) }

// Ack writes a bare acknowledgement from a side.
func (c *Conn) Ack(from rules.Side) { c.segment(from, layers.TCP{ACK: true}, nil) }

// Deaf cuts or restores the link towards a side. What is sent over a cut link is captured and not
// acknowledged, like a PUBACK that a radio link drops. Restoring it acknowledges everything.
func (c *Conn) Deaf(side rules.Side, deaf bool) {
	if deaf == c.deaf[side] {
		return
	}
	c.deaf[side], c.heard[side] = deaf, c.next[side.Peer()]
	if !deaf {
		c.Ack(side)
	}
}

// Close ends the connection in good order, a side first.
func (c *Conn) Close(first rules.Side) {
	c.control(first, layers.TCP{FIN: true, ACK: true})
	c.control(first.Peer(), layers.TCP{FIN: true, ACK: true})
	c.Ack(first)
}

// Reset ends the connection with a bare RST, which acknowledges nothing.
func (c *Conn) Reset(from rules.Side) { c.segment(from, layers.TCP{RST: true}, nil) }

func (c *Conn) control(from rules.Side, tcp layers.TCP) {
	c.segment(from, tcp, nil)
	c.next[from]++
}

func (c *Conn) segment(from rules.Side, tcp layers.TCP, data []byte) {
	to := from.Peer()
	tcp.SrcPort, tcp.DstPort = layers.TCPPort(c.addr[from].Port()), layers.TCPPort(c.addr[to].Port())
	tcp.Seq, tcp.Window = c.next[from], 65535
	switch {
	case tcp.ACK && c.deaf[from]:
		tcp.Ack = c.heard[from]
	case tcp.ACK:
		tcp.Ack = c.next[to]
	}
	kind, ip := network(c.addr[from].Addr().Unmap(), c.addr[to].Addr().Unmap())
	err := tcp.SetNetworkLayerForChecksum(ip)
	if err == nil {
		err = gopacket.SerializeLayers(c.buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true},
			&layers.Ethernet{SrcMAC: macs[from], DstMAC: macs[to], EthernetType: kind}, ip, &tcp, gopacket.Payload(data))
	}
	if err != nil {
		c.capture.err = err
		return
	}
	c.capture.frame(c.buffer.Bytes())
}

type ipLayer interface {
	gopacket.NetworkLayer
	gopacket.SerializableLayer
}

func network(src, dst netip.Addr) (layers.EthernetType, ipLayer) {
	const hops = 64
	from, to := src.As16(), dst.As16()
	if src.Is6() || dst.Is6() {
		return layers.EthernetTypeIPv6, &layers.IPv6{
			Version: 6, HopLimit: hops, NextHeader: layers.IPProtocolTCP, SrcIP: from[:], DstIP: to[:],
		}
	}
	return layers.EthernetTypeIPv4, &layers.IPv4{
		Version: 4, TTL: hops, Flags: layers.IPv4DontFragment, Protocol: layers.IPProtocolTCP,
		SrcIP: from[12:], DstIP: to[12:],
	}
}
