//go:build real && linux

package proxy

import (
	"context"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

// recipe returns the first code block of a language under the headings of the manual's page.
func recipe(t *testing.T, language string, headings ...string) string {
	page, err := os.ReadFile("../docs/transparent.md")
	require.NoError(t, err)
	text := string(page)
	for _, heading := range headings {
		var found bool
		_, text, found = strings.Cut(text, "# "+heading+"\n")
		require.True(t, found, heading)
	}
	block := regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindStringSubmatch(text)
	require.NotNil(t, block)
	return block[1]
}

// lab is a device and a broker with a gateway between them.
type lab struct {
	t                       *testing.T
	device, gateway, server testbed.Host
	mosquitto               *testbed.Mosquitto
}

// families lists, for IPv4 and IPv6, the addresses in a lab.
var families = []struct{ device, gatewayLAN, gatewayWAN, broker string }{
	{"10.1.0.2", "10.1.0.1:1884", "10.2.0.1", "10.2.0.2:1883"},
	{"fd01::2", "[fd01::1]:1884", "fd02::1", "[fd02::2]:1883"},
}

func newLab(t *testing.T) *lab {
	l := &lab{t: t, device: testbed.NewNamespace(t), gateway: testbed.NewNamespace(t), server: testbed.NewNamespace(t)}
	testbed.Link(t, testbed.End{Host: l.gateway, Device: "lan", Addrs: []string{"10.1.0.1/24", "fd01::1/64"}},
		testbed.End{Host: l.device, Device: "eth0", Addrs: []string{"10.1.0.2/24", "fd01::2/64"}})
	testbed.Link(t, testbed.End{Host: l.gateway, Device: "wan", Addrs: []string{"10.2.0.1/24", "fd02::1/64"}},
		testbed.End{Host: l.server, Device: "eth0", Addrs: []string{"10.2.0.2/24", "fd02::2/64"}})
	l.device.IP(t, "route add default via 10.1.0.1")
	l.device.IP(t, "-6 route add default via fd01::1")
	l.server.IP(t, "route add default via 10.2.0.1")
	l.server.IP(t, "-6 route add default via fd02::1")
	l.gateway.Sysctl(t, "net.ipv4.ip_forward", "1")
	l.gateway.Sysctl(t, "net.ipv6.conf.all.forwarding", "1")
	l.mosquitto = testbed.StartMosquitto(t, testbed.MosquittoOptions{Host: l.server, Addr: families[0].broker, Config: "listener 1883 fd02::2"})
	return l
}

func (l *lab) startProxy(config string, p path) *testbed.Proxy {
	if p.portable {
		config += "portable: true\n"
	}
	return testbed.StartProxy(l.t, testbed.ProxyOptions{Host: l.gateway, Addr: "127.0.0.1:1884", Mode: "enforce", Config: config})
}

func connectAs(id string) []byte {
	return encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: id, Clean: true}}.Bytes()
}

func (l *lab) dial(addr string) *testbed.Client {
	return testbed.NewClient(l.t, l.device.Dial(l.t, addr))
}

// seenAs returns the address from which Mosquitto logged a client.
func (l *lab) seenAs(id string) string {
	l.mosquitto.AwaitLog(" as " + id + " ")
	return regexp.MustCompile(`connected from (\S+):\d+ as ` + id + " ").FindStringSubmatch(l.mosquitto.Output())[1]
}

// checkInspected has a real client and a faulty one dial the broker's own address.
func (l *lab) checkInspected(warden *testbed.Proxy, keepsSource bool) {
	for _, family := range families {
		broker, id := netip.MustParseAddrPort(family.broker), "real-"+family.device
		l.device.Run(l.t, "mosquitto_pub", "-h", broker.Addr().String(), "-i", id, "-q", "2", "-t", "a", "-m", "b")
		if keepsSource {
			assert.Equal(l.t, family.device, l.seenAs(id))
		} else {
			assert.Equal(l.t, family.gatewayWAN, l.seenAs(id))
		}

		faulty, id := l.dial(family.broker), "faulty-"+family.device
		faulty.Connect(connectAs(id))
		faulty.Send(connectAs(id))
		faulty.ExpectClose()
		finding := warden.AwaitFinding("second-connect", id)
		assert.Equal(l.t, faulty.Conn.LocalAddr().String(), finding.ClientAddr)
		assert.Equal(l.t, family.broker, finding.BrokerAddr)

		direct := l.dial(family.gatewayLAN)
		direct.Send(connectAs("direct"))
		assert.Empty(l.t, direct.ExpectClose())
	}
	warden.AwaitLogCount("refused a loop", len(families))
	assert.Len(l.t, warden.Finish(), len(families))
}

