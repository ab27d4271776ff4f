package scalar

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "500ms": 500 * time.Millisecond, "1.5s": 1500 * time.Millisecond, "2m": 2 * time.Minute,
		"1h30m": 90 * time.Minute, "7d": 7 * 24 * time.Hour, "2 S": 2 * time.Second,
	} {
		got, err := Duration(text)
		require.NoError(t, err)
		assert.Equal(t, want, got, text)
	}
	for text, want := range map[string]string{"2": "no unit", "-1s": "negative", "": "no time", "1,5s": "no time", "999999d": "no time"} {
		_, err := Duration(text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestSizes(t *testing.T) {
	var got Size
	for text, want := range map[string]Size{"65536": 65536, "512KiB": 512 << 10, "100MB": 100e6, "1 gib": 1 << 30} {
		require.NoError(t, got.UnmarshalText([]byte(text)))
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "-1", "1,5GB", "9EiB", "big"} {
		assert.ErrorContains(t, got.UnmarshalText([]byte(text)), "is no size", text)
	}
}

func TestTruthValues(t *testing.T) {
	for want, texts := range map[bool][]string{true: {"true", "Yes", "ON", "t", "1"}, false: {"False", "no", "off", "F", "0"}} {
		for _, text := range texts {
			got, err := Bool(text)
			require.NoError(t, err)
			assert.Equal(t, want, got, text)
		}
	}
	_, err := Bool("Maybe")
	assert.EqualError(t, err, `want true or false, not "Maybe"`)
}
