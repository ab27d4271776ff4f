package sink

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/siem/fold"
	"github.com/mqttwarden/mqttwarden/internal/siem/format"
	"github.com/mqttwarden/mqttwarden/internal/siem/spool"
	"github.com/mqttwarden/mqttwarden/rules"
)

func TestMain(m *testing.M) {
	testbed.RunParallel(4)
	goleak.VerifyTestMain(m)
}

func readTree(t *testing.T, folder string) (content string) {
	require.NoError(t, filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var file []byte
			file, err = os.ReadFile(path)
			content += string(file)
		}
		return err
	}))
	return content
}

func undelivered(t *testing.T, err error) *undeliveredError {
	t.Helper()
	missed, ok := errors.AsType[*undeliveredError](err)
	require.True(t, ok, "got %v", err)
	return missed
}

func TestAStalledSinkStallsNothingElse(t *testing.T) {
	t.Parallel()
	stalled, healthy := newWebhook(t, stall), newWebhook(t)
	set := open(t, Options{Sinks: sinks(stalled.URL+"?queue=4KiB&timeout=1h", healthy.URL)})
	offer(set, 0, 100)
	await(t, "the healthy sink", func() bool { return set.Stats()[1].Delivered == 100 })
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	assert.EqualValues(t, 100, undelivered(t, set.Close(ctx)).Lost)
	assert.Equal(t, ids(0, 100), healthy.ids())
}

func TestDropsAreCountedLoggedAndAnnounced(t *testing.T) {
	t.Parallel()
	for cause, options := range map[string]Options{
		"the queue is full": {Sinks: []Config{{Queue: 8 << 10}}},
		"the spool is full": {Sinks: []Config{{}}, SpoolDir: t.TempDir(), SpoolSize: 8 << 10},
	} {
		var logged testbed.Buffer
		r := downWebhook(t)
		options.Log, options.Sinks[0].URL = zerolog.New(&logged), r.URL+"?rules=second-connect"
		set := open(t, options)
		offer(set, 0, 100)
		stats := set.Stats()[0]
		assert.LessOrEqual(t, stats.QueuedBytes, uint64(8<<10))
		r.down.Store(false)
		assert.EqualValues(t, stats.Dropped, undelivered(t, drain(t, set)).Lost)
		assert.Len(t, r.ids(), 100-int(stats.Dropped))
		assert.EqualValues(t, stats.Dropped, r.sum(format.Loss))
		assert.Contains(t, r.events(format.Loss)[0].Message, cause)
		assert.Contains(t, logged.String(), cause)
	}
}

func TestSendWaitsForRoom(t *testing.T) {
	t.Parallel()
	for _, folder := range []string{"", t.TempDir()} {
		r := newWebhook(t, 500)
		set := open(t, Options{Sinks: sinks(r.URL + "?queue=4KiB"), SpoolDir: folder, SpoolSize: 16 << 10, DownTimeout: 30 * time.Second})
		for n := range 300 {
			set.Send(t.Context(), finding(n))
		}
		require.NoError(t, set.Close(t.Context()))
		assert.Equal(t, ids(0, 300), r.ids())
	}
}

func TestSendAndCloseGiveUpOnADeadReceiver(t *testing.T) {
	t.Parallel()
	set := open(t, Options{Sinks: sinks(downWebhook(t).URL + "?queue=4KiB&name=siem"), DownTimeout: 100 * time.Millisecond})
	for n := range 100 {
		set.Send(t.Context(), finding(n))
	}
	assert.EqualError(t, set.Close(t.Context()), "sink siem: could not deliver 100 events (0 kept in the spool, 100 lost): HTTP 503 Service Unavailable")
}

func TestFilters(t *testing.T) {
	t.Parallel()
	severe, only, except := newWebhook(t), newWebhook(t), newWebhook(t)
	set := open(t, Options{Sinks: sinks(severe.URL+"?min_severity=high", only.URL+"?rules=resend-new-id", except.URL+"?exclude_rules=resend-new-id")})
	minor := finding(1)
	minor.Severity, minor.Rule = rules.Medium, "resend-new-id"
	set.Offer(finding(0))
	set.Offer(minor)
	require.NoError(t, drain(t, set))
	assert.Equal(t, [][]string{ids(0, 1), ids(1, 2), ids(0, 1)}, [][]string{severe.ids(), only.ids(), except.ids()})
}

func loop(set *Set, from, to int) {
	for n := from; n < to; n++ {
		f := finding(n)
		f.ClientID = "looping"
		set.Offer(f)
	}
}

