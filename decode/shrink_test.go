package decode_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

func TestShrinkKeepsTheFramingWhereverItFalls(t *testing.T) {
	long := encode.Packet{Type: decode.Publish, Version: decode.V311, Topic: strings.Repeat("t", 400), Payload: []byte("payload")}
	first := long.Bytes()
	data := slices.Concat(first, []byte{0xc0, 0})
	for at := 1; at < len(first); at++ {
		d := decode.Decoder{Version: decode.V311}
		var p decode.Packet
		var done []decode.Type
		feed := func(rest []byte) {
			for len(rest) > 0 {
				n, event := d.Next(rest, &p)
				if rest = rest[n:]; event == decode.Done {
					require.True(t, p.Readable())
					done = append(done, p.Type)
				}
			}
		}
		feed(data[:at])
		// The first call may only trade a large pooled buffer for one that fits.
		givenUp := d.Shrink(&p)
		if givenUp || d.Shrink(&p) {
			assert.True(t, p.Oversize && p.Size == len(first), at)
			done = append(done, p.Type)
		}
		assert.Less(t, d.Memory(), 1024, at)
		feed(data[at:])
		assert.Equal(t, []decode.Type{decode.Publish, decode.Pingreq}, done, at)
	}
}
