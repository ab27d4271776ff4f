package decode_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

var allVersions = []decode.Version{decode.V31, decode.V311, decode.V5, decode.UnknownVersion}

func randomText(r *rand.Rand) string {
	text := make([]byte, r.IntN(1<<r.IntN(8)))
	for i := range text {
		text[i] = byte(r.Uint32())
	}
	return string(text)
}

func randomProperties(r *rand.Rand) []encode.Property {
	all := []encode.Property{
		encode.Number(decode.PayloadFormat, 1), encode.Number(decode.TopicAlias, r.Uint32()),
		encode.Number(decode.MessageExpiry, r.Uint32()), encode.Number(decode.SubscriptionID, r.Uint32N(1<<28)),
		encode.Text(decode.CorrelationData, randomText(r)), encode.User(randomText(r), randomText(r)),
	}
	r.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all[:r.IntN(len(all))]
}

// randomPacket returns a packet that can be read, whatever else is wrong with it.
func randomPacket(r *rand.Rand, version decode.Version) encode.Packet {
	p := encode.Packet{
		Type: decode.Type(1 + r.IntN(int(decode.Disconnect))), Version: version, QoS: uint8(r.IntN(3)),
		ID: uint16(r.Uint32()), Properties: randomProperties(r), Filters: []encode.Filter{{Filter: randomText(r)}},
		Connect: encode.Connect{
			ClientID: randomText(r), Username: new(randomText(r)),
			Will: &encode.Will{Topic: randomText(r), Properties: randomProperties(r)},
		},
	}
	if p.Type == decode.Publish || r.IntN(3) == 0 {
		p.Type, p.Topic, p.Payload = decode.Publish, randomText(r), []byte(randomText(r))
	}
	return p
}

// checkSplits decodes the stream whole, byte by byte and in random pieces, and wants one result.
func checkSplits(t *testing.T, start decode.Decoder, stream []byte, r *rand.Rand) []result {
	t.Helper()
	d := start
	want := read(t, &d, stream, whole)
	for _, size := range []func() int{bytewise, func() int { return 1 + r.IntN(1<<r.IntN(7)) }} {
		split := start
		bounded := func() int {
			if limit := max(2*start.MaxHeader+64, decode.MaxPooled); split.Held() > limit {
				t.Fatalf("holds %d bytes of %x", split.Held(), stream)
			}
			return size()
		}
		require.Equal(t, want, read(t, &split, stream, bounded), "%x", stream)
		require.Equal(t, d.AtBoundary(), split.AtBoundary(), "%x", stream)
		require.Equal(t, d.Left(), split.Left(), "%x", stream)
	}
	return want
}

func TestAnySplitGivesThePacketsSent(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		version := allVersions[r.IntN(3)]
		var stream []byte
		sent := make([]encode.Packet, 5)
		for i := range sent {
			sent[i] = randomPacket(r, version)
			stream = append(stream, sent[i].Bytes()...)
		}
		got := checkSplits(t, decode.Decoder{Version: version}, stream, r)
		require.Len(t, got, len(sent))
		for i, p := range sent {
			require.Equal(t, []any{p.Type, decode.Fault{}, p.Topic, string(p.Payload)},
				[]any{got[i].Type, got[i].Fault, got[i].Topic, got[i].Payload})
		}
	}
}

func TestAnySplitGivesTheSameFaults(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 500 {
		version := allVersions[r.IntN(len(allVersions))]
		stream := append(randomPacket(r, version).Bytes(), randomPacket(r, version).Bytes()...)
		for range r.IntN(3) {
			stream[r.IntN(1+r.IntN(len(stream)))] = byte(r.Uint32())
		}
		checkSplits(t, decode.Decoder{Version: version, MaxHeader: r.IntN(3) * r.IntN(40)}, stream, r)
	}
}

func FuzzDecoder(f *testing.F) {
	r := rand.New(rand.NewPCG(5, 6))
	for i := range 30 {
		f.Add(randomPacket(r, allVersions[i%3]).Bytes(), uint8(i%3), uint8(i%2*i))
	}
	for _, c := range faulty {
		f.Add(unhex(f, c.packet), uint8(c.version-decode.V31), uint8(0))
	}
	f.Fuzz(func(t *testing.T, stream []byte, version, maxHeader uint8) {
		d := decode.Decoder{Version: allVersions[version%4], MaxHeader: int(maxHeader)}
		if maxHeader == 0 {
			d.MaxHeader = decode.DefaultMaxHeader
		}
		checkSplits(t, d, stream, rand.New(rand.NewPCG(uint64(version), uint64(len(stream)))))
	})
}
