package sink

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func idsInFile(t *testing.T, path string) (list []string) {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	for line := range strings.Lines(string(content)) {
		list = append(list, parseEvent(t, []byte(line)).ID)
	}
	return list
}

func TestAFileRotatesBySize(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "out")
	set := open(t, Options{Sinks: sinks("file:" + path + "?max_size=2000&keep=2")})
	offer(set, 0, 40)
	require.NoError(t, drain(t, set))
	var kept []string
	for _, name := range []string{path + ".2", path + ".1", path} {
		info, err := os.Stat(name)
		require.NoError(t, err)
		assert.LessOrEqual(t, info.Size(), int64(2000))
		kept = append(kept, idsInFile(t, name)...)
	}
	assert.Equal(t, ids(40-len(kept), 40), kept)
	assert.NoFileExists(t, path+".3")
}

func TestAMovedFileIsOpenedAnew(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "out")
	set := open(t, Options{Sinks: sinks("file:" + path)})
	offer(set, 0, 2)
	await(t, "two lines", func() bool { return set.Stats()[0].Delivered == 2 })
	require.NoError(t, os.Rename(path, path+".old"))
	set.Reopen()
	offer(set, 2, 3)
	require.NoError(t, drain(t, set))
	assert.Equal(t, ids(0, 2), idsInFile(t, path+".old"))
	assert.Equal(t, ids(2, 3), idsInFile(t, path))
}

func TestALineLeftUnfinishedSpoilsNoOther(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "out")
	require.NoError(t, os.WriteFile(path, []byte(`{"time":`), 0o600))
	require.NoError(t, probe(t, Config{URL: "file:" + path}).Err)
	assert.Regexp(t, `^\{"time":\n\{"time":.*"kind":"test".*\}\n$`, readTree(t, path))
}
