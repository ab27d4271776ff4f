package decode_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

// result is a copy of a packet that outlives the next call.
type result struct {
	Event          decode.Event
	Type           decode.Type
	Fault          decode.Fault
	Oversize       bool
	ID             uint16
	Topic, Payload string
	// Rest spells out every other field.
	Rest string
}

func whole() int    { return 1 << 30 }
func bytewise() int { return 1 }

// read decodes a stream in pieces of the given sizes. It spoils each piece afterwards, so that a
// decoder which kept a reference shows it.
func read(t require.TestingT, d *decode.Decoder, stream []byte, size func() int) []result {
	var results []result
	var payload []byte
	var p decode.Packet
	for len(stream) > 0 {
		piece := slices.Clone(stream[:min(size(), len(stream))])
		stream = stream[len(piece):]
		for rest := piece; ; {
			n, event := d.Next(rest, &p)
			rest = rest[n:]
			if event == decode.NeedMore {
				require.Zero(t, len(rest))
				break
			}
			if payload = append(payload, p.Payload...); event != decode.Piece {
				require.Equal(t, p.PayloadSize, len(payload))
				results, payload = append(results, resultOf(event, p, payload)), nil
			}
		}
		clear(piece)
	}
	return results
}

func resultOf(event decode.Event, p decode.Packet, payload []byte) result {
	p.Payload = nil
	return result{
		event, p.Type, p.Fault, p.Oversize, p.ID, string(p.Topic), string(payload),
		fmt.Sprint(p, listOf(p.Properties), listOf(p.Connect.WillProperties), filtersOf(p.Filters)),
	}
}

func publish(version decode.Version, payloadSize int, properties ...encode.Property) []byte {
	return encode.Packet{
		Type: decode.Publish, Version: version, QoS: 1, ID: 7, Topic: "plant/line-4/temperature",
		Properties: properties, Payload: bytes.Repeat([]byte{'x'}, payloadSize),
	}.Bytes()
}

func TestFirstConnectSetsTheVersion(t *testing.T) {
	var d decode.Decoder
	read(t, &d, slices.Concat(
		encode.Packet{Type: decode.Connect, Version: decode.V5}.Bytes(),
		encode.Packet{Type: decode.Connect, Version: decode.V31}.Bytes()), whole)
	assert.Equal(t, decode.V5, d.Version)
}

func TestVersionChangeWaitsForTheNextPacket(t *testing.T) {
	data := publish(decode.V311, 4)
	for cut := 1; cut < len(data); cut++ {
		d := decode.Decoder{Version: decode.V311}
		var p decode.Packet
		d.Next(data[:cut], &p)
		d.Version = decode.V5
		_, event := d.Next(data[cut:], &p)
		require.Equal(t, decode.Done, event)
		require.Equal(t, "plant/line-4/temperature", string(p.Topic), "cut at %d", cut)
		require.Equal(t, 4, p.PayloadSize, "cut at %d", cut)
	}
}

func TestLostFraming(t *testing.T) {
	for _, stream := range []string{"30 ffffffff 7f", "65 6c 6c6f"} {
		d := decode.Decoder{Version: decode.V311}
		got := read(t, &d, unhex(t, stream+"c0 00"), bytewise)
		require.Len(t, got, 1)
		assert.Equal(t, decode.Lost, got[0].Event)
		assert.False(t, d.AtBoundary())
		d.Reset()
		assert.Equal(t, decode.Pingreq, read(t, &d, unhex(t, "c0 00"), whole)[0].Type)
	}
}

func TestMemoryFollowsNeitherLengthNorPayload(t *testing.T) {
	for _, start := range []string{"30 ffffff7f 0001 61", "82 ffffff7f", "82 ffff1f 0001"} {
		d := decode.Decoder{Version: decode.V311}
		read(t, &d, unhex(t, start), whole)
		assert.LessOrEqual(t, d.Held(), decode.MaxPooled, start)
	}
	d := decode.Decoder{Version: decode.V311}
	data := publish(decode.V311, 1<<20)
	var p decode.Packet
	for piece := range slices.Chunk(data, 1000) {
		d.Next(piece, &p)
		require.LessOrEqual(t, d.Held(), decode.MaxPooled)
	}
	d.Next(nil, &p)
	assert.Zero(t, d.Held(), "an idle decoder holds nothing")
}

