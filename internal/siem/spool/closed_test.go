package spool

import (
	"io/fs"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestALateWriterChangesNothingForTheNextProcess(t *testing.T) {
	path, records := t.TempDir(), [][]byte{[]byte("one")}
	old, err := Open(path)
	require.NoError(t, err)
	late, err := old.Create()
	require.NoError(t, err)
	_, err = late.Append(records)
	require.NoError(t, err)
	batch, err := late.Peek(10, 1000)
	require.NoError(t, err)
	require.NoError(t, old.Close())

	assert.ErrorIs(t, late.Commit(batch), fs.ErrClosed)
	_, err = late.Append(records)
	assert.ErrorIs(t, err, fs.ErrClosed)

	next, err := Open(path)
	require.NoError(t, err)
	defer func() { require.NoError(t, next.Close()) }()
	queues, err := next.Queues()
	require.NoError(t, err)
	batch, err = queues[0].Peek(10, 1000)
	require.NoError(t, err)
	assert.Equal(t, records, batch.Records)
}
