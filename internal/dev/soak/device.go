package main

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// device plays one scenario after another, and the broker's part in each. It keeps its client
// identifier, so that the sessions which the proxy rightly remembers do not count as a leak.
type device struct {
	rig    *rig
	number int
	random *rand.Rand
	// stored holds the client identifiers for which the broker has a lasting session.
	stored map[string]bool
	// counted holds the last packet identifier under each, and name is the one in use. With one counter for all,
	// each would be seen to jump.
	counted map[string]uint16
	name    string

	// The rest belongs to the current scenario.
	link
	socket   net.Conn
	version  decode.Version
	secure   bool
	repaired bool
	lastID   [2]uint16
	roundEnd time.Time
}

func (d *device) play(s scenario, roundEnd time.Time) error {
	d.version = []decode.Version{decode.V31, decode.V311, decode.V311, decode.V5, decode.V5}[d.random.IntN(5)]
	// The client's identifiers count on, which is what makes a renumbered copy certain at once.
	d.link, d.lastID[rules.Broker], d.roundEnd = link{compared: &d.rig.compared}, 0, roundEnd
	d.secure = d.random.IntN(4) == 0
	d.repaired = s.policy == repairing || s.policy == either && d.random.IntN(3) == 0
	s.play(d)
	d.close()
	if d.err != nil {
		return fmt.Errorf("device %d, %s, MQTT %s, TLS %t, repair %t: %w", d.number, s.name, d.version, d.secure, d.repaired, d.err)
	}
	d.rig.count(s)
	return nil
}

func (d *device) dial() {
	if d.err != nil {
		return
	}
	d.close()
	addr := d.rig.plain
	if d.secure {
		addr = d.rig.secure
	}
	d.socket, d.err = net.DialTimeout("tcp", addr, testbed.Patience)
	if d.ends[rules.Client] = d.socket; d.err == nil && d.secure {
		_ = d.socket.SetDeadline(time.Now().Add(testbed.Patience)) // If it fails, so does the handshake.
		d.ends[rules.Client] = tls.Client(d.socket, d.rig.tls)
	}
}

// lifetime is that of the session which a connection asks for.
type lifetime bool

const (
	passing lifetime = false
	lasting lifetime = true
)

// clientID picks the policy too, by an override.
func (d *device) clientID(session lifetime) string {
	id := fmt.Sprint("soak-", d.number)
	if d.repaired {
		id += "-repair"
	}
	if session == lasting {
		id += "-" + d.version.String()
	}
	return id
}

func (d *device) connectPacket(session lifetime) []byte {
	p := encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: d.clientID(session), Clean: session == passing}}
	if session == lasting {
		p.Properties = []encode.Property{encode.Number(decode.SessionExpiry, 3600)}
	}
	return d.bytes(p)
}

// connect opens a connection, and has the broker accept it.
func (d *device) connect(session lifetime) {
	if d.dial(); d.err != nil {
		return
	}
	d.counted[d.name], d.name = d.lastID[rules.Client], d.clientID(session)
	d.lastID[rules.Client] = d.counted[d.name]
	connect := d.connectPacket(session)
	arrival := d.rig.broker.expect(connect)
	d.fail(d.write(d.from(rules.Client, connect)))
	select {
	case d.ends[rules.Broker] = <-arrival:
		d.compared.Add(int64(len(connect)))
	case <-time.After(testbed.Patience):
		d.fail(errors.New("the CONNECT did not reach the broker as it was sent"))
	}
	connack := encode.Packet{Type: decode.Connack}
	if session == lasting {
		if d.stored[d.clientID(session)] && d.version != decode.V31 {
			connack.AckFlags = 1
		}
		d.stored[d.clientID(session)] = true
	}
	d.send(rules.Broker, connack)
}

// subscribe entitles the broker to publish.
func (d *device) subscribe() {
	id := d.nextID(rules.Client)
	d.send(rules.Client, encode.Packet{Type: decode.Subscribe, ID: id, Filters: []encode.Filter{{Filter: "soak/#", Options: 2}}})
	d.send(rules.Broker, encode.Packet{Type: decode.Suback, ID: id, Codes: []byte{2}})
}

// disconnect ends the connection in good order.
func (d *device) disconnect() {
	d.halfClose(rules.Client, d.bytes(encode.Packet{Type: decode.Disconnect}))
	d.halfClose(rules.Broker, nil)
}

// message returns a new message with a random payload of eight bytes or more.
func (d *device) message(from rules.Side, qos uint8, size int) encode.Packet {
	payload := make([]byte, 0, size+8)
	for len(payload) <= size {
		payload = binary.LittleEndian.AppendUint64(payload, d.random.Uint64())
	}
	p := encode.Packet{Type: decode.Publish, QoS: qos, Topic: "soak/" + from.String(), Payload: payload[:max(size, 8)]}
	if qos > 0 {
		p.ID = d.nextID(from)
	}
	return p
}

func (d *device) nextID(from rules.Side) uint16 {
	d.lastID[from] = d.lastID[from]%65535 + 1
	return d.lastID[from]
}

// acknowledge completes the exchanges of messages that have arrived.
func (d *device) acknowledge(sender rules.Side, messages ...encode.Packet) {
	var acks, releases, completions []encode.Packet
	for _, m := range messages {
		switch m.QoS {
		case 1:
			acks = append(acks, encode.Packet{Type: decode.Puback, ID: m.ID})
		case 2:
			acks = append(acks, encode.Packet{Type: decode.Pubrec, ID: m.ID})
			releases = append(releases, encode.Packet{Type: decode.Pubrel, ID: m.ID})
			completions = append(completions, encode.Packet{Type: decode.Pubcomp, ID: m.ID})
		}
	}
	d.send(sender.Peer(), acks...)
	d.send(sender, releases...)
	d.send(sender.Peer(), completions...)
}

func (d *device) send(from rules.Side, packets ...encode.Packet) {
	if len(packets) > 0 {
		d.pass(d.from(from, d.bytes(packets...)))
	}
}

// from returns a transfer that is sometimes written in pieces, cut with no regard to packets.
func (d *device) from(side rules.Side, data []byte) transfer {
	t := transfer{from: side, data: data}
	if d.random.IntN(3) == 0 {
		t.piece = 1 + len(data)/(2+d.random.IntN(6))
	}
	return t
}

func (d *device) bytes(packets ...encode.Packet) (data []byte) {
	for _, p := range packets {
		p.Version = d.version
		data = append(data, p.Bytes()...)
	}
	return data
}
