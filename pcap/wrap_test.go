package pcap

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/hex"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/mqttwarden/mqttwarden/internal/capture"
	"github.com/mqttwarden/mqttwarden/internal/capture/dissect"
)

// form is one way to write segments as a file. Its zero value is IPv4 on Ethernet, in a pcap.
type form struct{ ip, tunnel, link, file string }

// The numbers of the file formats.
const (
	magicMicros, magicNanos, magicModified                      = 0xa1b2c3d4, 0xa1b23c4d, 0xa1b2cd34
	sectionBlock, byteOrderMagic                                = 0x0a0d0d0a, 0x1a2b3c4d
	interfaceBlock, statisticsBlock, secretsBlock               = 1, 5, 10
	obsoletePacketBlock, simplePacketBlock, enhancedPacketBlock = 2, 3, 6
)

var le = binary.LittleEndian

func unhex(text string) []byte {
	data, err := hex.DecodeString(text)
	if err != nil {
		panic(err)
	}
	return data
}

func u16(n int) []byte { return be.AppendUint16(nil, uint16(n)) }

func tcpBytes(s segment) []byte {
	flags := byte(0)
	for bit, set := range []bool{s.FIN, s.SYN, s.RST, false, s.ACK} {
		if set {
			flags |= 1 << bit
		}
	}
	head := be.AppendUint32(be.AppendUint32(slices.Concat(u16(int(s.Src.Port)), u16(int(s.Dst.Port))), s.Seq), s.Ack)
	return slices.Concat(head, []byte{8 << 4, flags, 0xff, 0xff, 0, 0, 0, 0}, be.AppendUint32(unhex("0101080a"), s.Stamp), unhex("00000002"), s.Data)
}

func ipv4Bytes(p dissect.Path, protocol byte, id, place int, body []byte) []byte {
	return slices.Concat([]byte{0x45, 0}, u16(20+len(body)), u16(id), u16(place), []byte{64, protocol, 0, 0}, p.Src.IP[12:], p.Dst.IP[12:], body)
}

func ipv6Bytes(p dissect.Path, protocol byte, body []byte) []byte {
	p.Src.IP[0], p.Dst.IP[0] = 0xfd, 0xfd
	return slices.Concat([]byte{0x60, 0, 0, 0}, u16(len(body)), []byte{protocol, 64}, p.Src.IP[:], p.Dst.IP[:], body)
}

var ipForms = map[string]func(p dissect.Path, id int, tcp []byte) [][]byte{
	"":   func(p dissect.Path, id int, tcp []byte) [][]byte { return [][]byte{ipv4Bytes(p, 6, id, 0, tcp)} },
	"v6": func(p dissect.Path, _ int, tcp []byte) [][]byte { return [][]byte{ipv6Bytes(p, 6, tcp)} },
	"v6-options": func(p dissect.Path, _ int, tcp []byte) [][]byte {
		return [][]byte{ipv6Bytes(p, 0, slices.Concat(unhex("3c00010400000000"+"0600010400000000"), tcp))}
	},
	"authenticated": func(p dissect.Path, id int, tcp []byte) [][]byte {
		return [][]byte{ipv4Bytes(p, 51, id, 0, slices.Concat(unhex("060100000000000100000001"), tcp))}
	},
	"fragments": func(p dissect.Path, id int, tcp []byte) [][]byte {
		first, last := ipv4Bytes(p, 6, id, 0x2000, tcp[:24]), ipv4Bytes(p, 6, id, 3, tcp[24:])
		return [][]byte{last, last, first, first}
	},
	"v6-fragments": func(p dissect.Path, id int, tcp []byte) [][]byte {
		piece := func(place int, data []byte) []byte {
			return ipv6Bytes(p, 44, slices.Concat([]byte{6, 0}, u16(place), u16(0), u16(id), data))
		}
		return [][]byte{piece(1, tcp[:24]), piece(16, tcp[16:])}
	},
	"offloaded": func(p dissect.Path, id int, tcp []byte) [][]byte {
		return offloaded(ipv4Bytes(p, 6, id, 0, tcp), 2, tcp)
	},
	"v6-offloaded": func(p dissect.Path, _ int, tcp []byte) [][]byte {
		return offloaded(ipv6Bytes(p, 6, tcp), 4, tcp)
	},
}

