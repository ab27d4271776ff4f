package store

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	_ "embed" // for the scripts
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/mqttwarden/mqttwarden/internal/cluster/handover"
)

// layout is the version of the keys and their fields. A record has a version of its own.
const layout = "v1"

var (
	//go:embed session.lua
	sessionScript string
	//go:embed roster.lua
	rosterScript string
)

// redis carries the protocol's requests to a real server. One goroutine uses it.
type redis struct {
	option valkey.ClientOption
	prefix string
	ttl    string
	// seed is offered to a server that has none, and replaced by the server's.
	seed  [16]byte
	asked func(handover.Stamp)

	client      valkey.Client
	unsubscribe func()
	// cut says that a connection of this client broke. The client would redial without a word, and
	// the server may have come back with older data.
	cut *atomic.Bool
	// probed is when this client last found every member well.
	probed time.Time
}

func (r *redis) rosterKey() string { return r.prefix + ":" + layout + ":nodes" }

// sessionKey hashes the name, which comes from the wire and may be 64 KiB of anything.
func (r *redis) sessionKey(name string) string {
	sum := sha256.Sum256([]byte(name))
	return r.prefix + ":" + layout + ":session:" + hex.EncodeToString(sum[:16])
}

// exchange connects if need be. After an error, call disconnect.
func (r *redis) exchange(ctx context.Context, request handover.Request) (reply handover.Reply, err error) {
	if r.client == nil {
		if err = r.connect(ctx); err != nil {
			return reply, err
		}
	}
	if err = r.probe(ctx); err != nil {
		return reply, err
	}
	if reply.Rows, err = r.apply(ctx, request.Ops); err != nil {
		return reply, err
	}
	if reply.Roster, err = r.beat(ctx, request.Beat); err == nil && r.cut.Load() {
		err = errors.New("a connection to the server broke")
	}
	return reply, err
}

func (r *redis) connect(ctx context.Context) error {
	option, cut := r.option, new(atomic.Bool)
	option.DisableCache, option.DisableRetry = true, true
	option.ClientSetInfo = valkey.DisableClientSetInfo // it would need one more right
	// One connection to each member, and a pipelined one, since only there does a cancel end a wait.
	option.PipelineMultiplex, option.AlwaysPipelining = -1, true
	option.ReadBufferEachConn, option.WriteBufferEachConn = 64<<10, 64<<10
	option.Dialer.Timeout, option.ConnWriteTimeout = exchangeTimeout, exchangeTimeout
	option.DialCtxFn = func(ctx context.Context, address string, dialer *net.Dialer, config *tls.Config) (net.Conn, error) {
		return dialWatched(ctx, address, dialer, memberTLS(config, address, option.InitAddress), cut)
	}
	client, err := newClient(ctx, option)
	if err != nil {
		return err
	}
	r.client, r.cut, r.probed = client, cut, time.Time{}
	r.subscribe()
	return nil
}

// newClient lets ctx end the wait for valkey.NewClient, which takes none.
func newClient(ctx context.Context, option valkey.ClientOption) (valkey.Client, error) {
	type result struct {
		client valkey.Client
		err    error
	}
	made := make(chan result)
	go func() {
		client, err := valkey.NewClient(option)
		select {
		case made <- result{client, err}:
		case <-ctx.Done():
			if err == nil {
				client.Close()
			}
		}
	}()
	select {
	case r := <-made:
		return r.client, r.err
	case <-ctx.Done():
		return nil, fmt.Errorf("no answer from the server: %w", ctx.Err())
	}
}

// subscribe listens for nodes that wait for our mark. If it fails, they wait for the regular beat.
func (r *redis) subscribe() {
	ctx, cancel := context.WithCancel(context.Background())
	client, channel := r.client, r.rosterKey()
	var listener sync.WaitGroup
	listener.Go(func() {
		_ = client.Receive(ctx, client.B().Subscribe().Channel(channel).Build(), func(message valkey.PubSubMessage) {
			if mark, err := strconv.ParseInt(message.Message, 10, 64); err == nil {
				r.asked(handover.Stamp(mark))
			}
		})
	})
	r.unsubscribe = func() {
		cancel()
		listener.Wait()
	}
}

func (r *redis) disconnect() {
	if r.client != nil {
		r.unsubscribe()
		r.client.Close()
		r.client = nil
	}
}

// eval sends a script's text with every call. That costs some bytes, and spares a round trip to
// load it on each member of a cluster.
func (r *redis) eval(script, key string, args []string) valkey.Completed {
	return r.client.B().Eval().Script(script).Numkeys(1).Key(key).Arg(args...).Build()
}

func (r *redis) apply(ctx context.Context, ops []handover.Op) ([]handover.Row, error) {
	commands := make([]valkey.Completed, len(ops))
	for i, op := range ops {
		args := []string{strconv.Itoa(int(op.Kind)), decimal(op.Epoch), decimal(op.Opened), r.ttl}
		if op.Record != nil {
			args = append(args, string(op.Record))
		}
		commands[i] = r.eval(sessionScript, r.sessionKey(op.Key), args)
	}
	rows := make([]handover.Row, len(ops))
	for i, result := range r.client.DoMulti(ctx, commands...) {
		values := readArray(result)
		rows[i] = handover.Row{
			Epoch: values.stamp(), Previous: values.stamp(), Muddled: values.stamp(),
			Written: values.stamp(), Opened: values.stamp(), Record: values.bytes(),
		}
		if values.err != nil {
			return nil, values.err
		}
	}
	return rows, nil
}

func (r *redis) beat(ctx context.Context, beat handover.Beat) (handover.Roster, error) {
	args := append([]string{
		beat.Node, decimal(beat.Mark), strconv.FormatBool(beat.Broken), strconv.FormatBool(beat.Leave),
		decimal(beat.Ask), string(r.seed[:]), r.ttl, decimal(beat.Highest),
	}, beat.Evict...)
	values := readArray(r.client.Do(ctx, r.eval(rosterScript, r.rosterKey(), args)))
	roster := handover.Roster{Now: values.stamp(), Since: values.stamp()}
	seed := values.bytes()
	for values.more() {
		node, mark := values.bytes(), values.stamp()
		roster.Members = append(roster.Members, handover.Member{Node: string(node), Mark: max(mark, 0), Left: mark < 0})
	}
	if values.err != nil {
		return roster, values.err
	}
	if len(seed) != len(r.seed) {
		return roster, fmt.Errorf("the seed in %q has %d bytes, not %d: delete that key", r.rosterKey(), len(seed), len(r.seed))
	}
	r.seed = [16]byte(seed)
	return roster, nil
}

func decimal(stamp handover.Stamp) string { return strconv.FormatInt(int64(stamp), 10) }

func milliseconds(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }
