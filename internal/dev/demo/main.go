// Command demo shows mqttwarden at work. It plays correct and faulty devices through the real proxy
// to an embedded broker, analyses a capture of the same traffic, and fails on any other outcome.
//
//	demo BINARY DIR
//
// The capture and its report are left in DIR.
package main

import (
	"fmt"
	"os"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: demo BINARY DIR")
		os.Exit(2)
	}
	if !testbed.Main(func(t testbed.T) { run(t, os.Stdout, os.Args[1], os.Args[2]) }) {
		os.Exit(1)
	}
}
