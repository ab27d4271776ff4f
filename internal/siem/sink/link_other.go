//go:build !linux

package sink

import "net"

// unacknowledged cannot be asked here, so what was written counts as delivered.
func unacknowledged(*net.TCPConn) int { return 0 }
