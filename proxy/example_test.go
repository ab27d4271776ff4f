package proxy_test

import (
	"fmt"
	"io"
	"log"
	"net"

	"github.com/mqttwarden/mqttwarden/proxy"
	"github.com/mqttwarden/mqttwarden/rules"
)

// A device that opens with PINGREQ is cut off, and the broker never hears of it.
func Example() {
	engine, err := rules.New(rules.Options{
		Policy: rules.Policy{Mode: rules.Enforce},
		Report: func(f rules.Finding) { fmt.Println(f.Rule, f.Action) },
	})
	if err != nil {
		log.Fatal(err)
	}
	server, err := proxy.Start(proxy.Config{
		Engine: engine,
		Listeners: []proxy.Listener{{
			URL:      "127.0.0.1:0",
			Upstream: proxy.Upstream{URLs: []string{"127.0.0.1:1883"}},
		}},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	if device, err := net.Dial("tcp", server.Addrs()[0].String()); err == nil {
		_, _ = device.Write([]byte{0xc0, 0x00})
		_, _ = io.ReadAll(device)
		_ = device.Close()
	}
	fmt.Println("kills:", server.Stats().Listeners[0].Kills)
	// Output:
	// connect-not-first kill
	// kills: 1
}