func TestFoldingIsOnUnlessASinkOptsOut(t *testing.T) {
	t.Parallel()
	siem, archive := newWebhook(t), newWebhook(t)
	set := open(t, Options{Sinks: sinks(siem.URL, archive.URL+"?fold=false")})
	loop(set, 0, 200)
	require.NoError(t, drain(t, set))
	assert.Equal(t, ids(0, 5), siem.ids())
	assert.Equal(t, 200-5, siem.sum(format.Folded))
	assert.Equal(t, ids(0, 200), archive.ids())
	assert.Empty(t, archive.events(format.Folded))
}

func TestACountGoesOutWithNoFurtherFinding(t *testing.T) {
	t.Parallel()
	r := newWebhook(t)
	set := open(t, Options{Sinks: sinks(r.URL), Fold: fold.Config{First: 1, Interval: 300 * time.Millisecond}})
	loop(set, 0, 50)
	await(t, "all to be counted", func() bool { return len(r.ids())+r.sum(format.Folded) == 50 })
	assert.NotEmpty(t, r.events(format.Folded))
}

func TestReloadKeepsWhatIsUndelivered(t *testing.T) {
	t.Parallel()
	old, moved, kept := downWebhook(t), newWebhook(t), downWebhook(t)
	set := open(t, Options{Sinks: sinks(old.URL+"?name=siem", kept.URL)})
	offer(set, 0, 10)
	require.ErrorContains(t, set.Reload(sinks("syslog://"), fold.Config{}), "malformed")
	offer(set, 10, 20)
	require.NoError(t, set.Reload(sinks(kept.URL+"?name=renamed", moved.URL+"?name=siem"), fold.Config{}))
	offer(set, 20, 30)
	kept.down.Store(false)
	require.NoError(t, drain(t, set))
	assert.Equal(t, ids(0, 30), moved.ids())
	assert.Equal(t, ids(0, 30), kept.ids())
	assert.Equal(t, "renamed", set.Stats()[0].Name)
}

func TestARemovedSinkFindsItsSpoolAgain(t *testing.T) {
	t.Parallel()
	var logged testbed.Buffer
	r, other := downWebhook(t), newWebhook(t)
	set := open(t, Options{Sinks: sinks(r.URL), SpoolDir: t.TempDir(), Log: zerolog.New(&logged), DownTimeout: 200 * time.Millisecond})
	offer(set, 0, 10)
	require.NoError(t, set.Reload(sinks(other.URL), fold.Config{}))
	assert.Contains(t, logged.String(), "a sink that is not configured")
	r.down.Store(false)
	require.NoError(t, set.Reload(sinks(other.URL, r.URL), fold.Config{}))
	require.NoError(t, drain(t, set))
	// The request that the removal cut short may still have been stored.
	assert.Equal(t, ids(0, 10), r.distinctIDs())
	assert.Empty(t, other.ids())
}

func TestTheSpoolFollowsRenamedAndReorderedSinks(t *testing.T) {
	t.Parallel()
	all, severe, folder := downWebhook(t), downWebhook(t), t.TempDir()
	set := open(t, Options{SpoolDir: folder, Sinks: sinks(all.URL+"?name=a", severe.URL+"?name=b&min_severity=critical")})
	critical := finding(10)
	critical.Severity = rules.Critical
	offer(set, 0, 10)
	set.Offer(critical)
	_, err := Open(Options{SpoolDir: folder})
	require.ErrorIs(t, err, spool.ErrLocked)
	missed := undelivered(t, closeNow(set))
	assert.Equal(t, [2]int64{11, 0}, [2]int64{missed.Spooled, missed.Lost})

	all.down.Store(false)
	severe.down.Store(false)
	for range 2 {
		require.NoError(t, drain(t, open(t, Options{SpoolDir: folder, Sinks: sinks(severe.URL+"?name=a", all.URL+"?name=b")})))
		assert.Subset(t, all.ids(), ids(0, 11))
		assert.Subset(t, ids(10, 11), severe.ids())
		assert.NotEmpty(t, severe.ids())
	}
	assert.NotContains(t, readTree(t, folder), "dev1", "nothing delivered stays on disk")
}

func TestDropsAreAnnouncedAfterARestart(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	set := open(t, Options{SpoolDir: folder, SpoolSize: 4 << 10, Sinks: sinks(downWebhook(t).URL + "?name=siem")})
	offer(set, 0, 50)
	lost := undelivered(t, closeNow(set)).Lost
	require.Positive(t, lost)
	r := newWebhook(t)
	require.NoError(t, drain(t, open(t, Options{SpoolDir: folder, Sinks: sinks(r.URL + "?name=siem")})))
	assert.Len(t, r.ids(), 50-int(lost))
	assert.EqualValues(t, lost, r.sum(format.Loss))
}

