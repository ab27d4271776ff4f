//go:build real

package interop

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

const siteAddr = "10.2.0.2:1883"

// radioRules name connections by the device's port. One in site_first or device_first works again from
// the next segment that this side sends.
const radioRules = `table ip link {
  set deaf { type inet_service; }
  set mute { type inet_service; }
  set dead { type inet_service; }
  set site_first { type inet_service; }
  set device_first { type inet_service; }
  set back { type inet_service; flags dynamic; }
  chain cut {
    type filter hook forward priority filter;
    oifname "air" tcp dport @site_first add @back { tcp dport }
    iifname "air" tcp sport @device_first add @back { tcp sport }
    oifname "air" tcp dport @back accept
    iifname "air" tcp sport @back accept
    iifname "air" tcp sport @dead reject with tcp reset
    iifname "air" tcp sport @mute drop
    oifname "air" tcp dport @deaf drop
  }
}`

// siteRules name the connections to the broker by the proxy's port.
const siteRules = `table ip link {
  set deaf { type inet_service; }
  chain cut {
    type filter hook input priority filter;
    iifname "lo" tcp dport @deaf drop
  }
}`

// network is devices, a radio link that loses packets, and a site with a capture, the proxy and the broker.
type network struct {
	devices, radio, site testbed.Host

	mode    string
	broker  *testbed.Mosquitto
	proxy   *testbed.Proxy
	capture *testbed.Capture
	// cut holds the ports of the connections that were cut.
	cut []string
}

func newNetwork(t *testing.T, mode, brokerConfig string) *network {
	n := &network{mode: mode, devices: testbed.NewNamespace(t), radio: testbed.NewNamespace(t), site: testbed.NewNamespace(t)}
	testbed.Link(t, testbed.End{Host: n.devices, Device: "eth0", Addrs: []string{"10.1.0.2/24"}},
		testbed.End{Host: n.radio, Device: "air", Addrs: []string{"10.1.0.1/24"}})
	testbed.Link(t, testbed.End{Host: n.site, Device: "eth0", Addrs: []string{"10.2.0.2/24"}},
		testbed.End{Host: n.radio, Device: "wire", Addrs: []string{"10.2.0.1/24"}})
	n.devices.IP(t, "route add default via 10.1.0.1")
	n.site.IP(t, "route add default via 10.2.0.1")
	n.radio.Sysctl(t, "net.ipv4.ip_forward", "1")
	n.radio.Nft(t, radioRules)
	n.site.Nft(t, siteRules)
	n.broker = testbed.StartMosquitto(t, testbed.MosquittoOptions{Host: n.site, Config: brokerConfig})
	n.proxy = testbed.StartProxy(t, testbed.ProxyOptions{Host: n.site, Listen: siteAddr, Upstream: n.broker.Addr, Mode: mode})
	n.capture = testbed.StartCapture(t, n.site, "eth0", "tcp port 1883")
	return n
}

// portsTo returns the local ports of a host's connections to an address.
func portsTo(t *testing.T, host testbed.Host, addr string) (ports []string) {
	for line := range strings.Lines(host.Run(t, "ss", "-Htn", "state", "established", "dst", addr)) {
		ports = append(ports, testbed.Port(strings.Fields(line)[2]))
	}
	return ports
}

// addTo puts ports into sets of a host's rules.
func addTo(t *testing.T, host testbed.Host, ports []string, sets ...string) {
	var commands string
	for _, set := range sets {
		commands += fmt.Sprintf("add element ip link %s { %s }\n", set, strings.Join(ports, ", "))
	}
	if len(ports) > 0 {
		host.Nft(t, commands)
	}
}

// judge stops the proxy and the capture, and runs a subtest on the findings of each.
func (n *network) judge(t *testing.T, check func(t *testing.T, findings []testbed.Finding, capture string)) {
	live, file := n.proxy.Finish(), n.capture.Stop()
	// No two runs are alike, so "go test -artifacts" keeps the evidence.
	testbed.Run(t, "cp", file, testbed.WriteFile(t, "proxy.jsonl", n.proxy.Stdout()), t.ArtifactDir())
	t.Run("proxy", func(t *testing.T) { check(t, live, file) })
	t.Run("capture", func(t *testing.T) { check(t, testbed.Analyze(t, "--mode", n.mode, file), file) })
}
