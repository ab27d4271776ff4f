package sink

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/siem/fold"
	"github.com/mqttwarden/mqttwarden/internal/siem/format"
)

// ackingCollector is a collector behind a sticky load balancer, whose token has indexer acknowledgement.
// An id stays in its channel until it is fetched as true, and a full channel is busy.
type ackingCollector struct {
	*receiver
	capacity int

	mu       sync.Mutex
	channels map[string]*collectorChannel
	// stalled leaves accepted requests unindexed, and losing is how many more are accepted and lost.
	stalled        bool
	losing         int
	accepted, busy int
	polls          int
}

type collectorChannel struct {
	next int
	// requests holds the events by id, and nil for a request that is lost.
	requests map[int][]*format.Event
}

func newAckingCollector(t *testing.T, capacity int) *ackingCollector {
	c := &ackingCollector{capacity: capacity, channels: map[string]*collectorChannel{}}
	c.receiver = newReceiver(t, func(_ *inbox, w http.ResponseWriter, r *http.Request, body []byte) {
		c.mu.Lock()
		defer c.mu.Unlock()
		name := r.Header.Get("X-Splunk-Request-Channel")
		if c.channels[name] == nil {
			c.channels[name] = &collectorChannel{requests: map[int][]*format.Event{}}
		}
		if r.URL.Path == "/services/collector/ack" {
			assert.Equal(t, "Splunk "+secret, r.Header.Get("Authorization"))
			assert.Equal(t, "node=1", r.Header.Get("Cookie"))
			c.answerPoll(t, c.channels[name], w, body)
			return
		}
		var parsed inbox
		acceptHEC(t, "")(&parsed, httptest.NewRecorder(), r, body)
		c.accept(c.channels[name], w, parsed.stored)
	})
	return c
}

func (c *ackingCollector) accept(channel *collectorChannel, w http.ResponseWriter, events []*format.Event) {
	if len(channel.requests) >= c.capacity {
		c.busy++
		http.Error(w, `{"text":"Server is busy","code":9}`, http.StatusServiceUnavailable)
		return
	}
	if c.accepted += len(events); c.losing > 0 {
		c.losing, events = c.losing-1, nil
	}
	channel.requests[channel.next] = events
	w.Header().Set("Set-Cookie", "node=1; Path=/")
	_, _ = fmt.Fprintf(w, `{"text":"Success","code":0,"ackId":%d}`, channel.next)
	channel.next++
}

func (c *ackingCollector) answerPoll(t *testing.T, channel *collectorChannel, w http.ResponseWriter, body []byte) {
	var asked struct{ Acks []int }
	assert.NoError(t, json.Unmarshal(body, &asked))
	c.polls++
	answer := map[int]bool{}
	for _, id := range asked.Acks {
		if answer[id] = !c.stalled && channel.requests[id] != nil; answer[id] {
			c.store(channel.requests[id]...)
			delete(channel.requests, id)
		}
	}
	assert.NoError(t, json.NewEncoder(w).Encode(map[string]any{"acks": answer}))
}

// locked runs a change or a test between two requests.
func (c *ackingCollector) locked(run func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	run()
}

func (c *ackingCollector) awaitAccepted(t *testing.T, events int) {
	t.Helper()
	await(t, "events to be accepted and polled for", func() (done bool) {
		c.locked(func() { done = c.accepted >= events && c.polls > 0 })
		return done
	})
}

func (c *ackingCollector) options(t *testing.T, batch int, ackTimeout time.Duration) Options {
	config := hecConfig(t, c.receiver)
	config.Batch, config.AckTimeout = batch, ackTimeout
	return Options{Sinks: []Config{config}, DownTimeout: 600 * time.Millisecond}
}

func TestPollingKeepsAChannelFromFilling(t *testing.T) {
	t.Parallel()
	for _, folder := range []string{"", t.TempDir()} {
		c := newAckingCollector(t, 3)
		c.stalled = true
		options := c.options(t, 5, time.Hour)
		options.SpoolDir = folder
		set := open(t, options)
		offer(set, 0, 100)
		await(t, "a full channel", func() (full bool) {
			c.locked(func() { full = c.busy > 0 })
			return full
		})
		assert.Zero(t, set.Stats()[0].Delivered)
		c.locked(func() { c.stalled = false })
		require.NoError(t, drain(t, set))
		assert.Equal(t, ids(0, 100), c.ids())
		assert.EqualValues(t, 100, set.Stats()[0].Delivered)
		require.Len(t, c.channels, 1)
		for _, channel := range c.channels {
			assert.Empty(t, channel.requests)
		}
	}
}

