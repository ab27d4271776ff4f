package handover

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	testLease = 10 * time.Second
	testLimit = 5000
	step      = time.Millisecond
)

// cluster runs nodes against a Memory, a millisecond at a time.
type cluster struct {
	now    time.Time
	offset time.Duration
	server Memory
	nodes  []*testNode
}

type testNode struct {
	*Node
	cluster *cluster
	// A frozen node makes no exchange, and each exchange of a cut one fails.
	frozen, cut bool
}

// connection is a claim and its answer.
type connection struct {
	node              *testNode
	ticket            *Ticket
	answers           int
	record            string
	current           bool
	opened, concluded time.Time
}

func newCluster() (c *cluster, a, b *testNode) {
	c = &cluster{now: time.Unix(1_800_000_000, 0)}
	return c, c.join(), c.join()
}

func (c *cluster) join() *testNode {
	n := &testNode{Node: NewNode(fmt.Sprint(len(c.nodes)), testLease, testLimit), cluster: c}
	c.nodes = append(c.nodes, n)
	c.run(Interval + 10*step)
	return n
}

func (c *cluster) run(d time.Duration) {
	for range d / step {
		c.now = c.now.Add(step)
		for _, n := range c.nodes {
			if !n.frozen && !n.Due().After(c.now) {
				deliver(n.exchange())
			}
		}
	}
}

func (n *testNode) exchange() []Answer {
	c := n.cluster
	request := n.Begin(c.now)
	if n.cut {
		return n.Fail()
	}
	var reply Reply
	for _, op := range request.Ops {
		reply.Rows = append(reply.Rows, c.server.Apply(op))
	}
	reply.Roster = c.server.Beat(request.Beat, Stamp(c.now.Add(c.offset).UnixMicro()))
	for _, other := range c.nodes {
		other.Ask(request.Beat.Ask)
	}
	n.frozen = request.Beat.Leave
	return n.Finish(c.now, reply)
}

func deliver(answers []Answer) {
	for _, answer := range answers {
		answer.Deliver()
	}
}

func (n *testNode) claim(key string) *connection {
	conn := &connection{node: n, opened: n.cluster.now}
	var answers []Answer
	conn.ticket, answers = n.Claim(n.cluster.now, key, func(record []byte, current bool) {
		conn.answers++
		conn.record, conn.current, conn.concluded = string(record), current, n.cluster.now
	})
	deliver(answers)
	return conn
}

func (n *testNode) open() *connection {
	conn := n.claim("dev1")
	n.cluster.run(10 * step)
	return conn
}

func (c *connection) end(record string) {
	c.node.Release(c.ticket, []byte(record))
	c.node.cluster.run(10 * step)
}

func (c *connection) expect(t *testing.T, record string, current bool) {
	t.Helper()
	c.node.cluster.run(ClaimTimeout + Interval)
	require.Equal(t, 1, c.answers, "answers")
	assert.Equal(t, record, c.record)
	assert.Equal(t, current, c.current, "current")
}

func TestAClosedSessionIsCurrentOnAnotherNode(t *testing.T) {
	_, a, b := newCluster()
	first := a.open()
	first.end("one")
	second := b.open()
	first.expect(t, "", true)
	second.expect(t, "one", true)
	assert.Less(t, second.concluded.Sub(second.opened), 10*step, "an ask spares the wait for the next beat")
	assert.Equal(t, Counts{Up: true, Nodes: 2, Current: 1, Written: 1}, a.Counts())
}

func TestAClaimWaitsForThePreviousOwner(t *testing.T) {
	c, a, b := newCluster()
	first, second := a.open(), b.open()
	c.run(ClaimTimeout / 2)
	first.end("one")
	second.expect(t, "one", true)
}

func TestAnOrderlyRestartKeepsRecordsCurrent(t *testing.T) {
	c, a, _ := newCluster()
	a.Release(a.open().ticket, []byte("one"))
	a.Leave()
	c.join().open().expect(t, "one", true)
}