func TestAnUnwritableSpoolDoesNotStopDelivery(t *testing.T) {
	t.Parallel()
	var logged testbed.Buffer
	r, folder := newWebhook(t), t.TempDir()
	set := open(t, Options{SpoolDir: folder, Sinks: sinks(r.URL), Log: zerolog.New(&logged)})
	require.NoError(t, os.RemoveAll(folder))
	offer(set, 0, 20)
	require.NoError(t, drain(t, set))
	assert.Equal(t, ids(0, 20), r.ids())
	assert.Equal(t, 1, strings.Count(logged.String(), "cannot write to the spool"))
}

// Every later release must read testdata/spool-v1. It has a delivered finding, an undelivered one, a
// count, a torn record, and three drops that are not yet announced.
func TestASpoolOfVersion1IsDelivered(t *testing.T) {
	t.Parallel()
	r, folder := newWebhook(t), t.TempDir()
	require.NoError(t, os.CopyFS(folder, os.DirFS("testdata/spool-v1")))
	label, err := os.ReadFile(filepath.Join(folder, "queue-1", "label"))
	require.NoError(t, err)
	owner, err := resolve(Config{URL: "https://siem.example/hook?name=siem"})
	require.NoError(t, err)
	assert.Equal(t, string(label), string(owner.identity().label()), "its sink must still be recognised by its URL")

	set := open(t, Options{SpoolDir: folder, Sinks: sinks(r.URL + "?name=siem")})
	assert.ErrorContains(t, drain(t, set), "1 lost): their records in the spool were damaged")
	require.Equal(t, ids(1, 2), r.ids())
	assert.Equal(t, "dev1", r.events(format.Single)[0].ClientID)
	assert.Equal(t, 40, r.sum(format.Folded))
	assert.Equal(t, 4, r.sum(format.Loss))
}

// Release 0.1.0 wrote testdata/spool-0.1.0 while these sinks were down. Each has five findings and a
// count of three.
func TestASpoolOfTheFirstReleaseIsDelivered(t *testing.T) {
	t.Parallel()
	targets, err := resolveAll(sinks(
		"syslog://127.0.0.1",
		"syslog+tcp://127.0.0.1?format=cef",
		"syslog+tls://127.0.0.1",
		"splunk+https://127.0.0.1:8088?token_env=TOKEN&index=iot",
		"opensearch+http://127.0.0.1:9200?index=iot",
		"http://127.0.0.1:8080/hook?sig=1&rules=second-connect&min_severity=medium",
	), &Options{})
	require.NoError(t, err)
	folder := t.TempDir()
	require.NoError(t, os.CopyFS(folder, os.DirFS("testdata/spool-0.1.0")))
	stored := readTree(t, folder)

	// Those addresses are not ours to dial, so a webhook claims each backlog by its name.
	options, receivers := Options{SpoolDir: folder}, map[string]*receiver{}
	for _, each := range targets {
		assert.Contains(t, stored, string(each.identity().label()), "its sink must still be recognised by its settings")
		r := newWebhook(t)
		receivers[each.displayName], options.Sinks = r, append(options.Sinks, Config{URL: r.URL, Name: each.displayName})
	}
	require.NoError(t, drain(t, open(t, options)))
	for name, r := range receivers {
		assert.Len(t, r.distinctIDs(), 5, name)
		assert.Equal(t, 3, r.sum(format.Folded), name)
		assert.Empty(t, r.events(format.Loss), name)
	}
}

func TestAFullBacklogStillTakesKills(t *testing.T) {
	t.Parallel()
	for _, options := range []Options{{Sinks: []Config{{Queue: 8 << 10}}}, {Sinks: []Config{{}}, SpoolDir: t.TempDir(), SpoolSize: 8 << 10}} {
		r := downWebhook(t)
		options.Sinks[0].URL = r.URL
		set := open(t, options)
		offer(set, 0, 100)
		kill := finding(100)
		kill.Action = rules.Kill
		set.Offer(kill)
		r.down.Store(false)
		assert.Positive(t, undelivered(t, drain(t, set)).Lost)
		assert.Contains(t, r.ids(), kill.ID)
	}
}

func TestTheEnginesCountsKeepTotalsTrue(t *testing.T) {
	t.Parallel()
	siem, archive := newWebhook(t), newWebhook(t)
	set := open(t, Options{Sinks: sinks(siem.URL, archive.URL+"?fold=false")})
	for n := range 20 {
		f := finding(n)
		f.ClientID, f.Count, f.FirstTime = "looping", 10, f.Time
		set.Offer(f)
	}
	require.NoError(t, drain(t, set))
	assert.Equal(t, [2]int{200, 200}, [2]int{siem.sum(format.Folded), archive.sum(format.Folded)})
	assert.Len(t, siem.events(format.Folded), 6)
	assert.EqualValues(t, 150, set.Stats()[0].Folded)
}
