package rules_test

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// oneRecord is a Store for a single client.
type oneRecord struct {
	record        []byte
	stale, silent bool
	loaded        func([]byte, bool)
}

func (s *oneRecord) Claim(_ string, loaded func([]byte, bool)) func([]byte) {
	if s.loaded = loaded; !s.silent {
		loaded(s.record, !s.stale)
	}
	return func(record []byte) { s.record = record }
}

func node(t *testing.T, store *oneRecord, seed byte) *testEngine {
	t.Helper()
	options := enforcing()
	options.Store = store
	e := newTestEngine(t, options)
	e.SetSeed([16]byte{seed})
	return e
}

func unackedRecord(t *testing.T) []byte {
	t.Helper()
	store := new(oneRecord)
	c := node(t, store, 1).connect(decode.V311, "dev1", false, false)
	c.exchange(3)
	c.send(publish(7, "open"))
	c.hangUp()
	return store.record
}

func renumberOn(e *testEngine) []string {
	c := e.connect(decode.V311, "dev1", false, true)
	c.send(again(publish(8, "open")), encode.Packet{Type: decode.Disconnect})
	c.hangUp()
	return e.verdicts()
}

func TestRecordCarriesASessionToAnotherEngine(t *testing.T) {
	record := unackedRecord(t)
	assert.NotContains(t, string(record), "open")
	assert.NotContains(t, string(record), "dev1")

	assert.Equal(t, []string{"resend-new-id certain kill"}, renumberOn(node(t, &oneRecord{record: record}, 1)))
	assert.Equal(t, []string{"resend-new-id suspected flag"}, renumberOn(node(t, &oneRecord{record: record, stale: true}, 1)))
	assert.Empty(t, renumberOn(node(t, &oneRecord{record: record}, 2)), "hashes under another seed say nothing")
	for size := range record {
		assert.Empty(t, renumberOn(node(t, &oneRecord{record: record[:size]}, 1)), "cut to %d bytes", size)
	}
}

// Records outlive releases, so this file must always be read as it is now.
func TestRecordOfVersion1(t *testing.T) {
	record, err := os.ReadFile("testdata/session-record-v1.bin")
	require.NoError(t, err)
	assert.Equal(t, []string{"resend-new-id certain kill"}, renumberOn(node(t, &oneRecord{record: record}, 1)))
}

func TestACopyIsHeldForASlowStore(t *testing.T) {
	slow := func(t *testing.T, id uint16) *testConn {
		store := &oneRecord{record: unackedRecord(t), silent: true}
		c := node(t, store, 1).connect(decode.V311, "dev1", false, true)
		assert.False(t, c.send(publish(20, "new")).Hold)
		assert.Equal(t, rules.Verdict{Hold: true}, c.send(again(publish(id, "open"))))

		store.loaded(store.record, true)

		assert.Equal(t, 1, c.woke)
		assert.False(t, c.Tick(c.engine.at()))
		return c
	}
	t.Run("and stopped", func(t *testing.T) {
		c := slow(t, 8)
		assert.True(t, c.runTimer())
		assert.Equal(t, len(c.encode(publish(8, "open"))), c.Held())
	})
	t.Run("and let go if it is a correct re-send", func(t *testing.T) { assert.Zero(t, slow(t, 7).Held()) })
}

func TestDeadStoreKillsNobody(t *testing.T) {
	store := &oneRecord{silent: true}
	e := node(t, store, 1)
	e.leaveUnacked("dev1")
	store.loaded(nil, false)
	c := e.connect(decode.V311, "dev1", false, true)
	c.send(again(publish(8, "open")))

	assert.False(t, c.runTimer())

	assert.Zero(t, c.Held())
	assert.Equal(t, []string{"resend-new-id suspected flag"}, e.verdicts())
}

func TestConnectionsQuickerThanTheStoreAreJudged(t *testing.T) {
	store := &oneRecord{silent: true}
	node(t, store, 1).leaveUnacked("dev1")
	store.loaded(nil, true)

	e := node(t, store, 1)
	assert.Empty(t, renumberOn(e))
	store.loaded(store.record, true)

	assert.Equal(t, []string{"resend-new-id certain flag"}, e.verdicts())
}

func TestTheRecordIsWrittenWhenTheBrokerCloses(t *testing.T) {
	store := new(oneRecord)
	e := node(t, store, 1)
	c := e.connect(decode.V311, "dev1", false, false)
	c.send(publish(7, "open"))

	c.End(rules.Broker, e.at())

	assert.Equal(t, []string{"resend-new-id certain kill"}, renumberOn(node(t, store, 1)))
}

func TestATakeoverOnOneNodeDoesNotWaitForTheOldClose(t *testing.T) {
	store := new(oneRecord)
	e := node(t, store, 1)
	e.connect(decode.V311, "dev1", false, false).send(publish(7, "open"))
	store.silent = true
	c := e.connect(decode.V311, "dev1", false, true)
	c.send(again(publish(8, "open")))

	store.loaded(store.record, store.record != nil)

	assert.False(t, c.Tick(e.at()))
	assert.True(t, c.runTimer())
}

// Deadline takes no session's lock, so a takeover may change nothing that it reads. The race detector judges.
func TestDeadlineMayRunWhileAnotherConnectionTakesOver(t *testing.T) {
	e := node(t, new(oneRecord), 1)
	old := e.connect(decode.V311, "dev1", false, false)
	old.send(publish(7, "open"))
	deadline := make(chan time.Time)
	go func() { deadline <- old.Deadline() }()
	c := e.connect(decode.V311, "dev1", false, true)
	assert.False(t, (<-deadline).IsZero())
	assert.Equal(t, 1, c.State().InFlight[rules.Client])
}
