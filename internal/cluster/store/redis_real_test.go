//go:build real

package store

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/cluster/handover"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

type server struct {
	*testbed.Process
	t    *testing.T
	addr string
}

func startRedis(t *testing.T, addr string, args ...string) *server {
	base := []string{"--bind", "127.0.0.1", "--port", testbed.Port(addr), "--dir", t.TempDir(), "--save", ""}
	process := testbed.Start(t, "redis-server", append(base, args...)...)
	process.AwaitLog("Ready to accept connections")
	return &server{process, t, addr}
}

func (s *server) url() string { return "redis://" + s.addr }

func (s *server) cli(args ...string) string {
	return strings.TrimSpace(testbed.Run(s.t, "redis-cli", append([]string{"-p", testbed.Port(s.addr)}, args...)...))
}

type node struct {
	*Store
	t    *testing.T
	seed atomic.Value
}

func startNode(t *testing.T, options Options) *node {
	s, err := New(options)
	require.NoError(t, err)
	n := &node{Store: s, t: t}
	s.Start(func(seed [16]byte) { n.seed.Store(seed) })
	t.Cleanup(func() { _ = s.Close(context.Background()) })
	return n
}

type answer struct {
	record  string
	current bool
}

// use plays one connection, and returns what it found.
func (n *node) use(key, leaves string) answer {
	loaded := make(chan answer)
	written := n.Stats().Written
	release := n.Claim(key, func(record []byte, current bool) { go func() { loaded <- answer{string(record), current} }() })
	found := <-loaded
	release([]byte(leaves))
	testbed.Await(n.t, "the record", func() bool { return n.Stats().Written > written || n.Stats().Queued == 0 })
	return found
}

// awaitHandover waits until a record from one node is current on another. On a loaded machine two
// claims can be too close to order, so it tries new sessions.
func awaitHandover(t *testing.T, from, to *node) {
	const record = "owed\x00\xff"
	testbed.Await(t, "a current record", func() bool {
		key := fmt.Sprint("broker\x00", rand.Int())
		from.use(key, record)
		return to.use(key, "") == answer{record, true}
	})
	assert.NotNil(t, from.seed.Load())
	assert.Equal(t, from.seed.Load(), to.seed.Load())
}

func TestTheScriptsAgreeWithMemory(t *testing.T) {
	t.Parallel()
	s, err := New(Options{URL: startRedis(t, testbed.FreeAddr(t)).url()})
	require.NoError(t, err)
	defer s.server.disconnect()
	var memory handover.Memory
	dice := rand.New(rand.NewPCG(1, 2))
	start := handover.Stamp(time.Now().UnixMicro())
	byName := func(a, b handover.Member) int { return strings.Compare(a.Node, b.Node) }
	for i := range 1500 {
		stamp := func() handover.Stamp { return start + handover.Stamp(i/4+dice.IntN(8)) }
		op := handover.Op{Kind: handover.Kind(dice.IntN(3)), Key: fmt.Sprint(i/30, dice.IntN(2)), Epoch: stamp(), Opened: stamp()}
		if dice.IntN(3) > 0 {
			op.Record = fmt.Append(nil, "\x00", i)
		}
		beat := handover.Beat{Node: fmt.Sprint(dice.IntN(3)), Mark: stamp(), Broken: dice.IntN(20) == 0, Leave: dice.IntN(20) == 0}
		if dice.IntN(20) == 0 {
			beat.Evict = []string{fmt.Sprint(dice.IntN(4))}
		}
		if i > 1400 {
			beat.Mark, beat.Highest = beat.Mark+1e9, beat.Mark+2e9*handover.Stamp(i%2)
		}
		reply, err := s.server.exchange(t.Context(), handover.Request{Ops: []handover.Op{op}, Beat: beat})
		require.NoError(t, err)
		want := handover.Reply{Rows: []handover.Row{memory.Apply(op)}, Roster: memory.Beat(beat, reply.Roster.Now)}
		slices.SortFunc(want.Roster.Members, byName)
		slices.SortFunc(reply.Roster.Members, byName)
		require.Equal(t, want, reply, "%+v %+v", op, beat)
	}
}

func TestPassword(t *testing.T) {
	t.Parallel()
	// The second user may not publish, so its nodes wait for each other's regular beats.
	redis := startRedis(t, testbed.FreeAddr(t), "--requirepass", "p@ss", "--user", "ops", "on", ">word", "~mqttwarden:*", "+@all", "-@pubsub")
	awaitHandover(t, startNode(t, Options{URL: "redis://:p%40ss@" + redis.addr + "/3"}), startNode(t, Options{URL: redis.url() + "/3", Password: "p@ss"}))
	limited := Options{URL: "redis://ops:word@" + redis.addr}
	awaitHandover(t, startNode(t, limited), startNode(t, limited))

	require.ErrorContains(t, startNode(t, Options{URL: redis.url(), Password: "guess"}).Close(t.Context()), "WRONGPASS")
	require.ErrorContains(t, startNode(t, Options{URL: redis.url()}).Close(t.Context()), "NOAUTH")
}