func TestOversizePacketIsSkipped(t *testing.T) {
	long := strings.Repeat("x", 100)
	stream := slices.Concat(
		publish(decode.V5, 10, encode.User("k", long)),
		encode.Packet{Type: decode.Subscribe, Version: decode.V5, Filters: []encode.Filter{{Filter: long}}}.Bytes(),
		publish(decode.V5, 1000))
	for _, size := range []func() int{whole, bytewise} {
		got := read(t, &decode.Decoder{Version: decode.V5, MaxHeader: 64}, stream, size)
		require.Len(t, got, 3)
		assert.Equal(t, []bool{true, true, false}, []bool{got[0].Oversize, got[1].Oversize, got[2].Oversize})
		assert.Equal(t, "plant/line-4/temperature", got[0].Topic)
		assert.EqualValues(t, 7, got[0].ID)
	}
}

func TestSkip(t *testing.T) {
	d := decode.Decoder{Version: decode.V311}
	var p decode.Packet
	data := publish(decode.V311, 10)
	d.Next(data[:5], &p)
	assert.False(t, d.Skip(1), "a header cannot be skipped")
	d.Next(data[5:len(data)-8], &p)
	partial, ok := d.Partial()
	assert.True(t, ok && partial == decode.Publish)
	assert.Equal(t, 8, d.Left())
	assert.False(t, d.Skip(9))
	assert.True(t, d.Skip(7))
	_, event := d.Next([]byte("x"), &p)
	assert.Equal(t, decode.Done, event)
	assert.True(t, d.AtBoundary())

	d.Next(data[:len(data)-8], &p)
	assert.True(t, d.Skip(8))
	_, ok = d.Partial()
	assert.True(t, d.AtBoundary() && !ok)
}

func drain(d *decode.Decoder, data []byte, p *decode.Packet) {
	for {
		n, event := d.Next(data, p)
		if event == decode.NeedMore {
			return
		}
		data = data[n:]
	}
}

func TestNoAllocation(t *testing.T) {
	stream := slices.Concat(publish(decode.V5, 64, encode.User("k", "v")), unhex(t, "40 02 0007 36 00 30 04 0009 6162"))
	d := decode.Decoder{Version: decode.V5}
	var p decode.Packet
	assert.Zero(t, testing.AllocsPerRun(100, func() { drain(&d, stream, &p) }))
	if !race.Enabled {
		assert.Zero(t, testing.AllocsPerRun(100, func() {
			for piece := range slices.Chunk(stream, 7) {
				drain(&d, piece, &p)
			}
		}))
	}
}

func BenchmarkNext(b *testing.B) {
	for _, c := range []struct {
		name    string
		version decode.Version
		packet  []byte
	}{
		{"puback", decode.V311, unhex(b, "40 02 0007")},
		{"publish-64B", decode.V311, publish(decode.V311, 64)},
		{"publish-64B-properties", decode.V5, publish(decode.V5, 64, encode.Number(decode.MessageExpiry, 60), encode.User("k", "v"))},
		{"publish-64KiB", decode.V311, publish(decode.V311, 64<<10)},
	} {
		b.Run(c.name, func(b *testing.B) {
			d := decode.Decoder{Version: c.version}
			var p decode.Packet
			b.SetBytes(int64(len(c.packet)))
			b.ReportAllocs()
			for b.Loop() {
				for segment := range slices.Chunk(c.packet, 1460) {
					drain(&d, segment, &p)
				}
			}
		})
	}
}

func TestLargeHeaderInSmallReadsIsCopiedSeldom(t *testing.T) {
	for _, size := range []int{6000, 60_000} {
		data := encode.Packet{Type: decode.Publish, Version: decode.V5, Topic: "a", Payload: []byte("text"), Properties: []encode.Property{
			encode.User("k", string(make([]byte, size))), encode.Number(decode.PayloadFormat, 1), encode.Number(decode.PayloadFormat, 0),
		}}.Bytes()
		var p decode.Packet
		d, copied := decode.Decoder{Version: decode.V5}, 0
		for i := range data {
			before := d.Memory()
			if d.Next(data[i:i+1], &p); d.Memory() != before {
				copied += i
			}
		}
		assert.Less(t, copied, 6*size)
		assert.GreaterOrEqual(t, d.Memory(), size)
		assert.True(t, p.Properties.MarksText(), "the first indicator counts")
		d.Next(nil, &p)
		assert.Zero(t, d.Memory())
	}
}
