//go:build real

package interop

import (
	"context"
	"errors"
	"net"
	"net/url"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/autopaho"
	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	"github.com/eclipse/paho.golang/paho/session"
	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

const (
	reconnectDelay = 100 * time.Millisecond
	connectTimeout = 10 * time.Second
)

func (p profile) dial(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	return p.place.DialContext(ctx, "tcp", p.addr())
}

func startPaho3(t *testing.T, p profile) *device {
	var log testbed.Buffer
	client := mqtt.NewClient(mqtt.NewClientOptions().
		AddBroker("tcp://"+p.addr()).SetClientID(p.ID).SetProtocolVersion(uint(p.Version)).SetCleanSession(p.Clean).
		SetKeepAlive(time.Duration(p.KeepAlive)*time.Second).SetPingTimeout(time.Duration(p.KeepAlive)*time.Second).
		SetWill("wills/"+p.ID, "gone", 1, false).
		SetMaxReconnectInterval(reconnectDelay).SetConnectTimeout(connectTimeout).
		SetCustomOpenConnectionFn(func(*url.URL, mqtt.ClientOptions) (net.Conn, error) { return p.dial(t.Context()) }).
		SetDefaultPublishHandler(func(_ mqtt.Client, m mqtt.Message) { log.AddLine("got " + string(m.Payload())) }).
		SetOnConnectHandler(func(c mqtt.Client) {
			if token := c.Subscribe(p.Topic, p.QoS, nil); token.Wait() && token.Error() == nil {
				log.AddLine("ready")
			}
		}))
	token := client.Connect()
	token.Wait()
	require.NoError(t, token.Error())
	t.Cleanup(func() { client.Disconnect(100) })
	return newDevice(func(payload string) { client.Publish(p.Topic, p.QoS, false, payload) }, log.String)
}

func startPaho5(t *testing.T, p profile) *device {
	var log testbed.Buffer
	ctx := t.Context()
	client, err := autopaho.NewConnection(ctx, autopaho.ClientConfig{
		ServerUrls: []*url.URL{{Scheme: "mqtt", Host: p.addr()}},
		KeepAlive:  p.KeepAlive, CleanStartOnInitialConnection: p.Clean, SessionExpiryInterval: p.sessionExpiry(),
		ReconnectBackoff: autopaho.NewConstantBackoff(reconnectDelay), ConnectTimeout: connectTimeout,
		WillMessage: &paho.WillMessage{Topic: "wills/" + p.ID, Payload: []byte("gone"), QoS: 1},
		AttemptConnection: func(ctx context.Context, _ autopaho.ClientConfig, _ *url.URL) (net.Conn, error) {
			conn, err := p.dial(ctx)
			return packets.NewThreadSafeConn(conn), err
		},
		OnConnectionUp: func(c *autopaho.ConnectionManager, _ *paho.Connack) {
			go func() {
				request := &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: p.Topic, QoS: p.QoS}}}
				if suback, _ := c.Subscribe(ctx, request); suback != nil {
					log.AddLine("ready")
				}
			}()
		},
		ClientConfig: paho.ClientConfig{ClientID: p.ID, OnPublishReceived: []func(paho.PublishReceived) (bool, error){
			func(r paho.PublishReceived) (bool, error) {
				log.AddLine("got " + string(r.Packet.Payload))
				return true, nil
			},
		}},
	})
	require.NoError(t, err)
	t.Cleanup(func() { <-client.Done() })
	return newDevice(func(payload string) {
		message := &paho.Publish{Topic: p.Topic, QoS: p.QoS, Payload: []byte(payload)}
		// The library takes no message between connections, and with no proxy too it can strand one that races a cut,
		// until its timeout. Any other failure shows as a message that never comes back.
		go func() {
			for client.AwaitConnection(ctx) == nil && ctx.Err() == nil {
				_, err := client.Publish(ctx, message)
				if !errors.Is(err, autopaho.ConnectionDownError) && !errors.Is(err, session.ErrNoConnection) && !errors.Is(err, context.DeadlineExceeded) {
					return
				}
				time.Sleep(reconnectDelay)
			}
		}()
	}, log.String)
}
