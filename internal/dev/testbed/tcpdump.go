package testbed

import (
	"os"
	"path/filepath"
	"regexp"
	"time"
)

// Capture is a running tcpdump.
type Capture struct {
	process *Process
	path    string
}

// StartCapture records what passes a device and matches a filter, such as "tcp port 1883". It needs root.
func StartCapture(t T, host Host, device, filter string) *Capture {
	t.Helper()
	RequireRoot(t)
	path := filepath.Join(t.TempDir(), "capture.pcap")
	p := host.Start(t, "tcpdump", "-i", device, "-n", "-U", "-B", "65536", "-Z", "root", "-w", path, filter)
	p.AwaitLog("listening on")
	return &Capture{process: p, path: path}
}

var droppedNothing = regexp.MustCompile(`(?m)^0 packets dropped by kernel`)

// Stop ends the capture, which must have dropped nothing, and returns the path of its file.
func (c *Capture) Stop() string {
	t := c.process.t
	t.Helper()
	// The kernel hands over a part-filled block only after tcpdump's one-second timeout, and tells
	// nobody that it holds one. Immediate mode avoids that, but has room for few packets.
	time.Sleep(2200 * time.Millisecond)
	c.process.Signal(os.Interrupt)
	c.process.Wait()
	if !droppedNothing.MatchString(c.process.Stderr()) {
		t.Fatalf("the capture is incomplete")
	}
	return c.path
}