// offloaded clears the length of a packet that has data.
func offloaded(packet []byte, lengthAt int, tcp []byte) [][]byte {
	if len(tcp) > int(tcp[12]>>4)*4 {
		clear(packet[lengthAt:][:2])
	}
	return [][]byte{packet}
}

const macs = "020000000002" + "020000000001"

// tunnelForms gives each tunnel's IP protocol or UDP port, and what precedes the inner packet.
var tunnelForms = map[string]struct {
	protocol, port int
	header         string
}{
	"":              {},
	"ip-in-ip":      {protocol: 4},
	"vxlan":         {17, 4789, "0800000000000100" + macs + "0800"},
	"geneve":        {17, 6081, "0100655800000100" + "01020300" + macs + "0800"},
	"gre":           {47, 0, "00000800"},
	"gre-keyed":     {47, 0, "b0006558" + "000000000000000100000002" + macs + "0800"},
	"erspan-1":      {47, 0, "000088be" + macs + "0800"},
	"erspan-2":      {47, 0, "100088be00000001" + "1000000100000000" + macs + "0800"},
	"erspan-3":      {47, 0, "100022eb00000001" + "200000010000000000000001" + "0000000000000000" + macs + "0800"},
	"gtp":           {17, 2152, "30ff000000000001"},
	"gtp-extension": {17, 2152, "34ff000000000001" + "00000085" + "01100900"},
	"tzsp":          {17, 37008, "01000001" + "00" + "0a0101" + "01" + macs + "0800"},
}

const wifiHeader = "8801" + "0000" + macs + "020000000003" + "0000" + "0000" + "aaaa030000000800"

var linkForms = map[string]struct {
	link            capture.LinkType
	header, trailer string
}{
	"":           {1, macs + "0800", ""},
	"trailer":    {1, macs + "0800", "0000deadbeef"},
	"vlan":       {1, macs + "8100000a0800", ""},
	"qinq":       {1, macs + "88a80064" + "8100000a0800", ""},
	"mpls":       {1, macs + "8847" + "00010040" + "00010140", ""},
	"pseudowire": {1, macs + "8847" + "00010140" + "00000000" + macs + "0800", ""},
	"pppoe":      {1, macs + "8864" + "110000010000" + "0021", ""},
	"null":       {0, "02000000", ""},
	"loop":       {108, "00000002", ""},
	"ppp":        {9, "ff030021", ""},
	"hdlc":       {104, "0f000800", ""},
	"raw":        {101, "", ""},
	"ipv4":       {228, "", ""},
	"sll":        {113, "0000000100060200000000020000" + "0800", ""},
	"sll2":       {276, "0800" + "000000000002000100060200000000020000", ""},
	"wifi":       {105, wifiHeader, ""},
	"radiotap":   {127, "0000080000000000" + wifiHeader, ""},
	"nflog":      {239, "02000000" + "05000a0000000000" + "00000900", ""},
	"pktap":      {258, "0c000000" + "01000000" + "01000000" + macs + "0800", ""},
}

var fileForms = map[string]func([]capture.Frame) []byte{
	"":            func(frames []capture.Frame) []byte { return classicFile(le, magicMicros, frames) },
	"big-endian":  func(frames []capture.Frame) []byte { return classicFile(be, magicMicros, frames) },
	"nanoseconds": func(frames []capture.Frame) []byte { return classicFile(le, magicNanos, frames) },
	"modified":    func(frames []capture.Frame) []byte { return classicFile(le, magicModified, frames) },
	"pcapng":      func(frames []capture.Frame) []byte { return ngFile(le, frames) },
	"pcapng-sections": func(frames []capture.Frame) []byte {
		return append(ngFile(be, frames[:len(frames)/2]), ngFile(le, frames[len(frames)/2:])...)
	},
	"gzip": func(frames []capture.Frame) []byte { return gzipped(ngFile(le, frames)) },
	"zstd": func(frames []capture.Frame) []byte {
		return zstdEncoder.EncodeAll(classicFile(le, magicMicros, frames), nil)
	},
}

