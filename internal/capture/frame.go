// Package capture reads frames from pcap and pcapng files, plain or compressed, and from a live
// interface on Linux.
package capture

// Frame is one captured frame. Its Data expires at the next read.
type Frame struct {
	Data []byte
	// Missing counts the bytes that the snap length cut off.
	Missing int
	Link    LinkType
	// Time is in nanoseconds since 1970.
	Time int64
	// Number is the one that Wireshark shows for a frame of a file.
	Number uint64
	// Doubtful says that the file ends with this frame, in a disk sector that holds only zeros.
	Doubtful bool
}

// LinkType is a LINKTYPE number. That of gopacket has only 8 bits.
type LinkType uint16

// The link types that can be dissected.
const (
	LinkNull       LinkType = 0
	LinkEthernet   LinkType = 1
	LinkPPP        LinkType = 9
	LinkRawBSD     LinkType = 12
	LinkRawOpenBSD LinkType = 14
	LinkPPPSerial  LinkType = 50
	LinkPPPoE      LinkType = 51
	LinkRaw        LinkType = 101
	LinkCiscoHDLC  LinkType = 104
	LinkWiFi       LinkType = 105
	LinkLoop       LinkType = 108
	LinkSLL        LinkType = 113
	LinkRadiotap   LinkType = 127
	LinkIPv4       LinkType = 228
	LinkIPv6       LinkType = 229
	LinkNFLOG      LinkType = 239
	LinkPKTAP      LinkType = 258
	LinkSLL2       LinkType = 276
)
