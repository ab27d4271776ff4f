package pcap

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/hex"
	"slices"

	"github.com/klauspost/compress/zstd"
)

// form is one way to write segments as a file. Its zero value is IPv4 on Ethernet, in a pcap.
type form struct{ ip, tunnel, link, file string }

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
	for bit, set := range []bool{s.fin, s.syn, s.rst, false, s.acks} {
		if set {
			flags |= 1 << bit
		}
	}
	head := be.AppendUint32(be.AppendUint32(slices.Concat(u16(int(s.src.port)), u16(int(s.dst.port))), s.seq), s.ack)
	return slices.Concat(head, []byte{8 << 4, flags, 0xff, 0xff, 0, 0, 0, 0}, unhex("0101080a0000000100000002"), s.data)
}

func ipv4Bytes(p path, protocol byte, id, place int, body []byte) []byte {
	return slices.Concat([]byte{0x45, 0}, u16(20+len(body)), u16(id), u16(place), []byte{64, protocol, 0, 0}, p.src.ip[12:], p.dst.ip[12:], body)
}

func ipv6Bytes(p path, protocol byte, body []byte) []byte {
	p.src.ip[0], p.dst.ip[0] = 0xfd, 0xfd
	return slices.Concat([]byte{0x60, 0, 0, 0}, u16(len(body)), []byte{protocol, 64}, p.src.ip[:], p.dst.ip[:], body)
}

var ipForms = map[string]func(p path, id int, tcp []byte) [][]byte{
	"":   func(p path, id int, tcp []byte) [][]byte { return [][]byte{ipv4Bytes(p, 6, id, 0, tcp)} },
	"v6": func(p path, _ int, tcp []byte) [][]byte { return [][]byte{ipv6Bytes(p, 6, tcp)} },
	"v6-options": func(p path, _ int, tcp []byte) [][]byte {
		return [][]byte{ipv6Bytes(p, 0, slices.Concat(unhex("3c00010400000000"+"0600010400000000"), tcp))}
	},
	"authenticated": func(p path, id int, tcp []byte) [][]byte {
		return [][]byte{ipv4Bytes(p, 51, id, 0, slices.Concat(unhex("060100000000000100000001"), tcp))}
	},
	"fragments": func(p path, id int, tcp []byte) [][]byte {
		first, last := ipv4Bytes(p, 6, id, 0x2000, tcp[:24]), ipv4Bytes(p, 6, id, 3, tcp[24:])
		return [][]byte{last, last, first, first}
	},
	"v6-fragments": func(p path, id int, tcp []byte) [][]byte {
		piece := func(place int, data []byte) []byte {
			return ipv6Bytes(p, 44, slices.Concat([]byte{6, 0}, u16(place), u16(0), u16(id), data))
		}
		return [][]byte{piece(1, tcp[:24]), piece(16, tcp[16:])}
	},
	"offloaded": func(p path, id int, tcp []byte) [][]byte {
		return [][]byte{slices.Replace(ipv4Bytes(p, 6, id, 0, tcp), 2, 4, 0, 0)}
	},
	"v6-offloaded": func(p path, _ int, tcp []byte) [][]byte {
		return [][]byte{slices.Replace(ipv6Bytes(p, 6, tcp), 4, 6, 0, 0)}
	},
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
	link            linkType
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

var fileForms = map[string]func([]frame) []byte{
	"":            func(frames []frame) []byte { return classicFile(le, magicMicros, frames) },
	"big-endian":  func(frames []frame) []byte { return classicFile(be, magicMicros, frames) },
	"nanoseconds": func(frames []frame) []byte { return classicFile(le, magicNanos, frames) },
	"modified":    func(frames []frame) []byte { return classicFile(le, magicModified, frames) },
	"pcapng":      func(frames []frame) []byte { return ngFile(le, frames) },
	"pcapng-sections": func(frames []frame) []byte {
		return append(ngFile(be, frames[:len(frames)/2]), ngFile(le, frames[len(frames)/2:])...)
	},
	"gzip": func(frames []frame) []byte { return gzipped(ngFile(le, frames)) },
	"zstd": func(frames []frame) []byte { return zstdEncoder.EncodeAll(classicFile(le, magicMicros, frames), nil) },
}

var zstdEncoder, _ = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))

func gzipped(data []byte) []byte {
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, gzip.NoCompression)
	_, _ = w.Write(data)
	_ = w.Close()
	return out.Bytes()
}

func (f form) frames(segments []segment) []frame {
	tunnel, link := tunnelForms[f.tunnel], linkForms[f.link]
	inner, header, trailer := unhex(tunnel.header), unhex(link.header), unhex(link.trailer)
	var frames []frame
	for id, s := range segments {
		s.data = append(s.data[:len(s.data):len(s.data)], make([]byte, s.missing)...)
		for _, packet := range ipForms[f.ip](s.path, id, tcpBytes(s)) {
			if tunnel.protocol != 0 {
				if packet = slices.Concat(inner, packet); tunnel.port != 0 {
					packet = slices.Concat(u16(50000), u16(tunnel.port), u16(8+len(packet)), u16(0), packet)
				}
				packet = ipv4Bytes(path{}, byte(tunnel.protocol), 0, 0, packet)
			}
			data := slices.Concat(header, packet, trailer)
			frames = append(frames, frame{data: data[:len(data)-s.missing], missing: s.missing, link: link.link, time: s.at.time})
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

func classicFile(order binary.AppendByteOrder, magic int64, frames []frame) []byte {
	link, unit := linkEthernet, int64(1000)
	if len(frames) > 0 {
		link = frames[0].link
	}
	if magic == magicNanos {
		unit = 1
	}
	file := append(order.AppendUint16(order.AppendUint16(words(order, magic), 2), 4), words(order, 0, 0, 0, int64(link))...)
	for _, f := range frames {
		file = append(file, words(order, f.time/1e9, f.time%1e9/unit, int64(len(f.data)), int64(len(f.data)+f.missing))...)
		if magic == magicModified {
			file = append(file, make([]byte, 8)...)
		}
		file = append(file, f.data...)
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
func ngFile(order binary.AppendByteOrder, frames []frame) []byte {
	file := ngSection(order)
	for i, f := range frames {
		file = append(file, ngBlock(order, interfaceBlock, order.AppendUint16(nil, uint16(f.link)), make([]byte, 6))...)
		micros := f.time / 1000
		file = append(file, ngBlock(order, enhancedPacketBlock, words(order, int64(i), micros>>32, micros, int64(len(f.data)), int64(len(f.data)+f.missing)), f.data)...)
	}
	return file
}
