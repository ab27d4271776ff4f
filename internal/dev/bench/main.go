// Command bench measures mqttwarden beside HAProxy, nginx and tshark on the same work, and prints a
// Markdown table. It needs Linux and two cores, and sends only to loopback.
package main

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// settings says how long and where to measure.
type settings struct {
	slices          int
	slice, warmUp   time.Duration
	idleConnections int
	// mostConnections bounds the row that fills the machine's limits.
	mostConnections int
	captureBytes    int64
	// proxyCPU and loadCPU are lists as taskset(1) reads them.
	proxyCPU, loadCPU string
	// proxyArgs are further flags for "mqttwarden proxy".
	proxyArgs []string
}

func main() {
	var s settings
	names := flag.String("rows", strings.Join(defaultRows(), ","), "the rows to measure; also: "+optionalRow)
	flag.IntVar(&s.slices, "slices", 15, "slices for each program in a row")
	flag.DurationVar(&s.slice, "slice", 300*time.Millisecond, "length of a slice")
	flag.DurationVar(&s.warmUp, "warm-up", 1500*time.Millisecond, "load on each program before its first slice")
	flag.IntVar(&s.idleConnections, "idle", 8000, "connections in the idle row")
	flag.IntVar(&s.mostConnections, "most", 25_000, "connections in the row of that name, if the limits allow as many")
	flag.Int64Var(&s.captureBytes, "capture-bytes", 100e6, "size of the capture in the analyze row")
	flag.StringVar(&s.proxyCPU, "proxy-cpu", "1", "the core of the program under test")
	flag.StringVar(&s.loadCPU, "load-cpu", "0", "the core of the load generator")
	proxyArgs := flag.String("proxy-args", "", "further flags for mqttwarden proxy")
	flag.Parse()
	s.proxyArgs = strings.Fields(*proxyArgs)

	chosen, err := choose(*names)
	if err == nil {
		err = s.validate()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	if !testbed.Main(s.prepare) || !s.measure(chosen) {
		os.Exit(1)
	}
}

func (s settings) validate() error {
	switch {
	case runtime.GOOS != "linux":
		return fmt.Errorf("pinning and CPU clocks need Linux, not %s", runtime.GOOS)
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: choose rows with -rows", flag.Arg(0))
	case s.slices < 1 || s.slice <= 0 || s.idleConnections < 1 || s.mostConnections < 1 || s.captureBytes < 1:
		return fmt.Errorf("-slices, -slice, -idle, -most and -capture-bytes must be above 0")
	default:
		return nil
	}
}

func choose(names string) ([]row, error) {
	var chosen []row
	for name := range strings.SplitSeq(names, ",") {
		i := slices.IndexFunc(rows, func(r row) bool { return r.name == name })
		if i < 0 {
			return nil, fmt.Errorf("no row %q: there are %s and %s", name, strings.Join(defaultRows(), ", "), optionalRow)
		}
		chosen = append(chosen, rows[i])
	}
	return chosen, nil
}

// prepare builds mqttwarden while it still has every core, then pins this process.
func (s settings) prepare(t testbed.T) {
	version := strings.TrimSpace(testbed.Run(t, testbed.Binary(t), "--version"))
	fmt.Printf("%s; %s, %d cores; Linux %s; load average %s at the start; median of %d slices of %s.\n\n",
		version, testbed.ProcField("/proc/cpuinfo", "model name"), runtime.NumCPU(),
		firstWord("/proc/sys/kernel/osrelease"), firstWord("/proc/loadavg"), s.slices, s.slice)
	testbed.Run(t, "taskset", "--all-tasks", "--pid", "--cpu-list", s.loadCPU, fmt.Sprint(os.Getpid()))
	runtime.SetDefaultGOMAXPROCS()
}

// measure prints each row as it is done. A row that fails does not stop the others.
func (s settings) measure(chosen []row) (ok bool) {
	ok = true
	fmt.Print(tableHeader)
	for _, r := range chosen {
		succeeded := testbed.Main(func(t testbed.T) {
			for _, l := range r.measure(t, s) {
				fmt.Println(l)
			}
		})
		if !succeeded {
			fmt.Fprintf(os.Stderr, "bench: the row %q failed\n", r.name)
			ok = false
		}
	}
	return ok
}

func firstWord(path string) string {
	text, _ := os.ReadFile(path)
	word, _, _ := strings.Cut(strings.TrimSpace(string(text)), " ")
	return word
}
