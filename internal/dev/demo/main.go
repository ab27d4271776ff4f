// Command demo shows mqttwarden at work. It plays correct and faulty devices through the real proxy
// to an embedded broker, analyses a capture of the same traffic, and fails on any other outcome.
//
//	demo [-live [-for 30m]] BINARY DIR
//
// The captures and a report are left in DIR. With -live it keeps a small fleet running behind the
// dashboard instead. All of it stays on loopback.
package main

import (
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

func main() {
	live := flag.Bool("live", false, "keep a small fleet running behind the dashboard")
	span := flag.Duration("for", 30*time.Minute, "how long -live runs")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: demo [-live [-for DURATION]] BINARY DIR")
		flag.PrintDefaults()
	}
	if flag.Parse(); flag.NArg() != 2 || *span <= 0 {
		flag.Usage()
		os.Exit(2)
	}
	if !testbed.Main(func(t testbed.T) {
		if *live {
			runLive(t, os.Stdout, flag.Arg(0), *span)
		} else {
			run(t, os.Stdout, flag.Arg(0), flag.Arg(1))
		}
	}) {
		os.Exit(1)
	}
}
