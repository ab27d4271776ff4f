// Package dissect takes link layers, tunnels and IP off a captured frame, down to its TCP segment.
package dissect

import (
	"encoding/binary"

	"github.com/google/gopacket/layers"

	"github.com/mqttwarden/mqttwarden/internal/capture"
)

const maxEncapsulations = 24

var be = binary.BigEndian

// Content is what a frame carries.
type Content uint8

// The contents. A Fragment is one that leaves its datagram unfinished.
const (
	TCP Content = iota
	Fragment
	UDP
	ICMP
	ARP
	OtherIP
	NotIP
	Encrypted
	Unreadable
	UnknownLink
	// Contents is their number.
	Contents
)

// Dissector reads the frames of one capture. The zero value is ready to use. It has a method for
// each layer, which returns what the frame turned out to be.
type Dissector struct {
	segment   *Segment
	now       int64
	fragments fragments
	// missing counts the bytes that the current layer had and the capture lacks.
	missing int
	depth   int
	// alone says that fragments are not to be joined.
	alone bool

	ethernetLayer layers.Ethernet
	vlanLayer     layers.Dot1Q
	tcpLayer      layers.TCP
}

// Dissect returns what a frame carries, and fills s if that is TCP.
func (d *Dissector) Dissect(f *capture.Frame, s *Segment) Content {
	d.segment, d.now, d.missing, d.depth, d.alone = s, f.Time, f.Missing, 0, false
	return d.link(f.Link, f.Data)
}

// DissectAlone is Dissect that rests on no other frame, and remembers nothing. It returns Fragment for
// any fragment, which is then left to Dissect.
func (d *Dissector) DissectAlone(f *capture.Frame, s *Segment) Content {
	d.segment, d.missing, d.depth, d.alone = s, f.Missing, 0, true
	return d.link(f.Link, f.Data)
}

// Flush gives up the unfinished IP datagrams, and returns how many have been given up in all.
func (d *Dissector) Flush() uint64 {
	d.fragments.clear()
	return d.fragments.abandoned
}

// after returns what follows a header, or nothing if data ends inside it.
func after(data []byte, size int) []byte { return data[min(size, len(data)):] }

// deeper counts a layer that can repeat, and reports whether there are too many.
func (d *Dissector) deeper() bool {
	d.depth++
	return d.depth > maxEncapsulations
}
