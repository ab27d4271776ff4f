//go:build real && linux

package store

import (
	"crypto/x509"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/cluster/handover"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// member is a server of a TLS cluster, with an address of its own.
type member struct {
	*testbed.Process
	t    *testing.T
	addr string
	ca   *testbed.CA
}

func (m *member) cli(args ...string) string {
	host, port, _ := net.SplitHostPort(m.addr)
	return strings.TrimSpace(testbed.Run(m.t, "redis-cli", append([]string{"--tls", "--cacert", m.ca.CertFile, "-h", host, "-p", port}, args...)...))
}

func (m *member) options() Options {
	return Options{URL: "rediss://mqttwarden:PASSWORD@" + m.addr, CAFile: m.ca.CertFile}
}

func (m *member) show(cert testbed.Certificate) {
	require.Equal(m.t, "OK", m.cli("config", "set", "tls-cert-file", cert.CertFile, "tls-key-file", cert.KeyFile))
}

func startMember(t *testing.T, ca *testbed.CA, host string, cert testbed.Certificate) *member {
	port := testbed.Port(testbed.FreeAddr(t))
	process := startRedis(t, "127.0.0.1:0", "--bind", host, "--bind-source-addr", host, "--tls-port", port, "--tls-auth-clients", "no", "--protected-mode", "no",
		"--tls-cert-file", cert.CertFile, "--tls-key-file", cert.KeyFile, "--tls-ca-cert-file", ca.CertFile, "--tls-cluster", "yes", "--tls-replication", "yes",
		"--cluster-enabled", "yes", "--cluster-port", testbed.Port(testbed.FreeAddr(t)), "--cluster-announce-ip", host).Process
	m := &member{process, t, net.JoinHostPort(host, port), ca}
	require.Equal(t, "OK", m.cli(manualACL(t)...))
	return m
}

func manualACL(t *testing.T) []string {
	page, err := os.ReadFile("../../../docs/cluster.md")
	require.NoError(t, err)
	command := regexp.MustCompile(`(?m)^ACL SETUSER .*`).Find(page)
	require.NotNil(t, command)
	return strings.Fields(string(command))
}

func TestTLSClusterUnderTheManualsACL(t *testing.T) {
	t.Parallel()
	ca := testbed.NewCA(t)
	members := []*member{
		startMember(t, ca, "127.0.0.11", ca.Issue(t, &x509.Certificate{IPAddresses: []net.IP{{127, 0, 0, 11}}}, nil)),
		startMember(t, ca, "127.0.0.12", ca.CommonNameOnly(t, "127.0.0.12")),
		startMember(t, ca, "127.0.0.13", ca.CommonNameOnly(t, "127.0.0.13")),
	}
	members[0].cli("--cluster", "create", members[0].addr, members[1].addr, members[2].addr, "--cluster-yes")
	for _, m := range members {
		m.AwaitLog("Cluster state changed: ok")
	}
	a, b := startNode(t, members[0].options()), startNode(t, members[1].options())
	for range 40 {
		awaitHandover(t, a, b)
	}
	for _, n := range []*node{a, b} {
		require.NoError(t, n.Close(t.Context()))
		assert.Zero(t, n.Stats().Errors)
	}
	for _, m := range members {
		assert.NotEqual(t, "0", m.cli("dbsize"))
		assert.Empty(t, m.cli("acl", "log"))
	}

	// Beats go to the member with the roster alone, so the faults are put on another.
	roster := slices.IndexFunc(members, func(m *member) bool { return m.cli("exists", "mqttwarden:v1:nodes") == "1" })
	first, other := members[roster], members[(roster+1)%3]
	other.show(ca.Server(t, "stranger"))
	n := startNode(t, first.options())
	staysDown := func(cause string) {
		t.Helper()
		testbed.Await(t, "a failure", func() bool { return !n.Stats().Up })
		failures := n.Stats().Errors
		testbed.Await(t, "further failures", func() bool {
			stats := n.Stats()
			require.False(t, stats.Up, cause)
			return stats.Errors > failures+2
		})
		require.ErrorContains(t, startNode(t, first.options()).Close(t.Context()), cause)
	}
	staysDown("connecting to " + other.addr + ": tls: failed to verify")

	// A certificate for the URL's host serves any member.
	host, _, _ := net.SplitHostPort(first.addr)
	other.show(ca.Server(t, host))
	awaitHandover(t, n, n)

	other.cli("acl", "setuser", "mqttwarden", "-hmget")
	staysDown("script")
	other.cli(manualACL(t)...)
	awaitHandover(t, n, n)

	other.Kill()
	staysDown("connecting to " + other.addr)
}

func TestTheManualsACLCoversEveryCommandOfTheScripts(t *testing.T) {
	t.Parallel()
	server := startRedis(t, testbed.FreeAddr(t))
	require.Equal(t, "OK", server.cli(manualACL(t)...))
	for _, call := range regexp.MustCompile(`redis\.p?call\('(\w+)'`).FindAllStringSubmatch(sessionScript+rosterScript, -1) {
		assert.Contains(t, manualACL(t), "+"+strings.ToLower(call[1]))
	}
	s, err := New(Options{URL: "redis://mqttwarden:PASSWORD@" + server.addr + "/2"})
	require.NoError(t, err)
	defer s.server.disconnect()
	_, err = s.server.exchange(t.Context(), handover.Request{Beat: handover.Beat{Node: "a", Ask: 1}})
	require.NoError(t, err)
	testbed.Await(t, "a subscription", func() bool { return server.cli("pubsub", "channels") != "" })
	assert.Empty(t, server.cli("acl", "log"))
	assert.Equal(t, "mqttwarden:v1:nodes", server.cli("-n", "2", "keys", "*"), "a probe leaves no key")
}
