//go:build unix

package proxy

import (
	"math"
	"syscall"
)

// descriptorLimit returns the soft limit, which Go has raised to the hard one.
func descriptorLimit() (descriptors int, bounded bool) {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil || limit.Cur > math.MaxInt32 {
		return 0, false
	}
	return int(limit.Cur), true
}
