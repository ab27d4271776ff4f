package pcap

import (
	"bytes"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// This file finds the bytes that may not be the stream's own, so that no finding on them is certain.

// zeroBlock is what a crash leaves of a block of a file.
var zeroBlock = make([]byte, 4096)

// feed gives bytes to the engine, and tells it whether they are a guess.
func (m *mqttStream) feed(e *event) {
	side, data := m.side(e.from), e.data
	switch {
	case side == rules.Client && !m.hadData[e.from] && !m.fromStart:
		m.startGuessed = decode.Type(data[0]>>4) == decode.Connect
	case side == rules.Broker && m.startGuessed:
		m.startGuessed = !startsWithWhole(decode.Connack, data)
	}
	if len(data) >= len(zeroBlock) {
		data = m.feedZeros(side, e.at, data)
	}
	m.updateGuessed(e.at, false)
	m.conn.Inspect(side, m.moment(e.at), data)
	// A CONNACK may also come in pieces, or behind an AUTH.
	if side == rules.Broker && m.startGuessed && m.fromStart && !m.hadGap[e.from] {
		m.startGuessed = !m.conn.State().Accepted
	}
}

// feedZeros feeds data up to the end of its last block of zeros, and returns the rest.
func (m *mqttStream) feedZeros(side rules.Side, at moment, data []byte) []byte {
	for start, end := findZeros(data); start < end && !m.zeroed; start, end = findZeros(data) {
		// Zeros inside a payload change no finding, so only a packet that is read from them makes the rest
		// a guess. The last zero is fed apart, since the payload may end with it.
		m.updateGuessed(at, false)
		m.conn.Inspect(side, m.moment(at), data[:start])
		packets := m.conn.State().Packets
		m.updateGuessed(at, true)
		m.conn.Inspect(side, m.moment(at), data[start:end-1])
		m.zeroed, data = m.conn.State().Packets != packets, data[end-1:]
	}
	return data
}

// updateGuessed tells the engine whether the next bytes are a guess. Under TLS they never are, since each
// record is authenticated with its place in the stream.
func (m *mqttStream) updateGuessed(at moment, inZeros bool) {
	f := m.tcp
	guessed := inZeros || m.zeroed || m.startGuessed || f.guessed || f.half[0].maybeProbe || f.half[1].maybeProbe
	if guessed = guessed && m.carriers&overTLS == 0 || m.leg > 0; guessed == m.guessed {
		return
	}
	if guessed {
		m.conn.Tick(m.moment(at)) // Timers that are due rest on earlier bytes, and stay certain.
	}
	m.guessed = guessed
	m.conn.SetGuessed(guessed)
}

// findZeros returns the first run of zeros that is as long as a zeroBlock, or an empty one.
func findZeros(data []byte) (start, end int) {
	// Any such run covers one of the halves that are tried.
	half := len(zeroBlock) / 2
	for at := 0; at+half <= len(data); at += half {
		if bytes.Equal(data[at:at+half], zeroBlock[:half]) {
			start, end = len(bytes.TrimRight(data[:at], "\x00")), len(data)-len(bytes.TrimLeft(data[at:], "\x00"))
			if end-start >= len(zeroBlock) {
				return start, end
			}
		}
	}
	return 0, 0
}
