//go:build real

package interop

import (
	"math/rand/v2"
	"testing"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// Paho sends itself messages of every QoS, up to many frames and records long.
func TestPahoGoWorksOverTLSAndWebSocket(t *testing.T) {
	t.Parallel()
	payload := make([]byte, 40_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload)
	for _, scheme := range []string{"mqtts", "ws", "wss"} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			ca := testbed.NewCA(t)
			options := testbed.ProxyOptions{Listen: scheme + "://" + testbed.FreeAddr(t), Upstream: startMosquitto(t), Mode: "enforce"}
			if server := ca.Server(t); scheme != "ws" {
				options.Args = []string{"--tls-cert", server.CertFile, "--tls-key", server.KeyFile, "--tls-client-ca", ca.CertFile}
			}
			proxy := testbed.StartProxy(t, options)
			await := func(token mqtt.Token) {
				require.True(t, token.WaitTimeout(testbed.Patience))
				require.NoError(t, token.Error())
			}
			client := mqtt.NewClient(mqtt.NewClientOptions().AddBroker(scheme + "://" + proxy.Addr + "/mqtt").
				SetTLSConfig(ca.ClientConfig(ca.Client(t, "meter-7"))).SetClientID("paho"))
			await(client.Connect())
			received := make(chan []byte, 1)
			await(client.Subscribe("echo", 2, func(_ mqtt.Client, m mqtt.Message) { received <- m.Payload() }))
			for qos, size := range []int{1, 2000, len(payload)} {
				await(client.Publish("echo", byte(qos), false, payload[:size]))
				testbed.Await(t, "the message", func() bool { return len(received) > 0 })
				require.Equal(t, payload[:size], <-received)
			}
			client.Disconnect(1000)
			require.Empty(t, proxy.Finish())
		})
	}
}
