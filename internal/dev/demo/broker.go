package main

import (
	"log/slog"
	"slices"
	"sync/atomic"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/listeners"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// broker is an embedded broker that admits nearly everyone, counts what reaches it, and can lose a message on request.
type broker struct {
	mqtt.HookBase
	addr string

	loseNext                  atomic.Bool
	delivered, secondConnects atomic.Int64
}

func startBroker(t testbed.T) *broker {
	listener := testbed.Local.Listen(t, "127.0.0.1:0")
	b := &broker{addr: listener.Addr().String()}
	server := mqtt.New(&mqtt.Options{Logger: slog.New(slog.DiscardHandler)})
	must(t, server.AddHook(b, nil))
	must(t, server.AddListener(listeners.NewNet("demo", listener)))
	must(t, server.Serve())
	t.Cleanup(func() { must(t, server.Close()) })
	return b
}

func (b *broker) ID() string { return "demo" }

func (b *broker) Provides(event byte) bool {
	return slices.Contains([]byte{mqtt.OnConnectAuthenticate, mqtt.OnACLCheck, mqtt.OnPacketRead, mqtt.OnPublish}, event)
}

func (b *broker) OnConnectAuthenticate(_ *mqtt.Client, packet packets.Packet) bool {
	return string(packet.Connect.Password) != wrongPassword
}

func (b *broker) OnACLCheck(*mqtt.Client, string, bool) bool { return true }

// OnPacketRead sees every packet. The connection has a name only once its first CONNECT is read.
func (b *broker) OnPacketRead(client *mqtt.Client, packet packets.Packet) (packets.Packet, error) {
	if packet.FixedHeader.Type == packets.Connect && client.ID != "" {
		b.secondConnects.Add(1)
	}
	return packet, nil
}

func (b *broker) OnPublish(_ *mqtt.Client, packet packets.Packet) (packets.Packet, error) {
	if b.loseNext.Swap(false) {
		return packet, packets.ErrRejectPacket
	}
	b.delivered.Add(1)
	return packet, nil
}
