//go:build real

package interop

import (
	"context"
	"encoding/json"
	"net/url"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/autopaho"
	"github.com/eclipse/paho.golang/paho"
	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// ackTimeout is how long an application waits before it publishes a reading again. Its library knows nothing
// of that, and gives the copy a new Packet Identifier. The wait doubles with each try.
const ackTimeout = 300 * time.Millisecond

// jobTimeout allows for a busy machine, since a job is a long chain of waits.
const jobTimeout = 3 * testbed.Patience

// job is for each device to publish the readings 0, 1, 2 and so on, each until it is acknowledged.
type job struct {
	Profiles  []profile `json:"profiles"`
	Readings  int       `json:"readings"`
	TimeoutMs int64     `json:"timeoutMs"`
}

// application does a job on one library, and returns when it is done.
type application struct {
	name string
	run  func(*testing.T, job)
}

func applications(t *testing.T) []application {
	return []application{
		{"pahogo", retryOnPahoGo},
		{"pahopy", retryInScript(pahoPython(t), "testdata/retry.py")},
		{"mqttjs", retryInScript("node", filepath.Join(npmInstall(t, "mqttjs"), "retry.js"))},
	}
}

func retryInScript(interpreter, path string) func(*testing.T, job) {
	return func(t *testing.T, j job) {
		argument, err := json.Marshal(j)
		require.NoError(t, err)
		process := testbed.Start(t, interpreter, path, string(argument))
		require.Eventually(t, process.Exited, jobTimeout, 50*time.Millisecond)
		require.Zero(t, process.Wait())
	}
}

func retryOnPahoGo(t *testing.T, j job) {
	ctx, cancel := context.WithTimeout(t.Context(), jobTimeout)
	defer cancel()
	var group sync.WaitGroup
	defer group.Wait()
	for _, p := range j.Profiles {
		connect := connectPaho3
		if p.Version == decode.V5 {
			connect = connectPaho5
		}
		publish := connect(t, p)
		group.Go(func() {
			for n := range j.Readings {
				if !assert.NoError(t, publish.untilAcknowledged(ctx, strconv.Itoa(n)), p.ID) {
					return
				}
			}
		})
	}
}

// publisher reports whether a message was acknowledged in time.
type publisher func(ctx context.Context, payload string) bool

func (publish publisher) untilAcknowledged(ctx context.Context, payload string) error {
	for timeout := ackTimeout; ctx.Err() == nil; timeout *= 2 {
		attempt, cancel := context.WithTimeout(ctx, timeout)
		if publish(attempt, payload) {
			cancel()
			return nil
		}
		<-attempt.Done()
		cancel()
	}
	return ctx.Err()
}

func connectPaho3(t *testing.T, p profile) publisher {
	client := mqtt.NewClient(mqtt.NewClientOptions().
		AddBroker("tcp://" + p.addr()).SetClientID(p.ID).SetProtocolVersion(uint(p.Version)).SetCleanSession(p.Clean).
		SetMaxReconnectInterval(reconnectDelay))
	token := client.Connect()
	token.Wait()
	require.NoError(t, token.Error())
	t.Cleanup(func() { client.Disconnect(100) })
	return func(ctx context.Context, payload string) bool {
		token := client.Publish(p.Topic, p.QoS, false, payload)
		select {
		case <-token.Done():
			return token.Error() == nil
		case <-ctx.Done():
			return false
		}
	}
}

func connectPaho5(t *testing.T, p profile) publisher {
	client, err := autopaho.NewConnection(t.Context(), autopaho.ClientConfig{
		ServerUrls: []*url.URL{{Scheme: "mqtt", Host: p.addr()}},
		KeepAlive:  p.KeepAlive, CleanStartOnInitialConnection: p.Clean, SessionExpiryInterval: p.sessionExpiry(),
		ReconnectBackoff: autopaho.NewConstantBackoff(reconnectDelay), ClientConfig: paho.ClientConfig{ClientID: p.ID},
	})
	require.NoError(t, err)
	t.Cleanup(func() { <-client.Done() })
	return func(ctx context.Context, payload string) bool {
		_, err := client.Publish(ctx, &paho.Publish{Topic: p.Topic, QoS: p.QoS, Payload: []byte(payload)})
		return err == nil
	}
}
