//go:build real

package interop

import (
	"fmt"
	"testing"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

const bridgeConfig = `log_type all
connection site
address %[1]s
remote_clientid %[2]s
bridge_protocol_version %[3]s
cleansession %[4]t
restart_timeout 1
topic %[2]s/up/# out 2
topic %[2]s/down/# in 2
`

// A Mosquitto at the edge bridges to one at the site through enforce, both ways and across a cut.
func TestMosquittoAsBridge(t *testing.T) {
	site := testbed.StartMosquitto(t, testbed.MosquittoOptions{})
	proxy := startEnforcing(t, site.Addr)
	var bridges []profile
	for _, version := range everyVersion {
		for _, clean := range []bool{true, false} {
			bridges = append(bridges, profile{ID: fmt.Sprintf("bridge-v%d-%t", version, clean), Version: version, Clean: clean})
		}
	}
	together(t, bridges, func(t *testing.T, p profile) {
		link := startRelay(t, proxy.Addr)
		version := map[decode.Version]string{decode.V31: "mqttv31", decode.V311: "mqttv311", decode.V5: "mqttv50"}[p.Version]
		edge := testbed.StartMosquitto(t, testbed.MosquittoOptions{Config: fmt.Sprintf(bridgeConfig, link.addr, p.ID, version, p.Clean)})
		up := newCrossing(t, edge.Addr, site.Addr, p.ID+"/up/level")
		down := newCrossing(t, site.Addr, edge.Addr, p.ID+"/down/level")

		edge.AwaitLogCount("Received SUBACK from local.", 1)
		up.deliver("first")
		down.deliver("first")
		link.cutDuring(t, func() {
			up.send("owed", 1, 2)
			down.send("owed", 1, 2)
		})
		edge.AwaitLogCount("Received SUBACK from local.", 2)
		if !p.Clean {
			up.await("owed", 2)
		}
		// In MQTT 5 the bridge asks for no Session Expiry, so the site keeps nothing for it.
		if !p.Clean && p.Version != decode.V5 {
			down.await("owed", 2)
		}
		up.deliver("last")
		down.deliver("last")
	})
	assertSpared(t, "mosquitto", proxy.Finish())
}

// crossing is a topic that is published at one broker and read at another.
type crossing struct {
	t           *testing.T
	from, topic string
	reader      *testbed.Process
}

const crossingCopies = 3

func newCrossing(t *testing.T, from, to, topic string) crossing {
	reader := testbed.Start(t, "stdbuf", "-oL", testbed.Require(t, "mosquitto_sub"), "-d", "-h", "127.0.0.1", "-p", testbed.Port(to), "-t", topic, "-F", "got %p")
	reader.AwaitLog("received SUBACK")
	return crossing{t: t, from: from, topic: topic, reader: reader}
}

func (c crossing) send(payload string, levels ...int) {
	for _, qos := range levels {
		testbed.Run(c.t, "mosquitto_pub", "-h", "127.0.0.1", "-p", testbed.Port(c.from), "-t", c.topic, "-m", payload,
			"-q", fmt.Sprint(qos), "--repeat", fmt.Sprint(crossingCopies))
	}
}

func (c crossing) await(payload string, levels int) {
	c.reader.AwaitLogCount("got "+payload, levels*crossingCopies)
}

func (c crossing) deliver(payload string) {
	c.send(payload, 0, 1, 2)
	c.await(payload, 3)
}
