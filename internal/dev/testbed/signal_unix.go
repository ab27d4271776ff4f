//go:build unix

package testbed

import "syscall"

const upgradeSignal = syscall.SIGUSR2