var zstdEncoder, _ = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))

func gzipped(data []byte) []byte {
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, gzip.NoCompression)
	_, _ = w.Write(data)
	_ = w.Close()
	return out.Bytes()
}

func (f form) frames(segments []segment) []capture.Frame {
	tunnel, link := tunnelForms[f.tunnel], linkForms[f.link]
	inner, header, trailer := unhex(tunnel.header), unhex(link.header), unhex(link.trailer)
	var frames []capture.Frame
	for id, s := range segments {
		s.Data = append(s.Data[:len(s.Data):len(s.Data)], make([]byte, s.Missing)...)
		for _, packet := range ipForms[f.ip](s.Path, id, tcpBytes(s)) {
			if tunnel.protocol != 0 {
				if packet = slices.Concat(inner, packet); tunnel.port != 0 {
					packet = slices.Concat(u16(50000), u16(tunnel.port), u16(8+len(packet)), u16(0), packet)
				}
				packet = ipv4Bytes(dissect.Path{}, byte(tunnel.protocol), 0, 0, packet)
			}
			data := slices.Concat(header, packet, trailer)
			frames = append(frames, capture.Frame{Data: data[:len(data)-s.Missing], Missing: s.Missing, Link: link.link, Time: s.at.time})
		}
	}
	return frames
}

func (f form) encode(segments []segment) []byte { return fileForms[f.file](f.frames(segments)) }

func words(order binary.AppendByteOrder, values ...int64) []byte {
	var data []byte
	for _, value := range values {
		data = order.AppendUint32(data, uint32(value))
	}
	return data
}

func classicFile(order binary.AppendByteOrder, magic int64, frames []capture.Frame) []byte {
	link, unit := capture.LinkEthernet, int64(1000)
	if len(frames) > 0 {
		link = frames[0].Link
	}
	if magic == magicNanos {
		unit = 1
	}
	file := append(order.AppendUint16(order.AppendUint16(words(order, magic), 2), 4), words(order, 0, 0, 0, int64(link))...)
	for _, f := range frames {
		file = append(file, words(order, f.Time/1e9, f.Time%1e9/unit, int64(len(f.Data)), int64(len(f.Data)+f.Missing))...)
		if magic == magicModified {
			file = append(file, make([]byte, 8)...)
		}
		file = append(file, f.Data...)
	}
	return file
}

func ngBlock(order binary.AppendByteOrder, kind int64, parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	body = append(body, make([]byte, -len(body)&3)...)
	return slices.Concat(words(order, kind, int64(len(body)+12)), body, words(order, int64(len(body)+12)))
}

func ngSection(order binary.AppendByteOrder) []byte {
	return ngBlock(order, sectionBlock, words(order, byteOrderMagic), order.AppendUint16(nil, 1), []byte{0, 0}, words(order, -1, -1))
}

// ngFile gives each frame an interface of its own.
func ngFile(order binary.AppendByteOrder, frames []capture.Frame) []byte {
	file := ngSection(order)
	for i, f := range frames {
		file = append(file, ngBlock(order, interfaceBlock, order.AppendUint16(nil, uint16(f.Link)), make([]byte, 6))...)
		micros := f.Time / 1000
		file = append(file, ngBlock(order, enhancedPacketBlock, words(order, int64(i), micros>>32, micros, int64(len(f.Data)), int64(len(f.Data)+f.Missing)), f.Data)...)
	}
	return file
}
