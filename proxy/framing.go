package proxy

// packetFramer finds the ends of MQTT packets from their fixed headers alone. The zero value starts at
// a packet.
type packetFramer struct {
	// left is the Remaining Length: as far as it has been read, and then as far as it is still to come.
	left uint32
	// header counts the bytes read of the fixed header, until it is whole.
	header uint8
	inBody bool
	// lost says that the stream is not MQTT from here on.
	lost bool
}

const maxLengthBytes = 4

// next returns how many leading bytes of data belong to one packet, and whether they end it. Once the
// framing is lost, all of data counts as a packet.
func (f *packetFramer) next(data []byte) (n int, end bool) {
	for ; n < len(data) && !f.inBody && !f.lost; n++ {
		if b := data[n]; f.header == 0 {
			f.lost = b>>4 == 0
		} else {
			f.left |= uint32(b&0x7f) << (7 * (f.header - 1))
			f.inBody = b < 0x80
			f.lost = !f.inBody && f.header == maxLengthBytes
		}
		f.header++
	}
	if f.lost {
		return len(data), true
	}
	body := min(len(data)-n, int(f.left))
	if f.left -= uint32(body); f.inBody && f.left == 0 {
		*f = packetFramer{}
		end = true
	}
	return n + body, end
}
