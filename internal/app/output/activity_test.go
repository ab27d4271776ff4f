package output

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/rules"
)

func connected(clientID string) rules.Activity {
	return rules.Activity{Event: rules.Connect, ID: clientID, Identity: rules.Identity{ClientID: clientID}, Connect: &rules.Handshake{}}
}

func watcher(o *Output) rules.Watcher { return o.EngineOptions().Observer.Watch(rules.Identity{}) }

func TestStandardOutputHasTheChosenEventsInOrder(t *testing.T) {
	for _, lossless := range []bool{false, true} {
		var stdout strings.Builder
		o := open(t, "format: json\nevents: [connect]", Options{Stdout: &stdout, Lossless: lossless})
		watcher(o).Activity(connected("a"))
		o.Report(finding("b"))
		watcher(o).Activity(rules.Activity{Event: rules.Close, Close: &rules.Ending{}})
		watcher(o).Activity(connected("c"))
		require.NoError(t, o.Close(t.Context()))
		assert.Regexp(t, `^.*"id":"a","kind":"activity".*\n.*"id":"b","rule".*\n.*"id":"c".*\n$`, stdout.String())
	}
}

func TestActivityIsOffUntilAReloadAsksForIt(t *testing.T) {
	assert.Nil(t, open(t, "", Options{Stdout: io.Discard, Lossless: true}).EngineOptions().Observer)

	var stdout strings.Builder
	o, file := open(t, "", Options{Stdout: &stdout}), filepath.Join(t.TempDir(), "sink.json")
	observer := o.EngineOptions().Observer.(rules.OptionalObserver)
	assert.False(t, observer.Observing())
	next, err := config.Parse("w.yaml", []byte("sinks: [{url: 'file:"+file+"', events: [all]}]"))
	require.NoError(t, err)
	require.NoError(t, o.Reload(next))
	assert.True(t, observer.Observing())
	watcher(o).Activity(connected("a"))
	require.NoError(t, o.Close(t.Context()))
	written, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Contains(t, string(written), `"event":"connect"`)
	assert.Empty(t, stdout.String())
}

func TestABlockedStdoutDropsActivityFirstAndCountsItApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stdout := &gate{opened: make(chan struct{})}
		o := open(t, "format: json\nevents: [all]\nlimits: {output_bytes: 40000}", Options{Stdout: stdout})
		for i := range 1000 {
			watcher(o).Activity(connected(fmt.Sprint("dev", i)))
		}
		synctest.Wait()
		for range 100 {
			o.Report(flagged("dev"))
		}
		synctest.Wait()
		close(stdout.opened)
		require.ErrorContains(t, o.Close(t.Context()), "activity events")
		text, stats := strings.Join(stdout.writes, ""), o.Stats().Stdout
		written := strings.Count(text, `"kind":"activity"`)
		assert.Equal(t, QueueStats{Written: 100, ActivityDropped: uint64(1000 - written)}, stats)
		assert.Greater(t, strings.Count(text[strings.LastIndex(text, `"rule"`):], `"kind":"activity"`), maxActivityAhead, "findings overtake a backlog")
	})
}

func TestAFullDispatcherDropsActivityAndNoFinding(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const room = 20
		var delivered []item
		dropped, resume := 0, make(chan struct{})
		d := startDispatcher(room*sizeOf(new(flagged("dev"))), receivers{
			deliver:         func(it item) { <-resume; delivered = append(delivered, it) },
			activityDropped: func(_ rules.Event, count int) { dropped += count },
		})
		for range 100 {
			d.offerActivity(new(connected("dev")))
			synctest.Wait()
		}
		for range room {
			d.offer(new(flagged("dev")))
		}
		close(resume)
		d.close()
		assert.Len(t, slices.DeleteFunc(delivered, func(it item) bool { return it.finding == nil }), room)
		assert.Equal(t, []int{99, 0}, []int{dropped, int(d.overflow())})
	})
}
