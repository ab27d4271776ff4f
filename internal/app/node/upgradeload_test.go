//go:build unix

package node

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	mochi "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/hooks/auth"
	"github.com/mochi-mqtt/server/v2/listeners"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

func TestASmallFleetRidesThroughUpgrades(t *testing.T) {
	t.Parallel()
	broker, addr := mochi.New(&mochi.Options{Logger: slog.New(slog.DiscardHandler)}), testbed.FreeAddr(t)
	require.NoError(t, broker.AddHook(new(auth.AllowHook), nil))
	require.NoError(t, broker.AddListener(listeners.NewTCP(listeners.Config{ID: "plain", Address: addr})))
	require.NoError(t, broker.Serve())
	t.Cleanup(func() { assert.NoError(t, broker.Close()) })
	rideThroughUpgrades(t, addr, 40)
}

// load is devices that stay connected and publish without a pause, and others that come and go. Every other one
// uses TLS, and each has a Will.
type load struct {
	t             *testing.T
	plain, secure string
	tls           *tls.Config

	messages, visits atomic.Int64
	// phase rises with each upgrade. In each, a device that stays publishes once on a topic that a rule flags.
	phase  atomic.Int64
	mu     sync.Mutex
	marked []string
}

func (l *load) join(name string, number int) *testbed.Client {
	addr := []string{l.plain, l.secure}[number%2]
	conn := testbed.Local.Dial(l.t, addr)
	if addr == l.secure {
		conn = tls.Client(conn, l.tls)
	}
	c := testbed.NewClient(l.t, conn)
	c.Connect(encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: name, Will: &encode.Will{Topic: "wills/" + name, Payload: []byte("gone")}}}.Bytes())
	return c
}

func leave(c *testbed.Client) {
	c.Send(encode.Packet{Type: decode.Disconnect}.Bytes())
	c.ExpectClose()
	c.Close()
}

func (l *load) message(id uint16, qos uint8, topic string) []byte {
	return encode.Packet{Type: decode.Publish, QoS: qos, ID: id, Topic: topic, Payload: fmt.Append(nil, l.messages.Add(1))}.Bytes()
}

func (l *load) mark(c *testbed.Client, id uint16, topic string) {
	c.Send(l.message(id, 1, topic))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.marked = append(l.marked, topic)
}

func (l *load) markedCount() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.marked)
}

// stay has a group publish in rounds, so that many messages are in flight at any time.
func (l *load) stay(ctx context.Context, first int, group []*testbed.Client) {
	for id, done := uint16(1), int64(0); ctx.Err() == nil; id = id%60_000 + 1 {
		phase := l.phase.Load()
		for i, c := range group {
			if phase > done {
				l.mark(c, id, fmt.Sprintf("marked/%d/%d", first+i, phase))
			} else {
				c.Send(l.message(id, 1, "plant/reading"))
			}
		}
		for _, c := range group {
			c.Expect(decode.Puback)
		}
		done = phase
		time.Sleep(5 * time.Millisecond)
	}
}

// visit leaves each connection with a message half done, and completes it on the next. A process that missed
// either would find fault with that.
func (l *load) visit(ctx context.Context, number int) {
	name := fmt.Sprint("visitor-", number)
	for id := uint16(1); ; id++ {
		c := l.join(name, number)
		if id > 1 {
			c.Send(encode.Packet{Type: decode.Pubrel, ID: id - 1}.Bytes())
			if p, _ := c.Read(); p.Type != decode.Pubcomp { // a broker may repeat its PUBREC first
				c.Expect(decode.Pubcomp)
			}
		}
		last := ctx.Err() != nil
		if !last {
			c.Send(l.message(id, 2, "plant/event"))
			c.Expect(decode.Pubrec)
		}
		if leave(c); last {
			return
		}
		l.visits.Add(1)
		time.Sleep(5 * time.Millisecond)
	}
}

// scrape asks the admin port on a new connection each time.
func scrape(ctx context.Context, t *testing.T, addr string) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		response, err := client.Get("http://" + addr + "/healthz")
		if !assert.NoError(t, err) {
			return
		}
		assert.NoError(t, response.Body.Close())
	}
}

