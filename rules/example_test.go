package rules_test

import (
	"fmt"
	"log"
	"time"

	"github.com/mqttwarden/mqttwarden/rules"
)

func Example() {
	engine, err := rules.New(rules.Options{
		Policy: rules.Policy{Mode: rules.Enforce},
		Report: func(f rules.Finding) { fmt.Println(f.Rule, f.Confidence, f.Spec, f.ClientID) },
	})
	if err != nil {
		log.Fatal(err)
	}
	now := rules.Moment{Time: time.Now()}
	conn := engine.Open(now, rules.ConnInfo{BrokerName: "plant"})
	defer conn.Close(now)

	connect := []byte("\x10\x10\x00\x04MQTT\x04\x02\x00\x3c\x00\x04dev1")
	conn.Inspect(rules.Client, now, connect)
	conn.Inspect(rules.Broker, now, []byte("\x20\x02\x00\x00"))
	verdict := conn.Inspect(rules.Client, now, connect)
	fmt.Println("forward", verdict.Cleared, "bytes; kill:", verdict.Kill)
	// Output:
	// second-connect certain [MQTT-3.1.0-2] dev1
	// forward 0 bytes; kill: true
}