func TestTheSpoolKeepsWhatIsNotAcknowledged(t *testing.T) {
	t.Parallel()
	c := newAckingCollector(t, 1000)
	c.losing = 1
	options := c.options(t, 5, time.Hour)
	options.SpoolDir = t.TempDir()
	set := open(t, options)
	offer(set, 0, 1)
	c.awaitAccepted(t, 1)
	offer(set, 1, 50)
	await(t, "all behind the lost request", func() bool {
		stats := set.Stats()[0]
		return stats.Delivered == 49 && stats.Queued == 1
	})
	require.ErrorContains(t, closeNow(set), "1 kept in the spool, 0 lost")
	require.NoError(t, drain(t, open(t, options)))
	assert.Equal(t, ids(0, 50), c.distinctIDs())
}

func TestWhatIsNotAcknowledgedIsSentAgain(t *testing.T) {
	t.Parallel()
	for _, capacity := range []int{2, 1000} {
		c := newAckingCollector(t, capacity)
		c.losing = 3
		set := open(t, c.options(t, 2, 50*time.Millisecond))
		offer(set, 0, 20)
		require.NoError(t, drain(t, set))
		assert.Equal(t, ids(0, 20), c.distinctIDs())
		assert.EqualValues(t, 20, set.Stats()[0].Delivered)
	}
}

func TestARestartedCollectorDoesNotAcknowledgeWhatItLost(t *testing.T) {
	t.Parallel()
	c := newAckingCollector(t, 1000)
	c.stalled = true
	set := open(t, c.options(t, 1, 500*time.Millisecond))
	offer(set, 0, 1)
	c.awaitAccepted(t, 1)
	c.locked(func() {
		clear(c.channels)
		c.stalled = false
	})
	offer(set, 1, 2)
	require.NoError(t, drain(t, set))
	assert.Equal(t, ids(0, 2), c.distinctIDs())
}

func TestAReloadRepeatsNothingThatAwaitsItsAck(t *testing.T) {
	t.Parallel()
	c := newAckingCollector(t, 1000)
	c.stalled = true
	options := c.options(t, 5, time.Hour)
	set := open(t, options)
	offer(set, 0, 10)
	c.awaitAccepted(t, 10)
	require.NoError(t, set.Reload(options.Sinks, fold.Config{}))
	offer(set, 10, 20)
	c.awaitAccepted(t, 20)
	c.locked(func() { c.stalled = false })
	require.NoError(t, drain(t, set))
	assert.ElementsMatch(t, ids(0, 20), c.ids())
}

func TestALossNoticeAwaitsItsAckToo(t *testing.T) {
	t.Parallel()
	c := newAckingCollector(t, 1000)
	c.down.Store(true)
	c.stalled = true
	options := c.options(t, 500, time.Hour)
	options.SpoolDir, options.SpoolSize = t.TempDir(), 4<<10
	set := open(t, options)
	offer(set, 0, 50)
	dropped := int(set.Stats()[0].Dropped)
	c.down.Store(false)
	c.awaitAccepted(t, 50-dropped+1)
	require.Error(t, closeNow(set))
	c.locked(func() { clear(c.channels) }) // the last poll may be answered late, and must store nothing
	c.locked(func() { c.stalled = false })
	require.NoError(t, drain(t, open(t, options)))
	assert.Len(t, c.ids(), 50-dropped)
	assert.Equal(t, dropped, c.sum(format.Loss))
}

func TestACollectorThatNeverAcknowledgesIsGivenUp(t *testing.T) {
	t.Parallel()
	c := newAckingCollector(t, 1<<20)
	c.stalled = true
	options := c.options(t, 1, 50*time.Millisecond)
	set := open(t, options)
	for n := range 10 {
		set.Send(t.Context(), finding(n))
	}
	assert.ErrorContains(t, set.Close(context.Background()), "10 lost): the receiver accepted 1 event and sent no acknowledgement")
	assert.ErrorContains(t, probe(t, options.Sinks[0]).Err, "did not acknowledge it within 50ms")
	c.locked(func() { c.stalled = false })
	assert.True(t, probe(t, options.Sinks[0]).Confirmed)
	assert.Len(t, c.events(format.Test), 1)
}

func TestOnlySoMuchIsSentAheadOfItsAck(t *testing.T) {
	t.Parallel()
	c := newAckingCollector(t, 1<<20)
	c.stalled = true
	set := open(t, c.options(t, 1, time.Hour))
	offer(set, 0, maxUnackedBatches+50)
	c.awaitAccepted(t, maxUnackedBatches)
	c.locked(func() { c.polls = 0 })
	c.awaitAccepted(t, maxUnackedBatches)
	c.locked(func() { assert.Equal(t, maxUnackedBatches, c.accepted) })
}

func TestAckURLs(t *testing.T) {
	for path, want := range map[string]string{
		"/services/collector/event": "/services/collector/ack", "/services/collector": "/services/collector/ack",
		"/hec/services/collector/event/1.0": "/hec/services/collector/ack", "/in": "/services/collector/ack",
	} {
		assert.Equal(t, want, ackURL(&url.URL{Path: path}).Path)
	}
}
