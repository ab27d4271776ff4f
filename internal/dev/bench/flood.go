package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gobwas/ws"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/internal/wire/websocket"
)

const (
	// bystanders are the well-behaved devices. Each sends one message in every bystanderPeriod.
	bystanders      = 20
	bystanderPeriod = 20 * time.Millisecond
)

// floodRow measures the round trips of well-behaved devices that share a core with one flooding client.
func floodRow(t testbed.T, s settings) (lines []line) {
	// In enforce most floods would end at their first packet.
	s.proxyArgs = slices.Concat([]string{"--mode", "monitor"}, s.proxyArgs)
	length := time.Duration(s.slices) * s.slice
	for _, f := range floods() {
		trips, sent := f.measure(t, s, length)
		p99 := quantile(trips, 0.99)
		lines = append(lines, line{
			work:  fmt.Sprintf("Round trip, p99, beside a flood of %s (%.0f MB/s)", f.title, float64(sent)/1e6/length.Seconds()),
			cells: [3]string{fmt.Sprintf("%.1f ms", p99.Seconds()*1000)},
		})
	}
	return lines
}

// flood is one way in which a client tries to keep the proxy to itself.
type flood struct {
	title string
	// opening starts each connection, and burst returns what follows it for the nth time.
	opening []byte
	burst   func(n int) []byte
	// reconnects ends a connection after its first burst.
	reconnects, websocket bool
	// answer appends the broker's replies to a packet behind CONNECT. If it is nil the broker says nothing.
	answer func(replies, packet []byte) []byte
}

func floods() []*flood {
	connect := func(clientID string, version decode.Version) []byte {
		return encode.Packet{Type: decode.Connect, Version: version, Connect: encode.Connect{ClientID: clientID}}.Bytes()
	}
	always := func(burst []byte) func(int) []byte { return func(int) []byte { return burst } }
	levels := strings.Repeat("+/", 40)
	wildcards := subscribe(5, func(n int) string { return fmt.Sprint(levels, n) })
	return []*flood{{
		title: "findings with a 30 kB name", reconnects: true,
		opening: connect(strings.Repeat("\x01", 30_000), decode.V311),
		burst:   always(bytes.Repeat(encode.Packet{Type: decode.Pingresp}.Bytes(), 150_000)),
	}, {
		title:   "topics with 40 `+` levels",
		opening: slices.Concat(connect("flood", decode.V311), wildcards),
		burst:   always(bytes.Repeat(encode.Packet{Type: decode.Publish, Topic: levels + "1"}.Bytes(), 1000)),
		answer:  grantAndEcho(5),
	}, {
		title: "aliases ahead of CONNACK", reconnects: true,
		opening: connect("flood", decode.V5), burst: always(aliasedMessages()),
	}, {
		title: "4,000 filters for each connection", reconnects: true,
		opening: connect("flood", decode.V311),
		burst:   always(subscribe(4000, func(n int) string { return fmt.Sprintf("%03x", n) })),
		answer:  grantAndEcho(4000),
	}, {
		title:   "DUP messages against a full history",
		opening: connect("flood", decode.V311), burst: duplicates(),
		answer: func(replies, packet []byte) []byte {
			return appendAck(replies, binary.BigEndian.Uint16(packet[len(packet)-duplicatePayload-2:]))
		},
	}, {
		title: "WebSocket pings", websocket: true,
		opening: websocket.Frame(ws.OpBinary, true, new([4]byte), connect("flood", decode.V311)),
		burst:   always(bytes.Repeat(websocket.Frame(ws.OpPing, true, new([4]byte), nil), 10_000)),
		answer:  grantAndEcho(0),
	}}
}

func subscribe(filters int, name func(int) string) []byte {
	request := encode.Packet{Type: decode.Subscribe, ID: 1}
	for n := range filters {
		request.Filters = append(request.Filters, encode.Filter{Filter: name(n)})
	}
	return request.Bytes()
}

func grantAndEcho(filters int) func(replies, packet []byte) []byte {
	suback := encode.Packet{Type: decode.Suback, ID: 1, Codes: make([]byte, filters)}.Bytes()
	return func(replies, packet []byte) []byte {
		if decode.Type(packet[0]>>4) == decode.Subscribe {
			return append(replies, suback...)
		}
		return append(replies, packet...)
	}
}

// aliasedMessages are small, and each stands for a long topic.
func aliasedMessages() (burst []byte) {
	message := encode.Packet{
		Type: decode.Publish, Version: decode.V5, QoS: 1, Topic: strings.Repeat("t", 1024),
		Properties: []encode.Property{encode.Number(decode.TopicAlias, 1)},
	}
	for n := range 4096 {
		message.ID = identifier(n)
		burst, message.Topic = append(burst, message.Bytes()...), ""
	}
	return burst
}

