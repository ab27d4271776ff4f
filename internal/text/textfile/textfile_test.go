package textfile

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAHugeFileIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "capture")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	require.NoError(t, os.Truncate(path, maxBytes+1))
	_, err := Read(path)
	assert.ErrorContains(t, err, path)
	assert.EqualError(t, errors.Unwrap(err), "it is larger than 16 MiB")
}

func TestOnlyAByteOrderMarkMeansUTF16(t *testing.T) {
	for _, raw := range []string{"aö\n", "\ufeffaö\r\n", "\xff\xfea\x00\xf6\x00\r\x00", "\xfe\xff\x00a\x00\xf6\x00\n"} {
		text, err := Decode([]byte(raw))
		require.NoError(t, err)
		assert.Equal(t, "aö\n", text)
	}
	for _, raw := range []string{"a\x00b\x00", "\x00a\x00b", "\xff\xfe\x00\x00a\x00\x00\x00"} {
		_, err := Decode([]byte(raw))
		assert.ErrorContains(t, err, "UTF-16 needs its byte-order mark")
	}
}

func TestBytesThatAreNotUTF8AreLeftForTheCallerToJudge(t *testing.T) {
	for _, raw := range []string{"gr\xf6\xdfe", "\ufeffgr\xf6\xdfe"} {
		text, err := Decode([]byte(raw))
		require.NoError(t, err)
		assert.Equal(t, "gr\xf6\xdfe", text)
	}
}
