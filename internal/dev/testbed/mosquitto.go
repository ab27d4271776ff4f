package testbed

import (
	"fmt"
	"net"
	"os"
)

// MosquittoOptions describes a Mosquitto broker.
type MosquittoOptions struct {
	Host Host
	// Addr is that of its first, plain listener. It defaults to a free loopback address.
	Addr string
	// Config follows that listener in mosquitto.conf, and may add listeners and bridges.
	Config string
}

// Mosquitto is a running broker that admits anonymous clients, and logs to standard error.
type Mosquitto struct {
	*Process
	Addr string
}

// StartMosquitto starts a broker, and waits until all its listeners are open.
func StartMosquitto(t T, options MosquittoOptions) *Mosquitto {
	t.Helper()
	if options.Addr == "" {
		options.Addr = FreeAddr(t)
	}
	ip, port, err := net.SplitHostPort(options.Addr)
	check(t, err)
	config := "allow_anonymous true\nlog_dest stderr\nset_tcp_nodelay true\n"
	if os.Geteuid() == 0 {
		config += "user root\n" // Otherwise it becomes a user who cannot read the test's files.
	}
	config += fmt.Sprintf("listener %s %s\n%s\n", port, ip, options.Config)
	p := options.Host.Start(t, "mosquitto", "-c", WriteFile(t, "mosquitto.conf", config))
	p.AwaitLog(" running\n")
	return &Mosquitto{Process: p, Addr: options.Addr}
}
