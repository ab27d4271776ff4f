//go:build real

package interop

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/rules"
)

// Every library, version and QoS sends equal payloads through enforce, and is made to reconnect.
func TestRealClientsDeliverEverythingThroughEnforce(t *testing.T) {
	proxy := startEnforcing(t, startMosquitto(t))
	var links sync.Map
	together(t, profiles(t, 0, 1, 2), func(t *testing.T, p profile) {
		e := startEcho(t, p, proxy.Addr)
		e.deliverAcrossReconnects(p)
		links.Store(p.ID, e.link)
	})
	findings := proxy.Finish()
	assertSpared(t, "mosquitto", findings)
	for _, f := range findings {
		if link, ok := links.Load(f.ClientID); ok && f.Rule == "packet-incomplete" && f.Sender == "client" {
			assert.True(t, link.(*relay).hasCutPacket(), f.Line)
			continue
		}
		rule, _ := rules.Lookup(f.Rule)
		assert.False(t, rule.Kind == rules.HealthKind || f.Rule == "answer-missing", f.Line)
	}
}

// With no proxy at all, mochi can lose the messages of a resumed session, and its reason codes stop
// two of the libraries in MQTT 5. So less is asked of it than of Mosquitto.
func TestRealClientsWorkWithMochiThroughEnforce(t *testing.T) {
	proxy := startEnforcing(t, startMochi(t))
	all := slices.DeleteFunc(profiles(t, 0, 1, 2), func(p profile) bool {
		return p.Version == decode.V5 && p.QoS > 0 && (p.library.name == "pahopy" || p.library.name == "mqttjs")
	})
	together(t, all, func(t *testing.T, p profile) {
		e := startEcho(t, p, proxy.Addr)
		e.deliver("first")
		e.link.cutDuring(t, func() { e.send("owed") })
		// A library may give up for good on a broker whose first packet is no CONNACK.
		brokerFailed := func(f testbed.Finding) bool {
			return f.Rule == "connack-not-first" && strings.HasPrefix(f.ClientID, p.ID)
		}
		testbed.Await(t, "connection 2", func() bool { return e.ready() >= 2 || slices.ContainsFunc(proxy.Findings(), brokerFailed) })
	})
	assertSpared(t, "mochi", proxy.Finish())
}

func (e echo) deliverAcrossReconnects(p profile) {
	e.deliver("first")
	e.link.cut()
	e.awaitConnection(2)
	e.link.cutDuring(e.t, func() { e.send("owed") })
	e.awaitConnection(3)
	// Only a session that lasts owes what was under way.
	if p.QoS > 0 && !p.Clean {
		e.await("owed")
	}
	e.deliver("last")
}

// echo is a device behind a relay, which sends each payload several times and gets it back.
type echo struct {
	*device
	t    *testing.T
	link *relay
}

const echoCopies = 5

func startEcho(t *testing.T, p profile, proxy string) echo {
	link := startRelay(t, proxy)
	e := echo{device: p.library.start(t, p.via(link.addr)), t: t, link: link}
	e.awaitConnection(1)
	return e
}

func (e echo) awaitConnection(n int) {
	testbed.Await(e.t, fmt.Sprint("connection ", n), func() bool { return e.ready() >= n })
}

func (e echo) send(payload string) {
	for range echoCopies {
		e.publish(payload)
	}
}

func (e echo) await(payload string) {
	testbed.Await(e.t, "every copy of "+payload, func() bool { return e.received(payload) >= echoCopies })
}

func (e echo) deliver(payload string) {
	e.send(payload)
	e.await(payload)
}
