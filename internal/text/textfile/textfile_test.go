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
