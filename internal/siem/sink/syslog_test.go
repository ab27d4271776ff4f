package sink

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/siem/format"
)

var syslogMessage = regexp.MustCompile(`^<131>1 \d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3,6}Z edge_1 mqttwarden \d+ finding - (\{.*\})$`)

func parseSyslog(t *testing.T, message string) *format.Event {
	t.Helper()
	parts := syslogMessage.FindStringSubmatch(message)
	require.NotNil(t, parts, message)
	return parseEvent(t, []byte(parts[1]))
}

func accept(t *testing.T, listener net.Listener) (net.Conn, *bufio.Reader) {
	conn, err := listener.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(testbed.Patience)))
	return conn, bufio.NewReader(conn)
}

func requireAcknowledgements(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells what the peer has acknowledged")
	}
}

func TestSyslogSendsNothingIntoAClosedConnection(t *testing.T) {
	t.Parallel()
	requireAcknowledgements(t)
	listener := testbed.Local.Listen(t, "127.0.0.1:0")
	set := open(t, Options{Sensor: "edge 1", Sinks: sinks("syslog+tcp://" + listener.Addr().String())})
	for n := range 3 {
		offer(set, n, n+1)
		conn, reader := accept(t, listener)
		line, err := reader.ReadString('\n')
		require.NoError(t, err)
		assert.Equal(t, id(n), parseSyslog(t, strings.TrimSuffix(line, "\n")).ID)
		await(t, "delivery", func() bool { return set.Stats()[0].Delivered > uint64(n) })
		require.NoError(t, conn.Close())
	}
}

func TestSyslogOverTLSCountsOctetsAndFitsTheLimit(t *testing.T) {
	t.Parallel()
	ca := testbed.NewCA(t)
	listener := tls.NewListener(testbed.Local.Listen(t, "127.0.0.1:0"), &tls.Config{Certificates: []tls.Certificate{ca.Server(t).TLS}})
	set := open(t, Options{Sensor: "edge 1", Sinks: []Config{{URL: "syslog+tls://" + listener.Addr().String(), CA: ca.CertFile}}})
	long := finding(0)
	long.Topic = strings.Repeat("\n温", 16000)
	set.Offer(long)
	offer(set, 1, 2)
	_, reader := accept(t, listener)
	for n := range 2 {
		var length int
		_, err := fmt.Fscanf(reader, "%d ", &length)
		require.NoError(t, err)
		require.LessOrEqual(t, length, 8000)
		message := make([]byte, length)
		_, err = io.ReadFull(reader, message)
		require.NoError(t, err)
		event := parseSyslog(t, string(message))
		assert.Equal(t, id(n), event.ID)
		assert.Equal(t, n == 0, event.Truncated)
	}
}

func TestWhatASyslogReceiverNeverTookIsNotDelivered(t *testing.T) {
	t.Parallel()
	requireAcknowledgements(t)
	listener := testbed.Local.Listen(t, "127.0.0.1:0")
	set := open(t, Options{Sensor: "edge 1", Sinks: sinks("syslog+tcp://" + listener.Addr().String() + "?timeout=500ms")})
	const total = 2000
	offer(set, 0, total)
	// The first connection is not read until the sink has given it up.
	stalled, _ := accept(t, listener)
	await(t, "a timeout", func() bool { return set.Stats()[0].Retries > 0 })
	var got inbox
	var readers sync.WaitGroup
	collect := func(conn net.Conn) {
		defer func() { _ = conn.Close() }()
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			// The last line of a connection that was given up may be torn.
			_, message, _ := bytes.Cut(lines.Bytes(), []byte(" finding - "))
			if event, err := format.ParseJSON(message); err == nil {
				got.store(event)
			}
		}
	}
	assert.Less(t, set.Stats()[0].Delivered, uint64(total))
	readers.Go(func() { collect(stalled) })
	readers.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			readers.Go(func() { collect(conn) })
		}
	})
	require.NoError(t, drain(t, set))
	await(t, "every finding", func() bool { return len(got.distinctIDs()) == total })
	require.NoError(t, listener.Close())
	readers.Wait()
}

func TestAClosedSyslogPortGetsANextStep(t *testing.T) {
	t.Parallel()
	assert.ErrorContains(t, probe(t, Config{URL: "syslog+tcp://" + testbed.FreeAddr(t)}).Err, "check that the receiver listens")
}

func TestSyslogOverUDP(t *testing.T) {
	t.Parallel()
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = socket.Close() }()
	require.NoError(t, socket.SetDeadline(time.Now().Add(testbed.Patience)))
	set := open(t, Options{Sensor: "edge 1", Sinks: sinks("syslog://" + socket.LocalAddr().String())})
	long := finding(0)
	long.ClientID = strings.Repeat("x", 65535)
	set.Offer(long)
	offer(set, 1, 5)
	for n := range 5 {
		datagram := make([]byte, 2048)
		length, _, err := socket.ReadFrom(datagram)
		require.NoError(t, err)
		assert.Equal(t, id(n), parseSyslog(t, string(datagram[:length])).ID)
	}
}

func TestTheLongestHeaderLeavesRoomForAnyEvent(t *testing.T) {
	s := &syslogTransport{target: &target{host: strings.Repeat("h", 255)}}
	event := &format.Event{Finding: finding(0)}
	event.Time = time.Unix(0, 1000)
	header, _, _ := strings.Cut(string(s.message(event, minSyslogMessage)), "{")
	const longerPID = 9
	assert.LessOrEqual(t, len(header)+longerPID+format.MinLimit, int(minSyslogMessage))
}
