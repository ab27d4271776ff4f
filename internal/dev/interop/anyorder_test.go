//go:build real

package interop

import (
	"fmt"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// Paho Go's default store is a map. Each device here sends one reading over and over. The proxy sees the
// first and no ack, and the rest die with the link. So a re-send that comes ahead of the first looks like
// a renumbered copy of it.
func TestPahoGoResendsInAnyOrderAndIsSpared(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"monitor", "enforce"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			resendInAnyOrder(t, newNetwork(t, mode, "log_type all"))
		})
	}
}

func resendInAnyOrder(t *testing.T, n *network) {
	const devices, messages, reading = 24, 6, "level-2"
	fleet := map[string]*device{}
	for i := range devices {
		id := fmt.Sprint("pahogo3-", i)
		p := profile{ID: id, Topic: "echo/" + id, Version: everyVersion[i%2], QoS: byte(1 + i/2%2), KeepAlive: 60, place: n.devices}
		fleet[id] = startPaho3(t, p.via(siteAddr))
		testbed.Await(t, id+" to subscribe", func() bool { return fleet[id].ready() > 0 })
	}

	addTo(t, n.site, portsTo(t, n.site, n.broker.Addr), "deaf")
	for id, d := range fleet {
		d.publish(reading)
		n.broker.AwaitLog("Received PUBLISH from " + id + " ")
	}
	ports := portsTo(t, n.devices, siteAddr)
	addTo(t, n.radio, ports, "deaf", "mute")
	for _, d := range fleet {
		for range messages - 1 {
			d.publish(reading)
		}
	}
	addTo(t, n.radio, ports, "dead")

	overtaken := 0
	for id, d := range fleet {
		// An echo may come twice, so only the identifiers show that no message is lost.
		var arrived []string
		testbed.Await(t, "every message of "+id, func() bool {
			arrived = publishedIDs(n.broker, id)
			return len(slices.Compact(slices.Sorted(slices.Values(arrived)))) == messages && len(arrived) > messages &&
				d.received(reading) >= messages
		})
		if arrived[1] != arrived[0] {
			overtaken++
		}
	}
	t.Logf("%d of %d devices re-sent a later message ahead of the first", overtaken, devices)
	assert.Positive(t, overtaken)

	n.judge(t, func(t *testing.T, findings []testbed.Finding, _ string) { assertSpared(t, "mosquitto", findings) })
}

// publishedIDs returns the Packet Identifiers of a client's messages, from a broker that logs all.
func publishedIDs(broker *testbed.Mosquitto, client string) (ids []string) {
	line := regexp.MustCompile(`Received PUBLISH from ` + client + ` \(d., q., r., m(\d+)`)
	for _, match := range line.FindAllStringSubmatch(broker.Output(), -1) {
		ids = append(ids, match[1])
	}
	return ids
}
