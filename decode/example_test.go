package decode_test

import (
	"fmt"

	"github.com/mqttwarden/mqttwarden/decode"
)

// The reads may split the stream anywhere. A bad packet is described, and decoding goes on.
func Example() {
	reads := []string{"\x30\x0a\x00\x03a/", "bhel", "lo\x40\x01\x07\xc0\x00"}

	d := decode.Decoder{Version: decode.V311}
	var p decode.Packet
	for _, read := range reads {
		for data := []byte(read); ; {
			n, event := d.Next(data, &p)
			if event == decode.NeedMore {
				break
			}
			data = data[n:]
			switch {
			case !p.Readable():
				fmt.Printf("%s: %s\n", p.Type, p.Fault)
			case p.Type == decode.Publish:
				fmt.Printf("%s %s %q done=%t\n", p.Type, p.Topic, p.Payload, event == decode.Done)
			default:
				fmt.Println(p.Type)
			}
		}
	}
	// Output:
	// PUBLISH a/b "hel" done=false
	// PUBLISH a/b "lo" done=true
	// PUBACK: Remaining Length: impossible for this type, at byte 1
	// PINGREQ
}
