//go:build real

package interop

import (
	"bufio"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

const (
	// outage is longer than the second after which a PUBACK counts as lost.
	outage = 1300 * time.Millisecond
	// respite lets devices reconnect and work between outages.
	respite       = 2500 * time.Millisecond
	publishPeriod = 150 * time.Millisecond
)

// fates are the ways in which a connection dies: the sets that it joins at first, and after the outage.
var fates = [][2][]string{
	{{"deaf"}, {"dead"}},         // Acks are lost, and the site never learns of the end.
	{{"deaf", "mute"}, {"dead"}}, // Messages are lost too.
	{{"deaf"}, {"mute"}},         // Nobody is told: Keep Alive must find out.
	{{"mute"}, {"dead"}},         // The broker's messages arrive, and their acks do not.
}

// cutAll gives a fate to every open connection that has none.
func (n *network) cutAll(t *testing.T, fate [2][]string) {
	ports := slices.DeleteFunc(portsTo(t, n.devices, siteAddr), func(port string) bool { return slices.Contains(n.cut, port) })
	n.cut = append(n.cut, ports...)
	for i, pause := range []time.Duration{outage, respite} {
		addTo(t, n.radio, ports, fate[i]...)
		time.Sleep(pause)
	}
}

func TestFailingLinksKillNoCorrectClientAndShowTheRenumberingOne(t *testing.T) {
	const cuts, mostRounds = 250, 20
	n := newNetwork(t, "enforce", "")
	fleet := startFleet(t, n.devices)

	ctx, stop := context.WithCancel(t.Context())
	var group sync.WaitGroup
	defer group.Wait()
	defer stop()
	group.Go(func() { publishReadings(ctx, fleet) })
	renumberers := map[string]bool{"renumber-dup": true, "renumber-plain": false}
	for id, dup := range renumberers {
		group.Go(func() { (&renumberer{profile: profile{ID: id, place: n.devices}.via(siteAddr), dup: dup}).run(ctx) })
		n.broker.AwaitLog(" as " + id + " ")
	}
	for round := 0; (len(n.cut) < cuts || round < len(fates)) && round < mostRounds; round++ {
		n.cutAll(t, fates[round%len(fates)])
	}
	stop()
	t.Logf("cut %d connections", len(n.cut))
	assert.GreaterOrEqual(t, len(n.cut), cuts)
	awaitRecovery(t, fleet)

	n.judge(t, func(t *testing.T, findings []testbed.Finding, capture string) {
		for id := range renumberers {
			assert.True(t, slices.ContainsFunc(findings, func(f testbed.Finding) bool {
				return f.ClientID == id && f.Rule == "resend-new-id"
			}), "%s was not found", id)
		}
		assertSpared(t, "mosquitto", slices.DeleteFunc(findings, func(f testbed.Finding) bool {
			return strings.HasPrefix(f.ClientID, "renumber-") || f.Rule == "connect-not-first" && opensWithPublish(t, capture, f.ClientAddr)
		}))
	})
}

// opensWithPublish asks tshark whether a connection's first byte is that of a PUBLISH. Paho for Python
// sends one ahead of CONNECT when a call races with its reconnect, and any broker closes on that.
func opensWithPublish(t *testing.T, capture, client string) bool {
	filter := "tcp.seq == 1 && tcp.len > 0 && tcp.srcport == " + testbed.Port(client)
	return strings.HasPrefix(testbed.Run(t, "tshark", "-n", "-r", capture, "-Y", filter, "-T", "fields", "-e", "tcp.payload"), "3")
}

func startFleet(t *testing.T, place testbed.Host) map[string]*device {
	fleet := map[string]*device{}
	for _, p := range profiles(t, 1, 2) {
		p.place, p.KeepAlive = place, 5 // Mosquitto's clients take no less.
		fleet[p.ID] = p.library.start(t, p.via(siteAddr))
	}
	for id, d := range fleet {
		testbed.Await(t, id+" to connect", func() bool { return d.ready() > 0 })
	}
	return fleet
}

// publishReadings mixes readings that repeat, which look most like re-sends, with ones that never do.
func publishReadings(ctx context.Context, fleet map[string]*device) {
	for n := 0; ctx.Err() == nil; n++ {
		reading := fmt.Sprint("level-", n/2%3)
		if n%3 == 2 {
			reading = fmt.Sprint("count-", n)
		}
		for _, d := range fleet {
			d.publish(reading)
		}
		time.Sleep(publishPeriod)
	}
}

// awaitRecovery wants every device to be at work again.
func awaitRecovery(t *testing.T, fleet map[string]*device) {
	var silent []string
	defer func() { assert.Empty(t, silent) }()
	testbed.Await(t, "every device to get a message back", func() bool {
		silent = nil
		for id, d := range fleet {
			if d.received("recovered") == 0 {
				d.publish("recovered")
				silent = append(silent, id)
			}
		}
		time.Sleep(publishPeriod)
		return len(silent) == 0
	})
}

// renumberer is firmware that takes a new Packet Identifier for every send. With no PUBACK in time
// it reconnects, and sends the same message again.
type renumberer struct {
	profile
	dup     bool
	message encode.Packet
	// owed says that the message has been sent and not acknowledged.
	owed bool
}

func (r *renumberer) run(ctx context.Context) {
	for ctx.Err() == nil {
		_ = r.work(ctx) // Every connection ends in a cut or a kill.
		time.Sleep(reconnectDelay)
	}
}

func (r *renumberer) work(ctx context.Context) error {
	const ackTimeout = 2 * time.Second
	conn, err := r.dial(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	reader := bufio.NewReader(conn)
	ask := func(p encode.Packet) error {
		_ = conn.SetDeadline(time.Now().Add(ackTimeout))
		_, _ = conn.Write(p.Bytes()) // If it fails, so does the read.
		_, err := testbed.ReadPacket(reader, nil)
		return err
	}
	err = ask(encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: r.ID, KeepAlive: 60}})
	for ; err == nil && ctx.Err() == nil; time.Sleep(publishPeriod) {
		err = ask(r.next())
		r.owed = err != nil
	}
	return err
}

func (r *renumberer) next() encode.Packet {
	id := r.message.ID + 1
	if !r.owed {
		r.message = encode.Packet{Type: decode.Publish, QoS: 1, Topic: "meter", Payload: fmt.Append(nil, "count-", id)}
	}
	r.message.ID, r.message.Dup = id, r.owed && r.dup
	return r.message
}
