//go:build !linux

package sink

import "net"

// unacknowledged returns 0 where the system does not tell, so what was written counts as delivered.
func unacknowledged(*net.TCPConn) int { return 0 }
