package testbed

import (
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// The ports lie below the ephemeral range, so that no outgoing connection takes one before its server has started.
const firstPort, portBlocks, blockSize = 10000, 440, 50

// ports are handed out from blocks. A process owns a block by listening on its first port until it ends, which
// keeps the tests of other packages out of it.
var ports struct {
	sync.Mutex
	claims []net.Listener
	unused []string
}

// FreeAddr returns a loopback address on which nothing listens, and which no other call in any process returns.
func FreeAddr(t T) string {
	t.Helper()
	ports.Lock()
	defer ports.Unlock()
	for tries := 0; len(ports.unused) == 0; tries++ {
		if tries == 10*portBlocks {
			t.Fatalf("found no free port")
		}
		claimBlock(t, firstPort+blockSize*rand.IntN(portBlocks))
	}
	addr := ports.unused[0]
	ports.unused = ports.unused[1:]
	return addr
}

// claimBlock tries all its ports ahead of their use, since a child that is forked meanwhile holds a probe open until its exec.
func claimBlock(t T, first int) {
	t.Helper()
	for port := first; port < first+blockSize; port++ {
		addr := "127.0.0.1:" + strconv.Itoa(port)
		switch listener, err := net.Listen("tcp", addr); {
		case err != nil && port == first:
			return
		case port == first:
			ports.claims = append(ports.claims, listener)
		case err == nil:
			check(t, listener.Close())
			ports.unused = append(ports.unused, addr)
		}
	}
}

// Port returns the port of a host:port address.
func Port(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}
