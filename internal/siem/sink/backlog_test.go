package sink

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/siem/spool"
)

func newSpooledBacklog(t *testing.T, path string) *backlog {
	dir, err := spool.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, dir.Close()) })
	disk, err := dir.Create()
	require.NoError(t, err)
	return &backlog{disk: disk, maxMemory: 1 << 20, maxDisk: 1 << 20}
}

func TestRecordsOnTheirWayToTheSpoolCountOnce(t *testing.T) {
	const records, size = 40, 10_000
	b := newSpooledBacklog(t, t.TempDir())
	b.disk.LimitSegments(size) // so that the move takes many writes
	for range records {
		require.Empty(t, b.push(record{line: make([]byte, size-spool.Overhead)}))
	}

	moved := make(chan error, 1)
	go func() { moved <- b.moveToSpool(makeNoRoom) }()
	for done := false; !done; {
		done = len(moved) > 0
		inMemory, onDisk, bytes := b.usage()
		require.Equal(t, [2]int64{records, records * size}, [2]int64{inMemory + onDisk, bytes})
	}
	require.NoError(t, <-moved)
}

func TestAFailureThatIsCuredLeavesNoRecordInMemory(t *testing.T) {
	path := filepath.Join(t.TempDir(), "spool")
	b := newSpooledBacklog(t, path)
	require.Empty(t, b.push(record{line: []byte("{}")}))
	require.NoError(t, os.Rename(path, path+".aside"))
	require.NoError(t, os.WriteFile(path, nil, 0o600))

	failures := 0
	require.NoError(t, b.moveToSpool(func(error) bool {
		taken, err := b.take(1, nil)
		require.NoError(t, err)
		require.Empty(t, taken.Records)
		if failures++; failures == 2 {
			require.NoError(t, os.Remove(path))
			require.NoError(t, os.Rename(path+".aside", path))
		}
		return true
	}))
	inMemory, onDisk, _ := b.usage()
	require.Equal(t, []int64{2, 0, 1}, []int64{int64(failures), inMemory, onDisk})
}
