package testbed

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// CPU returns the user and system time that the program has used, on Linux while it runs.
func (p *Process) CPU() time.Duration {
	p.t.Helper()
	used, err := cpuClock(p.PID())
	if err != nil {
		p.Wait()
		return p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()
	}
	return used
}

// Resident returns the program's resident memory in bytes, and its peak: both 0 once it has ended.
// It needs Linux.
func (p *Process) Resident() (now, peak int) { return Resident(p.PID()) }

// Resident is Process.Resident for any process.
func Resident(pid int) (now, peak int) {
	status := fmt.Sprintf("/proc/%d/status", pid)
	bytes := func(key string) int {
		kib, _ := strconv.Atoi(strings.TrimSuffix(ProcField(status, key), " kB"))
		return kib << 10
	}
	return bytes("VmRSS"), bytes("VmHWM")
}

// Descriptors returns how many files the program has open. It needs Linux.
func (p *Process) Descriptors() int { return Descriptors(p.t, p.PID()) }

// Descriptors is Process.Descriptors for any process.
func Descriptors(t T, pid int) int {
	t.Helper()
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	check(t, err)
	return len(entries)
}

// ProcField returns the value on the first "key: value" line of a file in /proc, or "".
func ProcField(path, key string) string {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if name, value, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == key {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