func TestWhatMakesARecordStale(t *testing.T) {
	for name, between := range map[string]func(*cluster, *testNode){
		"the owner is still open":  func(_ *cluster, n *testNode) { n.open() },
		"the owner cannot vouch":   func(_ *cluster, n *testNode) { n.Release(n.open().ticket, nil) },
		"a claim has yet to leave": func(_ *cluster, n *testNode) { n.frozen = true; n.open() },
		"a node is cut off":        func(_ *cluster, n *testNode) { n.cut = true; n.open() },
		"a node was cut off": func(c *cluster, n *testNode) {
			n.cut = true
			n.open()
			n.cut = false
			c.run(2 * Interval)
		},
		"a node crashed and was evicted": func(c *cluster, n *testNode) {
			n.frozen = true
			n.open()
			c.run(2 * testLease)
		},
		"a node's queue was full": func(c *cluster, n *testNode) {
			for i := range testLimit {
				n.claim(fmt.Sprint(i))
			}
			n.claim("dev1")
			c.run(2 * Interval)
		},
		"the server fell back to older data": func(c *cluster, n *testNode) {
			old := c.server.Snapshot()
			n.open().end("lost")
			c.server, n.cut = old, true
			c.run(Interval)
			n.cut = false
			c.run(Interval)
		},
		"the server's clock stepped": func(c *cluster, _ *testNode) {
			c.offset = time.Minute
			c.run(2 * Interval)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c, a, b := newCluster()
			a.open().end("one")
			between(c, b)
			a.open().expect(t, "one", false)
		})
	}
}

func TestRecordsAreCurrentAgainAfterACrash(t *testing.T) {
	c, a, b := newCluster()
	b.frozen = true
	c.run(testLease + 2*Interval)
	a.open().end("one")
	a.open().expect(t, "one", true)
	assert.Equal(t, 1, a.Counts().Nodes)
}

func TestANodeIsRememberedWhenTheServerForgetsIt(t *testing.T) {
	c, a, b := newCluster()
	c.server, b.cut = Memory{}, true
	c.run(2 * Interval)
	a.open().end("one")
	b.open()
	a.open().expect(t, "one", false)
}

func TestALateWriterDoesNotOverwrite(t *testing.T) {
	_, a, b := newCluster()
	first, second := a.open(), b.open()
	second.end("newer")
	first.end("older")
	a.open().expect(t, "newer", true)
	assert.EqualValues(t, 1, a.Counts().Superseded)
}

func TestALateClaimOwnsNothing(t *testing.T) {
	_, a, b := newCluster()
	a.frozen = true
	late := a.open()
	late.end("older")
	second := b.open()
	second.end("newer")
	a.frozen = false
	late.expect(t, "newer", false)
	second.expect(t, "newer", false)
	b.open().expect(t, "newer", false)
}

func TestARecordFromAnOutageIsKeptButStale(t *testing.T) {
	c, a, b := newCluster()
	a.cut = true
	c.run(Interval)
	during := a.claim("dev1")
	assert.Equal(t, 1, during.answers, "a node that is down answers at once")
	during.end("one")
	a.cut = false
	c.run(2 * Interval)
	b.open().expect(t, "one", false)
}

func TestTheQueueIsBounded(t *testing.T) {
	_, a, _ := newCluster()
	a.frozen = true
	record := make([]byte, MaxQueuedBytes/1000)
	for i := range 2 * testLimit {
		a.Release(a.claim(fmt.Sprint(i)).ticket, record)
	}
	counts := a.Counts()
	assert.Equal(t, testLimit, counts.Queued)
	assert.EqualValues(t, testLimit, counts.Failed)
	assert.EqualValues(t, 2*testLimit-1000, counts.Dropped)
}

func TestTheClockBoundsTheServersTime(t *testing.T) {
	var c clock
	start := time.Unix(100, 0)
	assert.False(t, c.observe(start, start.Add(time.Millisecond), 5_000_000))
	assert.False(t, c.observe(start.Add(time.Second), start.Add(1100*time.Millisecond), 6_050_000))
	earliest, latest := c.bounds(start.Add(1100 * time.Millisecond))
	assert.InDelta(t, 6_099_000, int64(earliest), 600, "a slow reply does not widen the bounds")
	assert.InDelta(t, 6_100_000, int64(latest), 600)
	assert.True(t, c.observe(start.Add(2*time.Second), start.Add(2001*time.Millisecond), 6_000_000))
}

func TestALaterClaimLeavesAnEarlierOneCurrent(t *testing.T) {
	c, a, b := newCluster()
	a.open().end("one")
	b.frozen = true
	second := a.open()
	a.open()
	b.frozen = false
	c.run(Interval)
	second.expect(t, "one", true)
}

// The server forgets the break, and the old connection seems to have begun after the next one.
func TestAClockSetBackAndThenLostDataLeaveARecordStale(t *testing.T) {
	c, a, b := newCluster()
	first := a.open()
	c.offset = -5 * time.Second
	c.run(2 * Interval)
	c.server, a.cut, b.cut = Memory{}, true, true
	c.run(Interval)
	b.open()
	a.cut, b.cut = false, false
	c.run(2 * Interval)
	first.end("one")
	c.run(6 * time.Second)
	a.open().expect(t, "one", false)
}