func (l *lab) checkFailsOpen() (uninspected []*testbed.Client) {
	for _, family := range families {
		device := l.dial(family.broker)
		device.Connect(connectAs("uninspected-" + family.device))
		uninspected = append(uninspected, device)
	}
	return uninspected
}

func (l *lab) checkFailsClosed() {
	ctx, cancel := context.WithTimeout(l.t.Context(), testbed.Patience)
	defer cancel()
	for _, family := range families {
		_, err := l.device.DialContext(ctx, "tcp", family.broker)
		assert.ErrorContains(l.t, err, "refused")
	}
}

func TestRedirectRecipes(t *testing.T) {
	onPaths(t, plainPaths, func(t *testing.T, p path) {
		l := newLab(t)
		l.gateway.Nft(t, recipe(t, "nft", "redirect", "Failing closed"))
		l.checkInspected(l.startProxy(recipe(t, "yaml", "redirect"), p), false)
		l.checkFailsClosed()
		l.gateway.Nft(t, "delete table inet mqttwarden")
		l.checkFailsOpen()
	})
}

func TestTProxyRecipes(t *testing.T) {
	onPaths(t, plainPaths, func(t *testing.T, p path) {
		for _, failing := range []string{"Failing open", "Failing closed"} {
			l := newLab(t)
			for line := range strings.Lines(recipe(t, "sh", "tproxy")) {
				l.gateway.IP(t, strings.TrimPrefix(line, "ip "))
			}
			l.gateway.Nft(t, recipe(t, "nft", "tproxy", failing))
			l.checkInspected(l.startProxy(recipe(t, "yaml", "tproxy"), p), true)
			if failing == "Failing closed" {
				l.checkFailsClosed()
				continue
			}
			uninspected := l.checkFailsOpen()
			l.startProxy(recipe(t, "yaml", "tproxy"), p)
			for _, device := range uninspected {
				device.Send(ping)
				assert.Empty(t, device.ExpectClose(), "the proxy's return resets it")
			}
		}
	})
}

func TestRuleThatCatchesOurOwnConnectionsIsALoop(t *testing.T) {
	onPaths(t, plainPaths, func(t *testing.T, p path) {
		l := newLab(t)
		l.gateway.Nft(t, recipe(t, "nft", "redirect")+`table inet careless {
			chain out { type nat hook output priority -100; tcp dport 1883 redirect to :1884; }
		}`)
		warden := l.startProxy(recipe(t, "yaml", "redirect"), p)
		for i, family := range families {
			device := l.dial(family.broker)
			device.Send(connectAs("looped"))
			assert.Empty(t, device.ExpectClose())
			warden.AwaitLogCount("refused a loop", i+1)
		}
	})
}

func TestSourceAddressesAddPorts(t *testing.T) {
	onPaths(t, plainPaths, func(t *testing.T, p path) {
		l := newLab(t)
		l.gateway.IP(t, "addr add 10.2.0.3/24 dev wan")
		l.gateway.Sysctl(t, "net.ipv4.ip_local_port_range", "40000 40003")
		warden := l.startProxy("listen: 0.0.0.0:1884\nupstream: {url: 10.2.0.2:1883, source: [10.2.0.1, 10.2.0.3]}\n", p)
		warden.AwaitLog(`"source_ports":8`)
		for i := range 8 {
			l.dial(families[0].gatewayLAN).Connect(connectAs(string(rune('a' + i))))
		}
		extra := l.dial(families[0].gatewayLAN)
		extra.Send(connectAs("extra"))
		assert.Empty(t, extra.ExpectClose())
		warden.AwaitLog("no source port is free")
	})
}

func TestAnUpgradeKeepsIntercepting(t *testing.T) {
	for _, method := range []string{"redirect", "tproxy"} {
		t.Run(method, func(t *testing.T) {
			t.Parallel()
			l := newLab(t)
			if method == "tproxy" {
				for line := range strings.Lines(recipe(t, "sh", method)) {
					l.gateway.IP(t, strings.TrimPrefix(line, "ip "))
				}
			}
			l.gateway.Nft(t, recipe(t, "nft", method, "Failing closed"))
			warden := testbed.StartFamily(t, testbed.FamilyOptions{Host: l.gateway, Config: recipe(t, "yaml", method) + "mode: enforce"})
			devices := map[string]*testbed.Client{}
			join := func(when string) {
				for _, family := range families {
					id := when + family.device
					devices[id] = l.dial(family.broker)
					devices[id].Connect(connectAs(id))
				}
			}
			join("before-")
			warden.Upgrade()
			join("after-")
			for id, device := range devices {
				device.Send(ping)
				device.Expect(decode.Pingresp)
				device.Send(connectAs(id))
				device.ExpectClose()
			}
			assert.Len(t, warden.Finish(), len(devices))
		})
	}
}
