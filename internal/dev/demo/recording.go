package main

import (
	"io"
	"net/netip"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/capture/synth"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// recording writes the devices' traffic as a plant's mirror port would show it, with no need of root.
type recording struct {
	*synth.Capture
	devices     []string
	connections uint16
}

func newRecording(w io.Writer) *recording {
	return &recording{Capture: synth.New(w, synth.Options{
		Comment: "Written by mqttwarden's demo, with stand-in addresses and times.",
		Step:    time.Millisecond,
	})}
}

// dial opens a connection from a device's own address.
func (r *recording) dial(device string) *synth.Conn {
	if !slices.Contains(r.devices, device) {
		r.devices = append(r.devices, device)
		r.Wait(3 * time.Second)
	}
	r.connections++
	addr := netip.AddrFrom4([4]byte{192, 0, 2, byte(10 + slices.Index(r.devices, device))})
	return r.Dial(netip.AddrPortFrom(addr, 40000+r.connections), netip.MustParseAddrPort("192.0.2.1:1883"))
}

// addLostAck adds what loopback cannot play: the broker answers, and the radio link drops the ack.
func (r *recording) addLostAck(device string) {
	open := func(sessionPresent uint8) *synth.Conn {
		conn := r.dial(device)
		conn.Send(rules.Client, connectAs(device).Bytes())
		conn.Send(rules.Broker, encode.Packet{Type: decode.Connack, AckFlags: sessionPresent}.Bytes())
		return conn
	}
	report := func(conn *synth.Conn, id uint16) {
		conn.Send(rules.Client, publish(id, "fleet/tracker", "door opened").Bytes())
		conn.Send(rules.Broker, encode.Packet{Type: decode.Puback, ID: id}.Bytes())
	}
	first := open(0)
	first.Deaf(rules.Client, true)
	report(first, 7)
	r.Wait(5 * time.Second)
	first.Reset(rules.Client)

	second := open(1)
	r.Wait(ackTimeout)
	report(second, 8)
	second.Close(rules.Client)
}
