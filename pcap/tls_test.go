package pcap

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"math/big"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/cryptotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/capture/synth"
	"github.com/mqttwarden/mqttwarden/rules"
)

// tapped writes what a side sends into a capture.
type tapped struct {
	net.Conn
	from rules.Side
	mu   *sync.Mutex
	conn *synth.Conn
}

func (c tapped) Write(data []byte) (int, error) {
	c.mu.Lock()
	c.conn.Send(c.from, data)
	c.mu.Unlock()
	return c.Conn.Write(data)
}

type sayFunc func(from rules.Side, data []byte)

// recordTLS returns the segments and the key log of a conversation over crypto/tls.
func recordTLS(t testing.TB, version, suite uint16, talk func(c *synth.Capture, say sayFunc)) ([]segment, string) {
	if test, ok := t.(*testing.T); ok {
		// Now and then random ciphertext looks like a record's header, which misleads the search after a gap.
		cryptotest.SetGlobalRandom(test, 1)
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	config := &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}},
		MinVersion:   version, MaxVersion: version, CipherSuites: []uint16{suite}, InsecureSkipVerify: true,
		CurvePreferences: []tls.CurveID{tls.X25519},
	}
	var keyLog strings.Builder
	logged := config.Clone()
	logged.KeyLogWriter = &keyLog
	segments := record(t, func(c *synth.Capture) {
		conn, mu := c.Dial(deviceAddr, withPort(brokerAddr, 8883)), new(sync.Mutex)
		near, far := net.Pipe()
		defer func() { _, _ = near.Close(), far.Close() }()
		ends := [2]*tls.Conn{tls.Client(tapped{near, client, mu, conn}, logged), tls.Server(tapped{far, broker, mu, conn}, config)}
		talk(c, func(from rules.Side, data []byte) {
			read := make(chan error)
			go func() {
				_, err := io.ReadFull(ends[from.Peer()], make([]byte, len(data)))
				read <- err
			}()
			_, err := ends[from].Write(data)
			require.NoError(t, err)
			require.NoError(t, <-read)
		})
		conn.Close(client)
	})
	return segments, keyLog.String()
}

func bothFaults(c *synth.Capture, say sayFunc) {
	say(client, connect("dev1"))
	say(broker, connack)
	say(client, publish(1, strings.Repeat("x", 20_000)))
	say(broker, puback(1))
	say(client, publish(7, "open"))
	c.Wait(2 * time.Second)
	say(client, publish(8, "open"))
	say(client, connect("dev2"))
}

var (
	headlineFaults = []string{"resend-new-id suspected", "second-connect certain"}
	tlsKinds       = [][2]uint16{
		{tls.VersionTLS13, 0},
		{tls.VersionTLS12, tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256},
		{tls.VersionTLS12, tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384},
		{tls.VersionTLS12, tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256},
		{tls.VersionTLS12, tls.TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA},
		{tls.VersionTLS12, tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256},
	}
)

func withKeys(keyLog string) Options { return Options{KeyLog: strings.NewReader(keyLog)} }

func TestTLSIsDecryptedWithAKeyLog(t *testing.T) {
	for _, kind := range tlsKinds {
		segments, keyLog := recordTLS(t, kind[0], kind[1], bothFaults)
		for name, reform := range tcpForms {
			o := analyzeSegments(t, withKeys("# comment\r\n"+strings.TrimSpace(keyLog)), reform(segments))
			assert.Equal(t, headlineFaults, o.verdicts(), "%x %s", kind, name)
			assert.Empty(t, o.NotInspected, "%x %s", kind, name)
			assert.EqualValues(t, 1, o.Decrypted)
		}
	}
}

func TestAPcapngBringsItsOwnSecrets(t *testing.T) {
	segments, keyLog := recordTLS(t, tls.VersionTLS13, 0, bothFaults)
	file, section := form{file: "pcapng"}.encode(segments), len(ngSection(le))
	secrets := ngBlock(le, secretsBlock, words(le, 0x544c534b, int64(len(keyLog))), []byte(keyLog))
	assert.Equal(t, headlineFaults, analyzeFile(t, Options{}, slices.Insert(file, section, secrets...)).verdicts())
}

