// Command outside uses each of mqttwarden's four public packages from another module.
//
//	outside BROKER_ADDRESS CAPTURE
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/pcap"
	"github.com/mqttwarden/mqttwarden/proxy"
	"github.com/mqttwarden/mqttwarden/rules"
)

var connect = []byte("\x10\x14\x00\x04MQTT\x04\x02\x00\x3c\x00\x08sensor-1")

func main() {
	readPacket()
	judgeBytes()
	guardBroker(os.Args[1])
	judgeCapture(os.Args[2])
}

func readPacket() {
	var decoder decode.Decoder
	var packet decode.Packet
	decoder.Next(connect, &packet)
	fmt.Printf("decode: %s from %s\n", packet.Type, packet.Connect.ClientID)
}

func judgeBytes() {
	engine, err := rules.New(rules.Options{Report: printAs("rules")})
	check(err)
	now := rules.Moment{Time: time.Now()}
	conn := engine.Open(now, rules.ConnInfo{})
	conn.Inspect(rules.Client, now, connect)
	conn.Inspect(rules.Client, now, connect)
	conn.Close(now)
}

func guardBroker(broker string) {
	engine, err := rules.New(rules.Options{Policy: rules.Policy{Mode: rules.Enforce}, Report: printAs("proxy")})
	check(err)
	server, err := proxy.Start(proxy.Config{
		Engine:    engine,
		Listeners: []proxy.Listener{{URL: "127.0.0.1:0", Upstream: proxy.Upstream{URLs: []string{broker}}}},
	})
	check(err)
	defer server.Close()

	device, err := net.Dial("tcp", server.Addrs()[0].String())
	check(err)
	_, err = device.Write(append(connect, connect...))
	check(err)
	_, _ = io.ReadAll(device) // until the kill
}

func judgeCapture(path string) {
	analyzer, err := pcap.New(pcap.Options{Rules: rules.Options{Report: printAs("pcap")}})
	check(err)
	check(analyzer.ReadFiles(context.Background(), path))
	fmt.Printf("pcap: %d connections\n", analyzer.Close().Connections)
}

func printAs(name string) func(rules.Finding) {
	return func(f rules.Finding) {
		line := fmt.Sprintf("%s: %s by %s", name, f.Rule, f.ClientID)
		if f.Killed() {
			line += ", killed"
		}
		fmt.Println(line)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
