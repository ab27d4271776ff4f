package proxy

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"encoding/hex"
	"io"
	"net"
	"regexp"
	"slices"
	"testing"

	"github.com/gobwas/ws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/rules"
)

const (
	alertRecord     = 21
	handshakeRecord = 22
	dataRecord      = 23
)

// sealer makes a TLS 1.3 client's records, also those that crypto/tls never sends.
type sealer struct {
	t        *testing.T
	secret   []byte
	sequence uint64
}

func (s *sealer) derive(label string, size int) []byte {
	label = "tls13 " + label
	key, err := hkdf.Expand(sha256.New, s.secret, string([]byte{0, byte(size), byte(len(label))})+label+"\x00", size)
	require.NoError(s.t, err)
	return key
}

func (s *sealer) record(kind byte, content []byte) []byte {
	block, err := aes.NewCipher(s.derive("key", 16))
	require.NoError(s.t, err)
	aead, err := cipher.NewGCM(block)
	require.NoError(s.t, err)
	nonce := s.derive("iv", 12)
	binary.BigEndian.PutUint64(nonce[4:], binary.BigEndian.Uint64(nonce[4:])^s.sequence)
	s.sequence++
	header := binary.BigEndian.AppendUint16([]byte{dataRecord, 3, 3}, uint16(len(content)+1+aead.Overhead()))
	return aead.Seal(slices.Clone(header), nonce, append(slices.Clone(content), kind), header)
}

// keyUpdate asks for an answer, and comes in two records.
func (s *sealer) keyUpdate() []byte {
	records := slices.Concat(s.record(handshakeRecord, []byte{24, 0}), s.record(handshakeRecord, []byte{0, 1, 1}))
	s.secret, s.sequence = s.derive("traffic upd", sha256.Size), 0
	return records
}

// lastFlight keeps back the end of a client's handshake.
type lastFlight struct {
	net.Conn
	writes int
	kept   []byte
}

func (f *lastFlight) Write(p []byte) (int, error) {
	if f.writes++; f.writes == 1 {
		return f.Conn.Write(p)
	}
	f.kept = append(f.kept, p...)
	return len(p), nil
}

// sealedSession returns a device that reads with crypto/tls, and writes to its socket with a sealer. Its CONNECT
// and the start of a PINGREQ arrive with the end of its handshake, so the proxy's handshake reads ahead.
func (r *rig) sealedSession() (device, broker *peer, s *sealer) {
	var keys bytes.Buffer
	config := cheaply(r.ca.ClientConfig())
	config.KeyLogWriter, config.ClientSessionCache = &keys, tls.NewLRUClientSessionCache(1)
	device = r.dialTCP()
	flight := &lastFlight{Conn: device.tcp}
	conn := tls.Client(flight, config)
	require.NoError(r.t, device.secure(conn))
	if conn.ConnectionState().CipherSuite != tls.TLS_AES_128_GCM_SHA256 {
		r.t.Skip("this processor has no AES")
	}
	secret, err := hex.DecodeString(regexp.MustCompile(`CLIENT_TRAFFIC_SECRET_0 \w+ (\w+)`).FindStringSubmatch(keys.String())[1])
	require.NoError(r.t, err)
	s = &sealer{t: r.t, secret: secret}
	first, second := s.record(dataRecord, cleanConnect), s.record(dataRecord, ping)
	device.sendRaw(flight.kept, first, second[:3])
	broker = r.accept()
	broker.expect(cleanConnect)
	pass(broker, device, connack)
	device.sendRaw(second[3:])
	broker.expect(ping)
	return device, broker, s
}

func (p *peer) sendRaw(parts ...[]byte) {
	p.t.Helper()
	_, err := p.tcp.Write(slices.Concat(parts...))
	require.NoError(p.t, err)
}

func onSealedSessions(t *testing.T, test func(r *rig, device, broker *peer, s *sealer)) {
	onPaths(t, onBothTransports(tlsToPlain), func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor).start()
		device, broker, s := r.sealedSession()
		test(r, device, broker, s)
	})
}

func TestRecordsAndKeyUpdatesAtEverySplit(t *testing.T) {
	onSealedSessions(t, func(r *rig, device, broker *peer, s *sealer) {
		for split, size := 0, 1; split < size; split++ {
			// The first record shows that the proxy has read up to the split.
			first, rest := s.record(dataRecord, ping), slices.Concat(s.keyUpdate(), s.record(dataRecord, nil), s.record(dataRecord, ping))
			size = len(rest)
			device.sendRaw(first, rest[:split])
			broker.expect(ping)
			device.sendRaw(rest[split:])
			broker.expect(ping)
			pass(broker, device, pong, pong)
		}
		assert.Empty(r.t, r.found())
	})
}

func TestMoreRecordsThanOneTurnTakes(t *testing.T) {
	onSealedSessions(t, func(r *rig, device, broker *peer, s *sealer) {
		packet := bulk(0, 2000)
		var wire []byte
		for i := range packet {
			wire = append(wire, s.record(dataRecord, packet[i:i+1])...)
		}
		device.sendRaw(wire, s.record(alertRecord, []byte{1, 0}))
		assert.Equal(r.t, packet, broker.rest())
	})
}

