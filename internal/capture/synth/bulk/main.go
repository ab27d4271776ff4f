// Bulk writes a large capture of legal traffic to standard output, to measure analyze on.
package main

import (
	"flag"
	"fmt"
	"log"
	"net/netip"
	"os"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/capture/synth"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

var broker = netip.MustParseAddrPort("192.0.2.1:1883")

func main() {
	kind := flag.String("kind", "messages", "messages (lasting connections), churn (one message for each connection) or syns (a million)")
	megabytes := flag.Int64("mb", 100, "the size of messages and churn")
	devices := flag.Int("devices", 100, "how many devices take turns")
	flag.Parse()
	capture := synth.New(os.Stdout, synth.Options{Classic: true, Step: 50 * time.Microsecond})
	switch size := *megabytes * 1e6; {
	case *devices < 1:
		log.Fatal("-devices must be at least 1")
	case *kind == "messages":
		conns := make([]*synth.Conn, *devices)
		for device := range conns {
			conns[device] = connect(capture, device, device)
		}
		for n := 0; capture.Size() < size && capture.Err() == nil; n++ {
			publish(conns[n%*devices], n%*devices, n / *devices)
		}
	case *kind == "churn":
		for n := 0; capture.Size() < size && capture.Err() == nil; n++ {
			conn := connect(capture, n, n%*devices)
			publish(conn, n%*devices, n)
			conn.Push(rules.Client, encode.Packet{Type: decode.Disconnect}.Bytes())
			conn.Close(rules.Client)
		}
	case *kind == "syns":
		for n := range 1_000_000 {
			capture.Knock(address(n), broker)
		}
	default:
		log.Fatalf("unknown -kind %q", *kind)
	}
	if err := capture.Close(); err != nil {
		log.Fatal(err)
	}
}

func address(n int) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)}), 40000)
}

func connect(capture *synth.Capture, n, device int) *synth.Conn {
	conn := capture.Dial(address(n), broker)
	conn.Push(rules.Client, encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: fmt.Sprint("dev", device), Clean: true}}.Bytes())
	conn.Push(rules.Broker, encode.Packet{Type: decode.Connack}.Bytes())
	return conn
}

// publish writes a 64-byte QoS 1 message and its PUBACK.
func publish(conn *synth.Conn, device, n int) {
	id := uint16(n%65535) + 1
	conn.Push(rules.Client, encode.Packet{
		Type: decode.Publish, QoS: 1, ID: id, Topic: fmt.Sprint("plant/", device, "/temp"), Payload: fmt.Appendf(nil, "%064d", n),
	}.Bytes())
	conn.Push(rules.Broker, encode.Packet{Type: decode.Puback, ID: id}.Bytes())
}