func TestUndecryptedTLSIsCountedByCause(t *testing.T) {
	secret := regexp.MustCompile(`(?m) [0-9a-f]{8}([0-9a-f]+)$`)
	for _, kind := range tlsKinds[:2] {
		segments, keyLog := recordTLS(t, kind[0], kind[1], bothFaults)
		for want, log := range map[string]string{"encrypted_flows": "", "undecrypted_flows": secret.ReplaceAllString(keyLog, " 00000000$1")} {
			o := analyzeSegments(t, withKeys(log), segments)
			assert.Equal(t, map[string]uint64{want: 1}, o.omitted())
			assert.Zero(t, o.Connections)
		}
		assert.Equal(t, map[string]uint64{"encrypted_flows": 1}, analyzeSegments(t, withKeys(keyLog), segments[12:]).omitted(), "no handshake")
	}
	segments, keyLog := recordTLS(t, tls.VersionTLS11, tls.TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA, bothFaults)
	assert.Equal(t, map[string]uint64{"unsupported_tls_flows": 1}, analyzeSegments(t, withKeys(keyLog), segments).omitted())
}

func TestDecryptionResumesAfterAnyLostSegment(t *testing.T) {
	for _, kind := range [][2]uint16{tlsKinds[0], tlsKinds[1], tlsKinds[4]} {
		segments, keyLog := recordTLS(t, kind[0], kind[1], func(_ *synth.Capture, say sayFunc) {
			say(client, connect("dev1"))
			say(broker, connack)
			for id := range uint16(4) {
				say(client, publish(id+1, fmt.Sprintf("%*d", int(3000>>(id*3)), id)))
				say(broker, puback(id+1))
			}
			say(client, connect("dev2"))
		})
		const hellos, lastPackets = 7, 9
		for lost := hellos; lost < len(segments)-lastPackets; lost++ {
			o := analyzeSegments(t, withKeys(keyLog), slices.Delete(slices.Clone(segments), lost, lost+1))
			assert.Equal(t, secondConnect, o.verdicts(), "%x without segment %d", kind, lost)
		}
	}
}

func TestALostOrLateAckIsFoundUnderTLSAndWebSocket(t *testing.T) {
	var ack int
	segments, keyLog := recordTLS(t, tls.VersionTLS13, 0, func(c *synth.Capture, say sayFunc) {
		say(client, []byte(upgradeRequest))
		say(broker, []byte(upgradeResponse))
		say(client, binaryFrame(client, connect("dev1")))
		say(broker, binaryFrame(broker, connack))
		say(client, binaryFrame(client, publish(7, "open")))
		ack = int(c.Frames())
		say(broker, binaryFrame(broker, puback(7)))
		c.Wait(3 * time.Second)
		say(client, binaryFrame(client, publish(8, "open")))
	})
	verdicts := func(segments []segment) []string { return analyzeSegments(t, withKeys(keyLog), segments).verdicts() }
	assert.Empty(t, verdicts(segments))

	lost := slices.Clone(segments)
	for i := ack; i < len(lost); i++ {
		if sentByClient(lost[i]) {
			lost[i].Ack = segments[ack].Seq
		}
	}
	assert.Equal(t, headlineFaults[:1], verdicts(lost))

	bare, twin := ack+1, segments[ack+2].at.time
	for ahead, want := range map[time.Duration][]string{0: headlineFaults[:1], 100 * time.Millisecond: headlineFaults[:1], time.Second: nil} {
		late := slices.Clone(segments)
		if late[bare].at.time = twin - int64(ahead); ahead == 0 {
			late = slices.Delete(late, bare, bare+1) // The copy brings the ACK.
		}
		assert.Equal(t, want, verdicts(late), ahead)
	}
}
