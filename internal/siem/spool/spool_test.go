package spool

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// reopen opens the one queue of a spool, as a new process would after a crash.
func reopen(t *testing.T, path string) *Queue {
	t.Helper()
	dir, err := Open(path)
	require.NoError(t, err)
	defer func() { require.NoError(t, dir.lock.Close()) }()
	queues, err := dir.Queues()
	require.NoError(t, err)
	if len(queues) > 0 {
		return queues[0]
	}
	queue, err := dir.Create()
	require.NoError(t, err)
	return queue
}

func add(t *testing.T, q *Queue, texts ...string) {
	t.Helper()
	var records [][]byte
	for _, text := range texts {
		records = append(records, []byte(text))
	}
	written, err := q.Append(records)
	require.NoError(t, err)
	require.Len(t, records, written)
}

func take(t *testing.T, q *Queue, most int) (texts []string, damaged int) {
	t.Helper()
	for q.Len() > 0 && len(texts) < most {
		batch, err := q.Peek(most-len(texts), 1<<16)
		require.NoError(t, err)
		require.NoError(t, q.Commit(batch))
		for _, record := range batch.Records {
			texts = append(texts, string(record))
		}
		damaged += batch.Damaged
	}
	return texts, damaged
}

func TestRecordsOutliveRestartsInOrder(t *testing.T) {
	path := t.TempDir()
	var want, got []string
	for run := range 5 {
		q := reopen(t, path)
		require.EqualValues(t, len(want)-len(got), q.Len())
		var records []string
		for i := range 300 {
			records = append(records, fmt.Sprint(run, i, strings.Repeat("x", 5000)))
		}
		add(t, q, records...)
		texts, _ := take(t, q, []int{0, 250, 650, 1, 599}[run])
		want, got = append(want, records...), append(got, texts...)
		require.NoError(t, q.Sync())
	}
	assert.True(t, slices.Equal(want, got))
	q := reopen(t, path)
	assert.Zero(t, q.Size())
	assert.NoFileExists(t, q.segmentPath(1))
}

func TestATornRecordCostsOnlyItself(t *testing.T) {
	for cut := 2; cut < Overhead+len("two"); cut++ {
		path := t.TempDir()
		q := reopen(t, path)
		add(t, q, "one", "two")
		require.NoError(t, os.Truncate(q.segmentPath(1), q.Size()-int64(cut)))
		q = reopen(t, path)
		add(t, q, "three")
		texts, damaged := take(t, q, 9)
		assert.Equal(t, []string{"one", "three"}, texts)
		assert.Equal(t, 1, damaged)
	}
}

func TestAnAlteredRecordCostsOnlyItself(t *testing.T) {
	q := reopen(t, t.TempDir())
	add(t, q, "one", "two", "three")
	content, err := os.ReadFile(q.segmentPath(1))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(q.segmentPath(1), []byte(strings.Replace(string(content), "two", "tw0", 1)), fileMode))
	texts, damaged := take(t, q, 9)
	assert.Equal(t, []string{"one", "three"}, texts)
	assert.Equal(t, 1, damaged)
}

func TestADeletedSegmentIsCountedAndPassed(t *testing.T) {
	q := reopen(t, t.TempDir())
	add(t, q, "one", "two")
	require.NoError(t, os.Remove(q.segmentPath(1)))
	_, err := q.Append([][]byte{[]byte("three")})
	require.Error(t, err)
	add(t, q, "three")
	texts, damaged := take(t, q, 9)
	assert.Equal(t, []string{"three"}, texts)
	assert.Equal(t, 2, damaged)
}

func TestADamagedCursorRepeatsAndLosesNothing(t *testing.T) {
	path := t.TempDir()
	q := reopen(t, path)
	add(t, q, "one", "two")
	take(t, q, 1)
	require.NoError(t, os.WriteFile(filepath.Join(q.Path(), cursorName), []byte("00000000 9 9 9\n"), fileMode))
	texts, _ := take(t, reopen(t, path), 9)
	assert.Equal(t, []string{"one", "two"}, texts)
}

func TestLabelAndLossesAreKept(t *testing.T) {
	path := t.TempDir()
	q := reopen(t, path)
	require.NoError(t, q.SetLabel([]byte("for the SIEM")))
	require.NoError(t, q.SetLost(7))
	q = reopen(t, path)
	assert.Equal(t, "for the SIEM", string(q.Label()))
	assert.EqualValues(t, 7, q.Lost())
}

func TestASecondUserIsRefused(t *testing.T) {
	path := t.TempDir()
	first, err := Open(path)
	require.NoError(t, err)
	_, err = Open(path)
	require.ErrorIs(t, err, ErrLocked)
	require.NoError(t, first.Close())
	reopen(t, path)
}

func TestAnotherVersionIsRefused(t *testing.T) {
	path := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(path, "VERSION"), []byte("mqttwarden spool 2\n"), fileMode))
	_, err := Open(path)
	assert.ErrorContains(t, err, `its format is "mqttwarden spool 2"`)
}

func TestBatchesAreReadAheadAndCommittedInOrder(t *testing.T) {
	path := t.TempDir()
	q := reopen(t, path)
	var held []Batch
	var got []string
	for n := range 30 {
		add(t, q, fmt.Sprintf("%02d%s", 2*n, strings.Repeat("x", maxSegmentBytes/8)), fmt.Sprintf("%02d", 2*n+1))
		batch, err := q.Peek(2, maxSegmentBytes, held...)
		require.NoError(t, err)
		for _, record := range batch.Records {
			got = append(got, string(record[:2]))
		}
		if held = append(held, batch); len(held) > 12 {
			require.NoError(t, q.Commit(held[0]))
			held = held[1:]
		}
	}
	assert.Len(t, slices.Compact(got), 60)
	assert.True(t, slices.IsSorted(got))
	rest, damaged := take(t, reopen(t, path), 100)
	assert.Equal(t, []any{24, "36", 0}, []any{len(rest), rest[0][:2], damaged})
}