func TestMutualTLS(t *testing.T) {
	t.Parallel()
	ca, addr := testbed.NewCA(t), testbed.FreeAddr(t)
	own, client := ca.Server(t), ca.Client(t, "node")
	startRedis(t, "127.0.0.1:0", "--tls-port", testbed.Port(addr),
		"--tls-cert-file", own.CertFile, "--tls-key-file", own.KeyFile, "--tls-ca-cert-file", ca.CertFile)
	options := Options{URL: "rediss://" + addr, CAFile: ca.CertFile, CertFile: client.CertFile, KeyFile: client.KeyFile}
	awaitHandover(t, startNode(t, options), startNode(t, options))

	options.CAFile = testbed.NewCA(t).CertFile
	require.ErrorContains(t, startNode(t, options).Close(t.Context()), "certificate")
}

func TestCluster(t *testing.T) {
	t.Parallel()
	var members []*server
	create := []string{"--cluster", "create"}
	for range 3 {
		member := startRedis(t, testbed.FreeAddr(t), "--cluster-enabled", "yes", "--cluster-port", testbed.Port(testbed.FreeAddr(t)))
		members, create = append(members, member), append(create, member.addr)
	}
	testbed.Run(t, "redis-cli", append(create, "--cluster-yes")...)
	for _, member := range members {
		member.AwaitLog("Cluster state changed: ok")
	}
	a := startNode(t, Options{URL: members[0].url()})
	b := startNode(t, Options{URL: members[1].url() + "?addr=" + members[2].addr})
	for range 40 {
		awaitHandover(t, a, b)
	}
	for _, member := range members {
		assert.NotEqual(t, "0", member.cli("dbsize"))
	}
}

func TestANodeJoinsAStoreThatStartsLater(t *testing.T) {
	t.Parallel()
	addr := testbed.FreeAddr(t)
	early := startNode(t, Options{URL: "redis://" + addr})
	require.False(t, early.Stats().Up)
	awaitHandover(t, early, startNode(t, Options{URL: startRedis(t, addr).url()}))
}

func TestARestartWithOlderDataMakesRecordsStale(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	redis := startRedis(t, testbed.FreeAddr(t), "--dir", dir)
	a, b := startNode(t, Options{URL: redis.url()}), startNode(t, Options{URL: redis.url()})
	a.use("dev1", "older")
	awaitHandover(t, a, b)
	redis.cli("save")
	b.use("dev1", "newer")
	redis.Kill()
	startRedis(t, redis.addr, "--dir", dir)
	awaitHandover(t, a, b)
	assert.False(t, a.use("dev1", "").current)
}

func TestABrokenConnectionIsNoticedBetweenExchanges(t *testing.T) {
	t.Parallel()
	redis := startRedis(t, testbed.FreeAddr(t))
	n := startNode(t, Options{URL: redis.url()})
	redis.cli("client", "kill", "skipme", "yes")
	testbed.Await(t, "an error", func() bool { return n.Stats().Errors > 0 })
	awaitHandover(t, n, n)
}

func TestCloseWritesEveryRecordAndAllKeysExpire(t *testing.T) {
	t.Parallel()
	const sessions = 5000
	redis := startRedis(t, testbed.FreeAddr(t))
	n := startNode(t, Options{URL: redis.url(), TTL: time.Hour})
	var answers sync.WaitGroup
	answers.Add(sessions)
	for i := range sessions {
		n.Claim(fmt.Sprint(i), func([]byte, bool) { answers.Done() })([]byte("record"))
	}
	require.NoError(t, n.Close(t.Context()))
	answers.Wait()
	assert.EqualValues(t, sessions, n.Stats().Written)
	assert.Contains(t, redis.cli("info", "keyspace"), fmt.Sprintf("keys=%d,expires=%[1]d", sessions+1))
	assert.Equal(t, 1, startNode(t, Options{URL: redis.url()}).Stats().Nodes)
}

// Release 0.1.0 names a node by its machine, its process and a random part.
func TestACrashedNodeOfTheFirstReleaseIsGivenUpAfterItsLease(t *testing.T) {
	t.Parallel()
	const field = "node:5f1c0a9e3b7d2c4a6e8f0b1d/4242/QX7ZK2M5R4T6V3W7Y2A5C4E6GH"
	redis := startRedis(t, testbed.FreeAddr(t))
	redis.cli("hset", "mqttwarden:v1:nodes", field, "1")
	options := Options{URL: redis.url(), Lease: time.Second}
	awaitHandover(t, startNode(t, options), startNode(t, options))
	assert.Regexp(t, `^-\d+$`, redis.cli("hget", "mqttwarden:v1:nodes", field), "marked as gone")
}
