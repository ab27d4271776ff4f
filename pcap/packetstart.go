package pcap

import (
	"bytes"

	"github.com/mqttwarden/mqttwarden/decode"
)

// readClientID reads the CONNECT that data starts with.
func readClientID(data []byte) (string, decision) {
	var decoder decode.Decoder
	defer decoder.Reset()
	var p decode.Packet
	switch _, event := decoder.Next(data, &p); {
	case event == decode.NeedMore:
		return "", needMore
	case event != decode.Done || !p.Readable():
		return "", no
	}
	return string(p.Connect.ClientID), yes
}

// after returns what follows a header, or nothing if data ends inside it.
func after(data []byte, size int) []byte { return data[min(size, len(data)):] }

// afterLength returns what follows a packet's fixed header.
func afterLength(packet []byte) []byte {
	size := 2
	for size <= min(len(packet), 5) && packet[size-1]&0x80 != 0 {
		size++
	}
	return after(packet, size)
}

// startsWithConnect reports whether data starts with a CONNECT that has a proper protocol name.
func startsWithConnect(data []byte) bool {
	if len(data) == 0 || decode.Type(data[0]>>4) != decode.Connect {
		return false
	}
	body := afterLength(data)
	return bytes.HasPrefix(body, []byte("\x00\x04MQTT")) || bytes.HasPrefix(body, []byte("\x00\x06MQIsdp"))
}

// startsWithWhole reports whether data starts with a readable packet of a type.
func startsWithWhole(kind decode.Type, data []byte) bool {
	if len(data) == 0 || data[0] != byte(kind)<<4 {
		return false
	}
	var decoder decode.Decoder
	defer decoder.Reset()
	var p decode.Packet
	_, event := decoder.Next(data, &p)
	return event == decode.Done && p.Readable() && p.AckFlags <= 1
}
