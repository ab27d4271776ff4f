package rules_test

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// The winner of a takeover judges the loser, whose own goroutine may be in any call.
func TestTakeoversAreJudgedAcrossGoroutines(t *testing.T) {
	var poison atomic.Int32
	engine, err := rules.New(rules.Options{Trail: 8, Report: func(f rules.Finding) {
		if f.Rule == "poison-message" {
			poison.Add(1)
		}
	}})
	require.NoError(t, err)
	e := &testEngine{Engine: engine, now: time.Unix(1_700_000_000, 0)}
	var group sync.WaitGroup
	done := make(chan struct{})
	for i := range 8 {
		c, at := e.connect(decode.V311, "dev1", false, i > 0), e.at()
		c.receive(again(publish(9, "boom")))
		group.Go(func() {
			for open := true; open; runtime.Gosched() {
				c.Deadline()
				c.Tick(at)
				select {
				case <-done:
					open = false
				default:
				}
			}
		})
		e.wait(20 * time.Second)
	}
	close(done)
	group.Wait()
	assert.EqualValues(t, 1, poison.Load())
}

func TestAnAnswerThatCrossesTheCloseShowsThatAMessageIsNoPoison(t *testing.T) {
	e := newTestEngine(t, rules.Options{})
	for range 10 {
		c := e.connect(decode.V311, "dev1", true, false)
		c.send(publish(1, "on"))
		c.End(rules.Client, e.at())
		c.receive(puback(1))
		c.hangUp()
		e.wait(time.Hour)
	}
	assert.Empty(t, e.findings)
}

// A proxy needs a moment to close a connection that it has killed, and the device may be back by then.
func TestAKilledConnectionIsNoRival(t *testing.T) {
	t.Parallel()
	e := newTestEngine(t, enforcing())
	var last *testConn
	for range 12 {
		c := e.connect(decode.V311, "dev1", true, false)
		if last != nil {
			last.Close(e.at())
		}
		require.True(t, c.send(connect("dev1", true)).Kill)
		e.wait(100 * time.Millisecond)
		last = c
	}
	assert.Equal(t, []string{"second-connect certain kill"}, slices.Compact(e.verdicts()))
}
