package main

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

const (
	devicePrefix = "device-"
	ackSize      = 4
	// connackFlags is the offset of the byte that holds Session Present.
	connackFlags = 2
	// identifiers is how many Packet Identifiers there are: 0 is none.
	identifiers = 65535
)

var (
	connack    = encode.Packet{Type: decode.Connack}.Bytes()
	disconnect = encode.Packet{Type: decode.Disconnect}.Bytes()
)

// device publishes a window of messages with one write, and checks their acks.
type device struct {
	lane   *lane
	number int
	conn   net.Conn
	// batch holds a window of messages, which are renumbered in place.
	batch, acks []byte
	visits      int
	// sent and settled count the messages of this connection, and acked those of this slice.
	sent, settled, acked int
	roundTrips           []time.Duration
}

func newDevice(l *lane, number int) *device {
	message := newMessage(number, l.work.payload)
	return &device{lane: l, number: number, batch: bytes.Repeat(message, l.work.window), acks: make([]byte, ackSize*l.work.window)}
}

func newMessage(device, payload int) []byte {
	topic := fmt.Sprintf("plant/line-4/device-%05d/reading", device)
	return encode.Packet{Type: decode.Publish, QoS: 1, ID: 1, Topic: topic, Payload: make([]byte, payload)}.Bytes()
}

// renumber makes a message the nth of its connection, from 0, and starts its payload with a serial.
func renumber(message []byte, payload, n int, serial uint64) {
	id := message[len(message)-payload-2:]
	binary.BigEndian.PutUint16(id, identifier(n))
	binary.BigEndian.PutUint64(id[2:], serial)
}

func identifier(n int) uint16 { return uint16(n%identifiers + 1) }

func appendAck(acks []byte, id uint16) []byte {
	return binary.BigEndian.AppendUint16(append(acks, byte(decode.Puback)<<4, 2), id)
}

func newConnect(clientID string, clean bool) []byte {
	return encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: clientID, Clean: clean, KeepAlive: 600}}.Bytes()
}

func (d *device) connect() (err error) {
	if d.conn, err = (&net.Dialer{KeepAlive: -1, Timeout: testbed.Patience}).Dial("tcp", d.lane.addr); err != nil {
		return err
	}
	if d.lane.tls != nil {
		d.conn = tls.Client(d.conn, d.lane.tls)
	}
	d.sent, d.settled = 0, 0
	d.visits++
	clientID := fmt.Sprintf("%s%05d", devicePrefix, d.number)
	if d.lane.newNames {
		clientID += fmt.Sprintf("-%07d", d.visits)
	}
	_ = d.conn.SetDeadline(time.Now().Add(testbed.Patience)) // If it fails, so does the write.
	if d.lane.work.websocket {
		if err := d.upgrade(); err != nil {
			return err
		}
	}
	if _, err := d.conn.Write(newConnect(clientID, !d.lane.work.lasting)); err != nil {
		return err
	}
	if _, err := io.ReadFull(d.conn, d.acks[:ackSize]); err != nil {
		return fmt.Errorf("awaiting CONNACK: %w", err)
	}
	if d.acks[connackFlags] = 0; !bytes.Equal(d.acks[:ackSize], connack) {
		return fmt.Errorf("expected CONNACK, got % x", d.acks[:ackSize])
	}
	return nil
}

func (d *device) run(until time.Time) error {
	if !d.lane.work.churn {
		return d.publish(until)
	}
	for {
		if err := d.visit(); err != nil || time.Now().After(until) {
			return err
		}
	}
}

// visit connects, publishes once and disconnects. It waits for the close to come back, so that the
// proxy has done all its work for the connection.
func (d *device) visit() error {
	if err := d.connect(); err != nil {
		return err
	}
	defer func() { _ = d.conn.Close() }()
	if err := d.exchange(); err != nil {
		return err
	}
	if _, err := d.conn.Write(disconnect); err != nil {
		return err
	}
	_, err := io.Copy(io.Discard, d.conn)
	return err
}

// publish exchanges windows until a time, and until one at least has been acknowledged.
func (d *device) publish(until time.Time) error {
	_ = d.conn.SetDeadline(time.Now().Add(max(0, time.Until(until)) + testbed.Patience)) // If it fails, so does the write.
	for {
		d.awaitTurn()
		start := time.Now()
		if err := d.exchange(); err != nil {
			return err
		}
		now := time.Now()
		if d.lane.work.timed {
			d.roundTrips = append(d.roundTrips, now.Sub(start))
		}
		if d.acked > 0 && now.Add(d.lane.work.every).After(until) {
			return nil
		}
	}
}

// awaitTurn spreads devices that have a pace evenly over its period.
func (d *device) awaitTurn() {
	if every := d.lane.work.every; every > 0 {
		turn := every * time.Duration(d.number) / time.Duration(d.lane.work.connections)
		time.Sleep(every - (time.Duration(time.Now().UnixNano())-turn)%every)
	}
}

func (d *device) exchange() error {
	work := &d.lane.work
	size := len(d.batch) / work.window
	for i := range work.window {
		serial := uint64(d.visits)<<32 | uint64(d.sent)
		if work.equal {
			serial = 0
		}
		renumber(d.batch[i*size:(i+1)*size], work.payload, d.sent, serial)
		d.sent++
	}
	if _, err := d.conn.Write(d.batch); err != nil {
		return err
	}
	return d.readAcks(max(0, d.sent-d.settled-work.withheld))
}

func (d *device) readAcks(n int) error {
	acks := d.acks[:n*ackSize]
	if _, err := io.ReadFull(d.conn, acks); err != nil {
		return fmt.Errorf("awaiting PUBACK: %w", err)
	}
	for ; len(acks) > 0; acks = acks[ackSize:] {
		var want [ackSize]byte
		if !bytes.Equal(acks[:ackSize], appendAck(want[:0], identifier(d.settled))) {
			return fmt.Errorf("expected PUBACK %d, got % x", identifier(d.settled), acks[:ackSize])
		}
		d.settled++
		d.acked++
	}
	return nil
}
