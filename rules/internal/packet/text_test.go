package packet

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTraitsSeeEveryByteAtEveryPlace(t *testing.T) {
	const length = 19
	for value, want := range byteTraits {
		for place := range length {
			text := bytes.Repeat([]byte("a"), length)
			text[place] = byte(value)
			require.Equal(t, want, TraitsOf(text), "byte %#x at %d", value, place)
		}
	}
}
