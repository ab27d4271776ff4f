package main

import (
	"net"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/capture/synth"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// device talks to the proxy, and copies all that it sends and receives into the recording.
type device struct {
	t         testbed.T
	name      string
	proxyAddr string
	broker    *broker
	recording *recording

	client *testbed.Client
	mirror *synth.Conn
}

// connectAs returns a CONNECT for a lasting session.
func connectAs(clientID string) encode.Packet {
	return encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: clientID, KeepAlive: 60}}
}

func (d *device) connect() {
	d.client, d.mirror = testbed.Dial(d.t, d.proxyAddr), d.recording.dial(d.name)
	d.send(connectAs(d.name))
	d.expect(decode.Connack)
}

func (d *device) send(packet encode.Packet) {
	d.client.Send(packet.Bytes())
	d.mirror.Send(rules.Client, packet.Bytes())
}

// sendUnanswered sends a PUBLISH that passes the proxy, and that the broker loses.
func (d *device) sendUnanswered(packet encode.Packet) {
	d.broker.loseNext.Store(true)
	d.send(packet)
	testbed.Await(d.t, "the PUBLISH to reach the broker", func() bool { return !d.broker.loseNext.Load() })
}

func (d *device) expect(packet decode.Type) {
	d.mirror.Send(rules.Broker, d.client.Expect(packet).Raw)
}

func (d *device) wait(timeout time.Duration) {
	time.Sleep(timeout)
	d.recording.Wait(timeout)
}

func (d *device) reconnect() {
	d.hangUp()
	d.recording.Wait(2 * time.Second)
	d.connect()
}

func (d *device) disconnect() {
	d.send(encode.Packet{Type: decode.Disconnect})
	d.hangUp()
}

// hangUp closes the connection, and waits for the broker to do the same.
func (d *device) hangUp() {
	_ = d.client.Conn.(*net.TCPConn).CloseWrite() // After a DISCONNECT the broker may have been first.
	d.client.ExpectClose()
	d.mirror.Close(rules.Client)
}

func (d *device) expectCutOff() {
	if packet, err := d.client.Read(); err == nil {
		d.t.Fatalf("%s should have been cut off, but received %s", d.name, packet.Type)
	}
	d.mirror.Close(rules.Broker)
}
