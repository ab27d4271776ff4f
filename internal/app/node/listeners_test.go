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
`
	for name, after := range map[string]string{
		"renamed": strings.ReplaceAll(before, "lab", "legacy"),
		"moved":   strings.Replace(before, "127.0.0.1:0", "127.0.0.2:0", 1),
		"removed": "mode: enforce\nlisten: 127.0.0.2:0",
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