func TestKeyUpdateIsAnsweredBehindABacklog(t *testing.T) {
	onSealedSessions(t, func(r *rig, device, broker *peer, s *sealer) {
		packet := bulk(0, 50_000)
		stop := r.stall(rules.Broker, broker, packet)
		device.sendRaw(s.record(dataRecord, ping), s.keyUpdate(), s.record(dataRecord, ping))
		drain(device, broker, packet, stop)
		broker.expect(ping, ping)
		pass(broker, device, ping[1:])
	})
}

func TestAKeyUpdateThatCannotBeAnsweredLosesNothing(t *testing.T) {
	onSealedSessions(t, func(_ *rig, device, broker *peer, s *sealer) {
		broker.finish()
		device.expectEOF()
		device.sendRaw(s.keyUpdate(), s.record(dataRecord, disconnect))
		broker.expect(disconnect)
	})
}

func TestWhatFollowsACloseNotifyCausesNoReset(t *testing.T) {
	onSealedSessions(t, func(r *rig, device, broker *peer, s *sealer) {
		device.sendRaw(s.record(dataRecord, disconnect), s.record(alertRecord, []byte{1, 0}), noise())
		assert.Equal(r.t, disconnect, broker.rest())
		pass(broker, device, bulk(0, 100_000))
		broker.finish()
		device.expectEOF()
		r.awaitOpen(0)
	})
}

func TestBytesAheadOfABadOrCutRecordPass(t *testing.T) {
	for name, spoil := range map[string]func([]byte) []byte{
		"cut": func(record []byte) []byte { return record[:9] },
		"bad": func(record []byte) []byte { record[9]++; return record },
	} {
		t.Run(name, func(t *testing.T) {
			onSealedSessions(t, func(r *rig, device, broker *peer, s *sealer) {
				device.sendRaw(s.record(dataRecord, reading(1, false)), spoil(s.record(dataRecord, ping)))
				require.NoError(r.t, device.tcp.CloseWrite())
				assert.Equal(r.t, reading(1, false), broker.rest())
				broker.finish()
				r.awaitOpen(0)
			})
		})
	}
}

func TestFramesThatComeWithAHandshakePass(t *testing.T) {
	onPaths(t, onBothTransports(wsPath, wssPath), func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor).start()
		device, toProxy, toDevice := r.dialTCP(), &framed{masks: true}, &framed{}
		if schemes[p.listen].secure {
			require.NoError(t, device.secure(tls.Client(device.tcp, cheaply(r.ca.ClientConfig()))))
		}
		const headers = "Host: a\r\nUpgrade: websocket\r\nSec-WebSocket-Protocol: mqtt\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: a\r\n\r\n"
		packet := bulk(0, 5000)
		device.send(upgradeStart, []byte(headers), toProxy.frame(ws.OpBinary, true, cleanConnect), toProxy.frame(ws.OpBinary, true, packet))

		broker := acceptTCP(t, r.broker)
		if schemes[p.upstream].secure {
			require.NoError(t, broker.secure(tls.Server(broker.tcp, r.brokerTLS)))
		}
		answer := &recorded{Reader: broker.duplex}
		_, err := ws.Upgrader{Protocol: func([]byte) bool { return true }}.Upgrade(answer)
		require.NoError(t, err)
		broker.send(answer.output.Bytes(), toDevice.frame(ws.OpBinary, true, connack), toDevice.frame(ws.OpBinary, true, packet))
		toDevice.under, broker.duplex = broker.duplex, toDevice
		broker.expect(cleanConnect, packet)

		for head := []byte{}; !bytes.HasSuffix(head, []byte("\r\n\r\n")); {
			head = append(head, 0)
			_, err := io.ReadFull(device, head[len(head)-1:])
			require.NoError(t, err)
		}
		toProxy.under, device.duplex = device.duplex, toProxy
		device.expect(connack, packet)
	})
}

func TestTLSGetsOneRecordAtATime(t *testing.T) {
	record := func(size int) []byte {
		return append(binary.BigEndian.AppendUint16([]byte{dataRecord, 3, 3}, uint16(size)), noise()[:size]...)
	}
	wire := slices.Concat(record(300), record(0), record(2))
	for split := range wire {
		// The handshake has read up to the split.
		under := &socket{polled: true, unread: wire[split:]}
		r := tlsRecords{tlsUnder: under}
		r.follow(wire[:split])
		var ends []int
		for at := split; at < len(wire); ends = append(ends, at) {
			n, err := r.Read(make([]byte, len(wire)))
			require.NoError(t, err)
			at += n
		}
		require.Equal(t, slices.DeleteFunc([]int{5, 305, 310, 315, 317}, func(end int) bool { return end <= split }), ends)
	}
}

// It takes the turns of the whole process, so it runs alone.
func TestHandshakesWaitForTheirTurnAndOpenConnectionsDoNot(t *testing.T) {
	r := newRig(t, tlsPath, rules.Monitor).start()
	device, broker := r.session()
	for range cap(handshakeTurns) {
		handshakeTurns <- struct{}{}
	}
	late, done := tls.Client(r.dialTCP().tcp, cheaply(r.ca.ClientConfig())), make(chan error, 1)
	go func() { done <- late.Handshake() }()
	for range 100 {
		pass(device, broker, ping)
	}
	assert.Empty(t, done)
	for range cap(handshakeTurns) {
		<-handshakeTurns
	}
	assert.NoError(t, <-done)
}
