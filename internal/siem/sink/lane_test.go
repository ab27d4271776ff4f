package sink

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
	"github.com/mqttwarden/mqttwarden/rules"
)

// connected returns the nth of a row of activity events, all about one device. Their IDs are no finding's.
func connected(n int) *rules.Activity {
	f := finding(0)
	return &rules.Activity{
		Time: f.Time, ID: fmt.Sprintf("a%031x", n), Event: rules.Connect, Connect: &rules.Handshake{Answered: true, Accepted: true},
		Identity: rules.Identity{ClientID: f.ClientID, ClientAddr: f.ClientAddr, BrokerAddr: f.BrokerAddr},
	}
}

func offerActivity(set *Set, count int) {
	for n := range count {
		set.OfferActivity(connected(n))
	}
}

func (in *inbox) lost(rule string) (total int) {
	for _, event := range in.events(format.Loss) {
		if event.Rule == rule {
			total += int(event.Count)
		}
	}
	return total
}

func awaitSpooled(t *testing.T, set *Set) {
	await(t, "the spool", func() bool {
		return !slices.ContainsFunc(new((*set.sinks.Load())[0].lanes())[:], func(l *lane) bool {
			inMemory, _, _ := l.backlog.usage()
			return inMemory > 0 && l.backlog.disk != nil
		})
	})
}

func TestActivityGoesOnlyWhereItIsWantedPastFiltersAndFolding(t *testing.T) {
	t.Parallel()
	none, closes, all := newWebhook(t), newWebhook(t), newWebhook(t)
	set := open(t, Options{Sinks: sinks(none.URL, closes.URL+"?events=close,subscribe", all.URL+"?events=all&min_severity=critical&rules=id-zero")})
	offerActivity(set, 50)
	require.NoError(t, drain(t, set))
	assert.Zero(t, none.requests.Load()+closes.requests.Load())
	assert.Len(t, all.events(format.Activity), 50)
	stats := set.Stats()[2]
	assert.Equal(t, Stats{Name: stats.Name, Up: true, Activity: LaneStats{Delivered: 50}}, stats)
	assert.ErrorContains(t, Config{URL: all.URL + "?events=conect"}.Validate(), "unknown event")
}

func TestActivityCostsNoFindingItsRoom(t *testing.T) {
	t.Parallel()
	const room, events, findings = 64 << 10, 1000, 150
	for name, options := range map[string]Options{
		"queue": {Sinks: []Config{{Queue: room}}}, "spool": {Sinks: []Config{{}}, SpoolDir: t.TempDir(), SpoolSize: room},
	} {
		r := downWebhook(t)
		options.Sinks[0].URL = r.URL + "?events=all&batch=5"
		set := open(t, options)
		offerActivity(set, events)
		awaitSpooled(t, set)
		before := set.Stats()[0].Activity
		require.Greater(t, before.QueuedBytes, uint64(room*3/4), name)

		offer(set, 0, findings)
		awaitSpooled(t, set)
		await(t, "activity to give way", func() bool {
			stats := set.Stats()[0]
			return stats.QueuedBytes+stats.Activity.QueuedBytes <= room
		})
		r.down.Store(false)
		missed := undelivered(t, drain(t, set))
		stats := set.Stats()[0]
		assert.Equal(t, ids(0, findings), r.ids(), name)
		assert.Zero(t, int(stats.Dropped)+r.lost("findings-dropped"), name)
		assert.Greater(t, stats.Activity.Dropped, before.Dropped, name)
		lost := events - len(r.events(format.Activity))
		assert.Equal(t, []int{lost, lost, lost}, []int{int(stats.Activity.Dropped), r.lost("activity-dropped"), int(missed.Lost)}, name)
		assert.ErrorContains(t, missed, "activity events")
	}
}

func TestAFindingGoesAheadOfActivityThatTheReceiverPutsOff(t *testing.T) {
	t.Parallel()
	var busy atomic.Bool
	busy.Store(true)
	r := newReceiver(t, func(in *inbox, w http.ResponseWriter, request *http.Request, body []byte) {
		if busy.Load() && bytes.Contains(body, []byte(`"kind":"activity"`)) {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		acceptArray(t)(in, w, request, body)
	})
	// The pause after a failure is longer than the test waits.
	set := open(t, Options{Sinks: sinks(r.URL + "?events=all&batch=10"), SpoolDir: t.TempDir(), DownTimeout: 10 * time.Hour})
	offerActivity(set, 100)
	await(t, "a failure", func() bool { return set.Stats()[0].Retries > 0 })
	offer(set, 0, 1)
	await(t, "the finding", func() bool { return len(r.ids()) == 1 })
	busy.Store(false)
	offer(set, 1, 2)
	await(t, "the activity", func() bool { return set.Stats()[0].Activity.Delivered == 100 })
	for n, event := range r.events(format.Activity) {
		assert.Equal(t, connected(n).ID, event.ID)
	}
}

func TestActivityOutlivesARestartBesideASpoolOfVersion1(t *testing.T) {
	t.Parallel()
	r, folder := downWebhook(t), t.TempDir()
	require.NoError(t, os.CopyFS(folder, os.DirFS("testdata/spool-v1")))
	options := Options{SpoolDir: folder, Sinks: sinks(r.URL + "?name=siem&events=connect")}
	set := open(t, options)
	offerActivity(set, 20)
	require.ErrorContains(t, closeNow(set), "20 activity events (20 kept in the spool, 0 lost)")
	version, err := os.ReadFile(filepath.Join(folder, "VERSION"))
	require.NoError(t, err)
	assert.Equal(t, "mqttwarden spool 1\n", string(version))

	// The first receiver may yet get the request that the close cut short.
	r = newWebhook(t)
	options.Sinks = sinks(r.URL + "?name=siem&events=connect")
	require.ErrorContains(t, drain(t, open(t, options)), "their records in the spool were damaged")
	assert.Equal(t, ids(1, 2), r.ids())
	assert.Equal(t, 40, r.sum(format.Folded))
	assert.Len(t, r.events(format.Activity), 20)
	assert.Equal(t, format.Activity, r.stored[len(r.stored)-20].Kind, "the findings go first")
}

func TestACaptureLosesNeitherSortToASmallQueue(t *testing.T) {
	t.Parallel()
	for _, options := range []Options{{Sinks: []Config{{Queue: minQueue}}}, {Sinks: []Config{{}}, SpoolDir: t.TempDir(), SpoolSize: minQueue}} {
		r := newWebhook(t)
		options.Sinks[0].URL = r.URL + "?events=all"
		set := open(t, options)
		for n := range 300 {
			if set.SendActivity(t.Context(), connected(n)); n%30 >= 20 {
				set.Send(t.Context(), finding(n))
			}
		}
		require.NoError(t, set.Close(t.Context()))
		assert.Len(t, r.events(format.Activity), 300)
		assert.Len(t, r.ids(), 100)
	}
}

func TestAFilterMayNameASitesOwnRule(t *testing.T) {
	config := Config{URL: "syslog://127.0.0.1?rules=own-tree"}
	require.NoError(t, config.Validate("own-tree"))
	assert.ErrorContains(t, config.Validate("other"), "unknown rule")
}
