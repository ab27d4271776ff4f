package pcap_test

import (
	"context"
	"fmt"
	"log"

	"github.com/mqttwarden/mqttwarden/pcap"
	"github.com/mqttwarden/mqttwarden/rules"
)

func Example() {
	analyzer, err := pcap.New(pcap.Options{Rules: rules.Options{
		Report: func(f rules.Finding) { fmt.Printf("frame %d: %s by %s\n", f.Frame, f.Rule, f.ClientID) },
	}})
	if err != nil {
		log.Fatal(err)
	}
	err = analyzer.ReadFiles(context.Background(), "testdata/second-connect.pcap")
	summary := analyzer.Close()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(summary.Packets, "packets")
	for _, omission := range summary.NotInspected {
		fmt.Println("not inspected:", omission.Text)
	}
	// Output:
	// frame 12: second-connect by dev1
	// 5 packets
}