const duplicatePayload = 8

// duplicates all claim to be re-sends, and none is in the history that they fill.
func duplicates() func(int) []byte {
	const count = 4096
	message := encode.Packet{Type: decode.Publish, QoS: 1, Dup: true, Topic: "a", Payload: make([]byte, duplicatePayload)}.Bytes()
	burst := bytes.Repeat(message, count)
	return func(n int) []byte {
		for i := range count {
			renumber(burst[i*len(message):(i+1)*len(message)], duplicatePayload, n*count+i, uint64(n*count+i))
		}
		return burst
	}
}

func (f *flood) measure(t testbed.T, s settings, length time.Duration) (trips []time.Duration, sent int) {
	l := newLane(t, s, warden, workload{connections: bystanders, window: 1, payload: 64, flood: f})
	start := time.Now()
	until := start.Add(length)
	errs := make([]error, len(l.devices)+1)
	var group sync.WaitGroup
	group.Go(func() { sent, errs[len(l.devices)] = f.run(l.floodAddr, until) })
	for i, d := range l.devices {
		first := start.Add(time.Duration(i) * bystanderPeriod / bystanders)
		group.Go(func() { errs[i] = d.publishOnSchedule(first, 1+int(length/bystanderPeriod)) })
	}
	group.Wait()
	l.check(errors.Join(errs...))
	l.hangUp()
	l.process.Stop()
	if strings.Contains(l.process.Stdout(), `"client_id":"`+devicePrefix) {
		t.Fatalf("beside a flood of %s, a well-behaved device earned a finding", f.title)
	}
	for _, d := range l.devices {
		trips = append(trips, d.roundTrips...)
	}
	return trips, sent
}

// publishOnSchedule waits for no ack, and times each message from when it was due. So a stall counts for
// every message that it delays.
func (d *device) publishOnSchedule(first time.Time, messages int) error {
	due := func(n int) time.Time { return first.Add(time.Duration(n) * bystanderPeriod) }
	_ = d.conn.SetDeadline(due(messages).Add(testbed.Patience)) // If it fails, so does the read.
	go func() {
		for n := range messages {
			time.Sleep(time.Until(due(n)))
			renumber(d.batch, d.lane.work.payload, n, uint64(n))
			_, _ = d.conn.Write(d.batch) // If it fails, so does the read.
		}
	}()
	for n := range messages {
		if err := d.readAcks(1); err != nil {
			return err
		}
		d.roundTrips = append(d.roundTrips, time.Since(due(n)))
	}
	return nil
}

// run floods until a time, and returns how many bytes it sent.
func (f *flood) run(addr string, until time.Time) (sent int, err error) {
	for err == nil {
		var n int
		n, err = f.visit(addr, until)
		sent += n
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return sent, nil
	}
	return sent, fmt.Errorf("the flood of %s: %w", f.title, err)
}

const upgradeRequest = "GET /mqtt HTTP/1.1\r\nHost: bench\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n" +
	"Sec-WebSocket-Protocol: mqtt\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"

func (f *flood) visit(addr string, until time.Time) (sent int, err error) {
	conn, err := net.DialTimeout("tcp", addr, testbed.Patience)
	if err != nil {
		return 0, err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(until) // If it fails, so does the write.
	drained := make(chan error, 1)
	go func() {
		_, err := io.Copy(io.Discard, conn)
		drained <- err
	}()
	opening := f.opening
	if f.websocket {
		opening = append([]byte(upgradeRequest), opening...)
	}
	sent, err = conn.Write(opening)
	for n := 0; err == nil && (n == 0 || !f.reconnects); n++ {
		var more int
		more, err = conn.Write(f.burst(n))
		sent += more
	}
	if tcp, ok := conn.(*net.TCPConn); ok && err == nil {
		err = errors.Join(tcp.CloseWrite(), <-drained)
	}
	return sent, err
}

// serve is the flooding client's broker, behind its CONNECT.
func (f *flood) serve(conn net.Conn, from io.Reader) {
	reader := bufio.NewReaderSize(from, 64<<10)
	if f.answer == nil {
		_, _ = reader.Discard(math.MaxInt) // An error is the end of the flood.
		return
	}
	var packet []byte
	var err error
	for replies := slices.Clone(connack); err == nil; {
		if reader.Buffered() == 0 || len(replies) > reader.Size() {
			_, _ = conn.Write(replies) // If it fails, so does the read.
			replies = replies[:0]
		}
		if packet, err = testbed.ReadPacket(reader, packet); err == nil {
			replies = f.answer(replies, packet)
		}
	}
}
