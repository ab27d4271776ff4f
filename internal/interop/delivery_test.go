//go:build real

package interop

import (
	"fmt"
	"testing"

	"github.com/mqttwarden/mqttwarden/internal/testbed"
)

// Every library, version and QoS sends equal payloads through enforce, and is made to reconnect.
func TestRealClientsDeliverEverythingThroughEnforce(t *testing.T) {
	all := profiles(t, 0, 1, 2)
	for name, start := range brokers {
		t.Run(name, func(t *testing.T) {
			proxy := startEnforcing(t, start(t))
			together(t, all, func(t *testing.T, p profile) { deliverAcrossReconnects(t, p, proxy.Addr) })
			assertSpared(t, name, proxy.Finish())
		})
	}
}

func deliverAcrossReconnects(t *testing.T, p profile, proxy string) {
	const copies = 5
	link := startRelay(t, proxy)
	d := p.library.start(t, p.via(link.addr))
	send := func(payload string) {
		for range copies {
			d.publish(payload)
		}
	}
	awaitEcho := func(payload string) {
		testbed.Await(t, "every copy of "+payload, func() bool { return d.received(payload) >= copies })
	}
	awaitConnection := func(n int) {
		testbed.Await(t, fmt.Sprint("connection ", n), func() bool { return d.ready() >= n })
	}

	awaitConnection(1)
	send("first")
	awaitEcho("first")
	link.cut()

	awaitConnection(2)
	link.cutDuring(t, func() { send("owed") })
	awaitConnection(3)
	// Only a session that lasts owes what was under way.
	if p.QoS > 0 && !p.Clean {
		awaitEcho("owed")
	}
	send("last")
	awaitEcho("last")
}
