package node

import (
	"crypto/tls"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

func TestAListenerThatChangesInTheFileKeepsItsExemptions(t *testing.T) {
	const before = `
mode: enforce
listeners: [{name: lab, listen: "127.0.0.1:0"}]
custom_rules:
  - {id: no-ping, packet: PINGREQ, when: 'listener != "lab"', action: kill}
  - {id: passing, packet: SUBSCRIBE}
overrides:
  - {client_id: strict, listener: lab, mode: enforce}
  - {client_id: first, mode: enforce}
  - {listener: lab, rules: {second-connect: flag, passing: "off"}}
  - {client_id: dev*, mode: enforce}
`
	for name, after := range map[string]string{
		"renamed": strings.ReplaceAll(before, "lab", "legacy"),
		"moved":   strings.Replace(before, "127.0.0.1:0", "127.0.0.2:0", 1),
		"removed": "mode: enforce\nlisten: 127.0.0.2:0\noverrides: [{client_id: first, mode: enforce}, {client_id: [dev*, more*], mode: enforce}]",
	} {
		t.Run(name, func(t *testing.T) {
			r := startRig(t, before)
			r.reload(after)
			r.reload(after)
			require.NoError(t, r.Status().Config.Err)
			device, broker := r.join()
			device.Send(ping, connect("dev1"))
			broker.Expect(decode.Pingreq)
			broker.Expect(decode.Connect)
			for _, clientID := range []string{"strict", "first"} {
				device, broker = r.joinAs(clientID)
				device.Send(connect(clientID))
				assert.Empty(t, broker.ExpectClose(), clientID)
			}
		})
	}
}

func TestARemovedListenerFollowsTheOtherOverrides(t *testing.T) {
	r := startRig(t, `
listeners: [{name: lab, listen: "127.0.0.1:0"}]
overrides: [{client_id: deleted, mode: enforce}, {listener: lab, network: 127.0.0.0/8, client_id: [added, kept], mode: enforce}]`)
	r.reload("listen: 127.0.0.2:0\noverrides: [{client_id: added, mode: monitor}]")
	for _, clientID := range []string{"deleted", "added"} {
		device, broker := r.joinAs(clientID)
		device.Send(connect(clientID))
		broker.Expect(decode.Connect)
	}
	device, broker := r.joinAs("kept")
	device.Send(connect("kept"))
	assert.Empty(t, broker.ExpectClose())
}

func TestARemovedListenerKeepsItsOwnCRL(t *testing.T) {
	tomorrow := time.Now().Add(24 * time.Hour)
	settings := func(ca *testbed.CA, address string, revoked ...testbed.Certificate) string {
		own, crl := ca.Server(t), testbed.WriteFile(t, "crl", string(ca.CRL(t, tomorrow, revoked...)))
		return fmt.Sprintf("tls: {cert: %s, key: %s, client_ca: %s, crl: %s}\nlisten: mqtts://%s", own.CertFile, own.KeyFile, ca.CertFile, crl, address)
	}
	ca := testbed.NewCA(t)
	revoked := ca.Client(t, "dev1")
	r := startRig(t, settings(ca, "127.0.0.1:0", revoked))
	r.reload(settings(testbed.NewCA(t), "127.0.0.2:0"))
	require.NoError(t, r.Status().Config.Err)
	conn, err := tls.Dial("tcp", r.addr(), ca.ClientConfig(revoked))
	require.NoError(t, err, "in TLS 1.3 the refusal comes later")
	defer func() { _ = conn.Close() }()
	r.awaitLog("tls.crl lists it")
}

func TestAListenerThatHasMovedHeedsTheCRL(t *testing.T) {
	ca, tomorrow := testbed.NewCA(t), time.Now().Add(24*time.Hour)
	own, cert, crl := ca.Server(t), ca.Client(t, "dev1"), testbed.WriteFile(t, "crl", string(ca.CRL(t, tomorrow)))
	settings := fmt.Sprintf("tls: {cert: %s, key: %s, client_ca: %s, crl: %s}\nlisten: mqtts://", own.CertFile, own.KeyFile, ca.CertFile, crl)
	r := startRig(t, settings+"127.0.0.1:0")
	conn, err := tls.Dial("tcp", r.addr(), ca.ClientConfig(cert))
	require.NoError(t, err)
	device := testbed.NewClient(t, conn)
	broker := r.admit(device, "dev1")

	r.reload(settings + "127.0.0.2:0")
	device.Send(ping)
	broker.Expect(decode.Pingreq)
	require.NoError(t, os.WriteFile(crl, ca.CRL(t, tomorrow, cert), 0o600))
	r.reload(settings + "127.0.0.2:0")
	assert.Empty(t, broker.ExpectClose())
}
