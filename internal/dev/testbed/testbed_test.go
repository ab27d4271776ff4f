//go:build real

package testbed_test

import (
	"crypto/tls"
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

const connect = "\x10\x0d\x00\x04MQTT\x04\x02\x00\x00\x00\x01a"

func TestNamespacesCarryTLSAndAreCaptured(t *testing.T) {
	device, server := testbed.NewNamespace(t), testbed.NewNamespace(t)
	testbed.Link(t,
		testbed.End{Host: device, Device: "eth0", Addrs: []string{"10.1.0.2/24", "fd01::2/64"}},
		testbed.End{Host: server, Device: "eth0", Addrs: []string{"10.1.0.1/24", "fd01::1/64"}})
	ca := testbed.NewCA(t)
	cert := ca.Server(t)
	broker := testbed.StartMosquitto(t, testbed.MosquittoOptions{Host: server, Addr: "10.1.0.1:1883", Config: fmt.Sprintf(
		"listener 8883\nrequire_certificate true\ncafile %s\ncertfile %s\nkeyfile %s", ca.CertFile, cert.CertFile, cert.KeyFile)})
	capture := testbed.StartCapture(t, server, "eth0", "tcp port 1883")

	secure := testbed.NewClient(t, tls.Client(device.Dial(t, "[fd01::1]:8883"), ca.ClientConfig(ca.Client(t, "a"))))
	secure.Connect([]byte(connect))
	plain := testbed.NewClient(t, device.Dial(t, broker.Addr))
	plain.Connect([]byte(connect))

	require.Equal(t, decode.V311, plain.Version)
	require.Equal(t, "10.1.0.2", netip.MustParseAddrPort(plain.Conn.LocalAddr().String()).Addr().String())
	require.Empty(t, secure.ExpectClose(), "the second connection takes the session over")
	require.Contains(t, testbed.Run(t, "tcpdump", "-n", "-A", "-r", capture.Stop()), "MQTT")
}
