//go:build real

package interop

import (
	"log/slog"
	"path/filepath"
	"testing"

	mochi "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/hooks/auth"
	"github.com/mochi-mqtt/server/v2/listeners"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// brokers start a broker each, and return its address.
var brokers = map[string]func(*testing.T) string{"mosquitto": startMosquitto, "mochi": startMochi}

func startMosquitto(t *testing.T) string {
	return testbed.StartMosquitto(t, testbed.MosquittoOptions{}).Addr
}

func startMochi(t *testing.T) string {
	server := mochi.New(&mochi.Options{Logger: slog.New(slog.DiscardHandler)})
	listener := listeners.NewTCP(listeners.Config{ID: "tcp", Address: "127.0.0.1:0"})
	require.NoError(t, server.AddHook(new(auth.AllowHook), nil))
	require.NoError(t, server.AddListener(listener))
	require.NoError(t, server.Serve())
	t.Cleanup(func() { require.NoError(t, server.Close()) })
	return listener.Address()
}

// installAedes returns the start of a broker that has no MQTT 5.
func installAedes(t *testing.T) func(*testing.T) string {
	script := filepath.Join(npmInstall(t, "aedes"), "broker.mjs")
	return func(t *testing.T) string {
		addr := testbed.FreeAddr(t)
		testbed.Start(t, "node", script, testbed.Port(addr)).AwaitPort(testbed.Local, addr)
		return addr
	}
}

func startEnforcing(t *testing.T, broker string) *testbed.Proxy {
	return testbed.StartProxy(t, testbed.ProxyOptions{Upstream: broker, Mode: "enforce"})
}
