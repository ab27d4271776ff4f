// Command soak plays correct and faulty devices through the real proxy on loopback, for a bounded
// time. It compares every byte at both ends, counts the findings, and checks that the proxy ends with
// the memory, goroutines and descriptors that it had after warm-up. It needs Linux.
package main

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// settings bounds the load.
type settings struct {
	duration time.Duration
	// rate is how many connections open in a second at most, and devices how many are open at once.
	rate, devices int
	seed          uint64
}

func main() {
	var s settings
	flag.DurationVar(&s.duration, "duration", 20*time.Minute, "length of the run; its first fifth is an upgrade and the warm-up")
	flag.IntVar(&s.rate, "rate", 60, "most connections opened in a second")
	flag.IntVar(&s.devices, "devices", 64, "most connections open at once")
	flag.Uint64Var(&s.seed, "seed", 1, "seed of each device's choices")
	flag.Parse()
	if runtime.GOOS != "linux" || flag.NArg() > 0 || s.duration <= 0 || s.rate < 1 || s.rate > 1e6 || s.devices < 1 {
		fmt.Fprintln(os.Stderr, "soak: needs Linux, no arguments, -duration and -devices above 0, and -rate from 1 to 1000000")
		os.Exit(2)
	}
	if !testbed.Main(func(t testbed.T) { fmt.Println(soak(t, s)) }) {
		os.Exit(1)
	}
}
