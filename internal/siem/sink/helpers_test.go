package sink

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
	"github.com/mqttwarden/mqttwarden/rules"
)

// finding returns the nth of a row of findings, each about another device.
func finding(n int) rules.Finding {
	return rules.Finding{
		Time: time.Now(), ID: id(n), Rule: "second-connect", Severity: rules.High, Action: rules.Flag,
		Message: "a second CONNECT", ClientID: fmt.Sprint("dev", n),
		ClientAddr: netip.MustParseAddrPort("192.0.2.10:40002"), BrokerAddr: netip.MustParseAddrPort("192.0.2.1:1883"),
	}
}

func id(n int) string { return fmt.Sprintf("%032x", n) }

func ids(from, to int) (list []string) {
	for n := from; n < to; n++ {
		list = append(list, id(n))
	}
	return list
}

func offer(set *Set, from, to int) {
	for n := from; n < to; n++ {
		set.Offer(finding(n))
	}
}

// open starts a set that retries quickly.
func open(t *testing.T, options Options) *Set {
	t.Helper()
	if options.DownTimeout == 0 {
		options.DownTimeout = 3 * time.Second
	}
	set, err := Open(options)
	require.NoError(t, err)
	t.Cleanup(func() { _ = closeNow(set) })
	return set
}

func sinks(urls ...string) (configs []Config) {
	for _, url := range urls {
		configs = append(configs, Config{URL: url})
	}
	return configs
}

// closeNow closes a set with no time to deliver, and enough for a slow disk.
func closeNow(set *Set) error {
	set.Unhurried()
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return set.Close(ctx)
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	require.Eventually(t, done, 45*time.Second, 2*time.Millisecond, what)
}

// drain waits until all is delivered, and closes the set.
func drain(t *testing.T, set *Set) error {
	t.Helper()
	await(t, "empty queues", func() bool {
		return !slices.ContainsFunc(set.Stats(), func(s Stats) bool { return s.Queued+s.Activity.Queued > 0 || !s.Up })
	})
	return set.Close(t.Context())
}

// inbox collects what a receiver has stored.
type inbox struct {
	mu     sync.Mutex
	stored []*format.Event
}

func (in *inbox) store(events ...*format.Event) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.stored = append(in.stored, events...)
}

func (in *inbox) events(kind format.Kind) []*format.Event {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(in.stored), func(e *format.Event) bool { return e.Kind != kind })
}

func (in *inbox) ids() (list []string) {
	for _, event := range in.events(format.Single) {
		list = append(list, event.ID)
	}
	return list
}

func (in *inbox) distinctIDs() []string {
	return slices.Compact(slices.Sorted(slices.Values(in.ids())))
}

func (in *inbox) sum(kind format.Kind) (total int) {
	for _, event := range in.events(kind) {
		total += int(event.Count)
	}
	return total
}

// stall, in a receiver's script, answers nothing until the sender gives up.
const stall = -1

// receiver is an HTTP server that first answers by a script, and then lets accept decide.
type receiver struct {
	inbox
	*httptest.Server
	down     atomic.Bool
	requests atomic.Int64
}

type acceptor func(in *inbox, w http.ResponseWriter, r *http.Request, body []byte)

func newReceiver(t *testing.T, accept acceptor, script ...int) *receiver {
	r := unstartedReceiver(t, accept, script...)
	r.Start()
	return r
}

func unstartedReceiver(t *testing.T, accept acceptor, script ...int) *receiver {
	r := &receiver{}
	r.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		switch n := int(r.requests.Add(1)) - 1; {
		case err != nil || r.down.Load():
			w.WriteHeader(http.StatusServiceUnavailable)
		case n >= len(script):
			accept(&r.inbox, w, request, body)
		case script[n] == stall:
			<-request.Context().Done()
		default:
			w.WriteHeader(script[n])
		}
	}))
	t.Cleanup(r.Close)
	return r
}

func parseEvent(t *testing.T, line []byte) *format.Event {
	event, err := format.ParseJSON(line)
	if !assert.NoError(t, err) {
		return &format.Event{}
	}
	return event
}

func parseArray(t *testing.T, body []byte) (events []*format.Event) {
	var items []json.RawMessage
	assert.NoError(t, json.Unmarshal(body, &items))
	for _, item := range items {
		events = append(events, parseEvent(t, item))
	}
	return events
}

func newWebhook(t *testing.T, script ...int) *receiver {
	return newReceiver(t, acceptArray(t), script...)
}

func downWebhook(t *testing.T) *receiver {
	r := newWebhook(t)
	r.down.Store(true)
	return r
}

func acceptArray(t *testing.T) acceptor {
	return func(in *inbox, _ http.ResponseWriter, r *http.Request, body []byte) {
		assert.Equal(t, "POST application/json", r.Method+" "+r.Header.Get("Content-Type"))
		in.store(parseArray(t, body)...)
	}
}

func probe(t *testing.T, config Config) Result {
	t.Helper()
	results, err := Probe(t.Context(), Options{Sinks: []Config{config}})
	require.NoError(t, err)
	return results[0]
}
