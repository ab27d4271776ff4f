package testbed

import (
	"context"
	"crypto/rand"
	"net"
	"os/exec"
	"runtime"
	"strings"
	"time"
)

// Host is a place to run programs and open sockets: this machine, or a network namespace.
type Host struct{ namespace, ip string }

// Local is this machine, and the zero Host.
var Local Host

// NewNamespace makes a network namespace with a unique name, whose loopback is up. It needs root.
func NewNamespace(t T) Host {
	t.Helper()
	if runtime.GOOS != "linux" {
		Missing(t, "Linux")
	}
	RequireRoot(t)
	h := Host{namespace: "mqttwarden-" + strings.ToLower(rand.Text()[:10]), ip: Require(t, "ip")}
	if out, err := exec.Command(h.ip, "netns", "add", h.namespace).CombinedOutput(); err != nil {
		Missing(t, "network namespaces: "+string(out))
	}
	t.Cleanup(func() { check(t, exec.Command(h.ip, "netns", "del", h.namespace).Run()) })
	h.IP(t, "link set lo up")
	return h
}

// End is one end of a veth pair.
type End struct {
	Host Host
	// Device names the interface, such as "eth0".
	Device string
	// Addrs are prefixes such as "10.1.0.2/24" and "fd01::2/64".
	Addrs []string
}

// Link joins two namespaces by a veth pair, which is up when it returns.
func Link(t T, a, b End) {
	t.Helper()
	a.Host.IP(t, "link add "+a.Device+" type veth peer name "+b.Device+" netns "+b.Host.namespace)
	for _, end := range []End{a, b} {
		// Duplicate address detection would hold IPv6 back for a second or two.
		end.Host.Sysctl(t, "net.ipv6.conf."+end.Device+".accept_dad", "0")
		for _, addr := range end.Addrs {
			end.Host.IP(t, "addr add "+addr+" dev "+end.Device)
		}
		end.Host.IP(t, "link set "+end.Device+" up")
	}
	for _, end := range []End{a, b} {
		Await(t, "the link "+end.Device, func() bool {
			return strings.Contains(end.Host.IP(t, "link show "+end.Device), "state UP")
		})
	}
}

// IP runs one ip(8) command in a namespace, such as "route add default via 10.1.0.1".
func (h Host) IP(t T, command string) string {
	t.Helper()
	h.requireNamespace(t)
	return Run(t, h.ip, append([]string{"-n", h.namespace}, strings.Fields(command)...)...)
}

// Sysctl sets a kernel setting of a namespace, such as "net.ipv4.ip_forward".
func (h Host) Sysctl(t T, key, value string) {
	t.Helper()
	h.requireNamespace(t)
	h.Run(t, "sysctl", "-w", key+"="+value)
}

// Nft loads nftables rules or commands into a namespace.
func (h Host) Nft(t T, rules string) {
	t.Helper()
	h.requireNamespace(t)
	h.Run(t, "nft", "-f", WriteFile(t, "rules.nft", rules+"\n"))
}

// requireNamespace keeps a test from changing the machine's own network.
func (h Host) requireNamespace(t T) {
	t.Helper()
	if h == Local {
		t.Fatalf("network settings may be changed only in a namespace")
	}
}

// Command returns a command that will run on the host.
func (h Host) Command(t T, program string, args ...string) *exec.Cmd {
	t.Helper()
	path := Require(t, program)
	if h == Local {
		return exec.Command(path, args...)
	}
	return exec.Command(h.ip, append([]string{"netns", "exec", h.namespace, path}, args...)...)
}

// Start runs a program on the host until the test ends.
func (h Host) Start(t T, program string, args ...string) *Process {
	t.Helper()
	return StartCommand(t, h.Command(t, program, args...))
}

// Run runs a program on the host to its end, and returns its standard output. It must exit 0.
func (h Host) Run(t T, program string, args ...string) string {
	t.Helper()
	var stdout, stderr Buffer
	cmd := h.Command(t, program, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if status := StartCommand(t, cmd).Wait(); status != 0 {
		t.Fatalf("%s: exit status %d\n%s%s", cmd, status, &stdout, &stderr)
	}
	return stdout.String()
}

// DialContext connects from the host. In a namespace, addr must hold an IP address and no name.
func (h Host) DialContext(ctx context.Context, network, addr string) (conn net.Conn, err error) {
	err = h.Do(func() error {
		conn, err = (&net.Dialer{KeepAlive: -1}).DialContext(ctx, network, addr)
		return err
	})
	return conn, err
}

// Dial opens a TCP connection from the host, and closes it when the test ends.
func (h Host) Dial(t T, addr string) net.Conn {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	conn, err := h.DialContext(ctx, "tcp", addr)
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Listen opens a TCP listener on the host, and closes it when the test ends.
func (h Host) Listen(t T, addr string) net.Listener {
	t.Helper()
	var listener net.Listener
	check(t, h.Do(func() (err error) {
		listener, err = net.Listen("tcp", addr)
		return err
	}))
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// Do calls f on a thread that is on the host. Sockets that f opens stay there; goroutines that it
// starts are not there.
func (h Host) Do(f func() error) error {
	if h == Local {
		return f()
	}
	return inNamespace(h.namespace, f)
}

func (h Host) accepts(addr string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	conn, err := h.DialContext(ctx, "tcp", addr)
	return err == nil && conn.Close() == nil
}
