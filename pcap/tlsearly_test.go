package pcap

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/capture/synth"
)

func tlsRecord(kind byte, body []byte) []byte {
	return slices.Concat([]byte{kind, 3, 3}, u16(len(body)), body)
}

func handshakeMessage(kind byte, parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	return slices.Concat([]byte{kind, 0}, u16(len(body)), body)
}

// sealer writes TLS 1.3 records under a secret of equal bytes, since crypto/tls sends no early data.
func sealer(t testing.TB, secret byte) func(kind byte, content []byte) []byte {
	expand := func(label string, size int) []byte {
		key, err := hkdf.Expand(sha256.New, bytes.Repeat([]byte{secret}, 32), fmt.Sprintf("\x00%c%ctls13 %s\x00", size, 6+len(label), label), size)
		require.NoError(t, err)
		return key
	}
	block, err := aes.NewCipher(expand("key", 16))
	require.NoError(t, err)
	aead, err := cipher.NewGCM(block)
	require.NoError(t, err)
	var seq byte
	return func(kind byte, content []byte) []byte {
		nonce, header := expand("iv", 12), slices.Concat([]byte{recordData, 3, 3}, u16(len(content)+1+aead.Overhead()))
		nonce[11] ^= seq
		seq++
		return append(header, aead.Seal(nil, nonce, append(slices.Clip(content), kind), header)...)
	}
}

func secretLine(label string, secret byte) string {
	return fmt.Sprintf("%s %x %x\n", label, make([]byte, 32), bytes.Repeat([]byte{secret}, 32))
}

var (
	plainHello   = tlsRecord(recordHandshake, handshakeMessage(clientHello, unhex("0303"), make([]byte, 32), unhex("00"+"00021301"+"0100"+"0000")))
	earlyHello   = tlsRecord(recordHandshake, handshakeMessage(clientHello, unhex("0303"), make([]byte, 32), unhex("00"+"00021301"+"0100"+"0004002a0000")))
	serversHello = tlsRecord(recordHandshake, handshakeMessage(serverHello, unhex("0303"), make([]byte, 32), unhex("00"+"1301"+"00"+"0006002b00020304")))
	trafficKeys  = secretLine("CLIENT_TRAFFIC_SECRET_0", 1) + secretLine("SERVER_TRAFFIC_SECRET_0", 2)
)

func TestEarlyDataCountsOnlyIfItWasAccepted(t *testing.T) {
	for _, accept := range []bool{true, false} {
		segments := record(t, func(c *synth.Capture) {
			up, down, early, unlogged := sealer(t, 1), sealer(t, 2), sealer(t, 3), sealer(t, 4)
			conn := c.Dial(deviceAddr, withPort(brokerAddr, 8883))
			conn.Send(client, earlyHello)
			conn.Send(client, early(recordData, connect("dev1")))
			conn.Send(broker, append(slices.Clip(serversHello), unlogged(recordHandshake, []byte("finished"))...))
			conn.Send(client, early(recordData, publish(1, "a")))
			if accept {
				conn.Send(broker, down(recordData, connack))
				conn.Send(client, early(recordHandshake, handshakeMessage(endOfEarlyData)))
			}
			conn.Send(client, unlogged(recordHandshake, []byte("finished")))
			if !accept {
				conn.Send(client, up(recordData, append(connect("dev1"), publish(1, "a")...)))
				conn.Send(broker, down(recordData, connack))
			}
			conn.Send(broker, down(recordData, puback(1)))
			conn.Send(client, up(recordData, ping))
			conn.Send(client, up(recordData, connect("dev2")))
		})
		keyLog := trafficKeys + secretLine("CLIENT_EARLY_TRAFFIC_SECRET", 3)
		for name, reform := range tcpForms {
			o := analyzeSegments(t, withKeys(keyLog), reform(segments))
			assert.Equal(t, secondConnect, o.verdicts(), "%t %s", accept, name)
			assert.EqualValues(t, 6, o.Packets, "%t %s", accept, name)
			assert.Empty(t, o.NotInspected, "%t %s", accept, name)
		}
		o := analyzeSegments(t, withKeys(trafficKeys), segments)
		assert.Equal(t, secondConnect, o.verdicts(), "with no secret it is a gap")
		assert.NotZero(t, o.omitted()["gaps"])
		for lost := 5; lost < len(segments)-6; lost++ {
			o := analyzeSegments(t, withKeys(keyLog), slices.Delete(slices.Clone(segments), lost, lost+1))
			assert.Subset(t, secondConnect, o.verdicts(), "%t without segment %d", accept, lost)
			assert.LessOrEqual(t, len(o.findings), 1)
		}
	}
}