func rideThroughUpgrades(t *testing.T, brokerAddr string, size int) {
	const groups, visitors = 10, 4
	ca, admin, sink := testbed.NewCA(t), testbed.FreeAddr(t), filepath.Join(t.TempDir(), "findings")
	l := &load{t: t, plain: testbed.FreeAddr(t), secure: testbed.FreeAddr(t), tls: ca.ClientConfig()}
	l.tls.CurvePreferences = []tls.CurveID{tls.X25519} // the cheapest
	cert := ca.Server(t)
	family := testbed.StartFamily(t, testbed.FamilyOptions{Config: fmt.Sprintf(`
listen: [%s, 'mqtts://%s']
upstream: %s
tls: {cert: %s, key: %s}
admin: %s
spool: %s
sinks: [{url: 'file:%s', fold: false}]
shutdown_timeout: 30s
mode: strict
custom_rules: [{id: marked, packet: PUBLISH, when: 'topic.startsWith("marked/")', action: flag}]
`, l.plain, l.secure, brokerAddr, cert.CertFile, cert.KeyFile, admin, t.TempDir(), sink)})

	wills := testbed.Dial(t, brokerAddr)
	wills.Connect(connect("wills"))
	wills.Send(encode.Packet{Type: decode.Subscribe, ID: 1, Filters: []encode.Filter{{Filter: "wills/#"}}}.Bytes())
	wills.Expect(decode.Suback)

	fleet := make([]*testbed.Client, size)
	inGroups := func(work func(first int, group []*testbed.Client)) (wait func()) {
		var working sync.WaitGroup
		for first := 0; first < size; first += size / groups {
			working.Go(func() { work(first, fleet[first:first+size/groups]) })
		}
		return working.Wait
	}
	inGroups(func(first int, group []*testbed.Client) {
		for i := range group {
			group[i] = l.join(fmt.Sprint("device-", first+i), i)
		}
	})()
	require.False(t, t.Failed())

	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(inGroups(func(first int, group []*testbed.Client) { l.stay(ctx, first, group) }))
	running.Go(func() { scrape(ctx, t, admin) })
	for number := range visitors {
		running.Go(func() { l.visit(ctx, number) })
	}
	for _, step := range []func(){
		family.Upgrade,
		family.Upgrade,
		func() {
			family.Install(testbed.Require(t, "false"))
			assert.Contains(t, family.TryUpgrade(), "exit status 1")
		},
		func() {},
	} {
		phase := int(l.phase.Add(1))
		step()
		visits := l.visits.Load()
		testbed.Await(t, "more load", func() bool { return t.Failed() || l.markedCount() == phase*size && l.visits.Load() > visits+2*visitors })
	}
	cancel()
	running.Wait()
	require.False(t, t.Failed())
	testbed.Await(t, "every device online", func() bool {
		return get[struct{ Devices struct{ Online int } }](t, admin, "/fleet").Devices.Online == size
	})
	assert.Equal(t, family.Newest(), get[siteStatus](t, admin, "/status").PID)

	inGroups(func(_ int, group []*testbed.Client) {
		for _, c := range group {
			leave(c)
		}
	})()
	family.AwaitEnd(family.PIDs[:2]...)
	assert.Zero(t, family.First.Wait())
	l.join("control", 0).Close()
	assert.Equal(t, "wills/control", string(wills.Expect(decode.Publish).Topic), "this is the first Will")

	printed := family.Finish()
	written, err := os.ReadFile(sink)
	require.NoError(t, err)
	slices.Sort(l.marked)
	// A sink may get a batch twice, under the same IDs.
	delivered := testbed.ParseFindings(t, string(written))
	slices.SortFunc(delivered, func(a, b testbed.Finding) int { return strings.Compare(a.ID, b.ID) })
	t.Logf("the sink has %d lines", len(delivered))
	delivered = slices.CompactFunc(delivered, func(a, b testbed.Finding) bool { return a.ID == b.ID })
	for _, findings := range [][]testbed.Finding{printed, delivered} {
		var topics []string
		for _, f := range findings {
			require.Equal(t, "marked", f.Rule, f.Line)
			topics = append(topics, f.Topic)
		}
		slices.Sort(topics)
		assert.True(t, slices.Equal(l.marked, topics), "%d findings for %d faults", len(topics), len(l.marked))
	}
	t.Logf("%d messages, %d visits and %d findings", l.messages.Load(), l.visits.Load(), len(l.marked))
}
