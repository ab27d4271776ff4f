//go:build !unix

package testbed

import "syscall"

// upgradeSignal is one that cannot be sent.
const upgradeSignal = syscall.Signal(-1)
