package main

import (
	"bufio"
	"context"
	"math/rand/v2"
	"net"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

// member is a device of the live fleet. Unlike a scene's, it takes a lost connection in its stride.
type member struct {
	name, password string
	version        decode.Version
	keepAlive      uint16
	lasting        bool
	// session is what it does on each connection, and rest about how long it then stays away.
	session func(*link)
	rest    time.Duration
}

// link is a member's connection, and what it remembers between two. After an error its methods do nothing.
type link struct {
	member
	random *rand.Rand
	lastID uint16
	// unsent is a payload that it does not believe has arrived.
	unsent string

	ctx    context.Context
	conn   net.Conn
	reader *bufio.Reader
	err    error
}

// live runs sessions until ctx ends. number sets it apart from the other members.
func (m member) live(ctx context.Context, proxy string, number int) {
	l := &link{member: m, ctx: ctx, random: rand.New(rand.NewPCG(uint64(number), 0))}
	for ctx.Err() == nil {
		if l.conn, l.err = dialFrom(ctx, net.IPv4(127, 0, 1, byte(10+number)), proxy); l.ok() {
			l.run()
		}
		l.err = nil
		l.pause(l.about(max(m.rest, time.Second)))
	}
}

// dialFrom uses a loopback address of the device's own, where the system has more than one.
func dialFrom(ctx context.Context, source net.IP, addr string) (net.Conn, error) {
	if conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: source}}).DialContext(ctx, "tcp", addr); err == nil {
		return conn, nil
	}
	return new(net.Dialer).DialContext(ctx, "tcp", addr)
}

func (l *link) run() {
	conn := l.conn
	hangUp := func() { _ = conn.Close() }
	defer hangUp()
	defer context.AfterFunc(l.ctx, hangUp)()
	l.reader = bufio.NewReader(conn)
	connect := encode.Connect{ClientID: l.name, Clean: !l.lasting, KeepAlive: l.keepAlive}
	if l.password != "" {
		connect.Username, connect.Password = &l.name, &l.password
	}
	l.send(encode.Packet{Type: decode.Connect, Connect: connect})
	const codeAt = 3
	if connack := l.read(); len(connack) > codeAt && connack[codeAt] == 0 {
		l.session(l)
	}
}

func (l *link) ok() bool { return l.err == nil }

func (l *link) send(packet encode.Packet) {
	if packet.Version = l.version; l.ok() {
		_, l.err = l.conn.Write(packet.Bytes())
	}
}

func (l *link) read() (packet []byte) {
	if l.ok() {
		packet, l.err = testbed.ReadPacket(l.reader, nil)
	}
	return packet
}

func (l *link) publish(topic, payload string) {
	l.exchange(encode.Packet{Topic: topic, Payload: []byte(payload)})
}

// exchange sends a message at QoS 1 under the next identifier, and waits for the ack.
func (l *link) exchange(message encode.Packet) {
	l.lastID = l.lastID%0xffff + 1
	message.Type, message.QoS, message.ID = decode.Publish, 1, l.lastID
	l.send(message)
	l.read()
}

// drain reads until the connection ends.
func (l *link) drain() {
	for l.ok() {
		l.read()
	}
}

func (l *link) pause(span time.Duration) {
	if !l.ok() {
		return
	}
	select {
	case <-time.After(span):
	case <-l.ctx.Done():
		l.err = l.ctx.Err()
	}
}

// about returns from half of a span to one and a half.
func (l *link) about(span time.Duration) time.Duration {
	return span/2 + time.Duration(l.random.Int64N(int64(span)))
}
