package trust

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

func handshake(t *testing.T, server testbed.Certificate, config *tls.Config, names ...string) error {
	listener := tls.NewListener(testbed.Local.Listen(t, "127.0.0.1:0"), &tls.Config{Certificates: []tls.Certificate{server.TLS}})
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_ = conn.(*tls.Conn).Handshake()
			_ = conn.Close()
		}
	}()
	config.ServerName = names[0]
	Expect(config, names...)
	conn, err := tls.Dial("tcp", listener.Addr().String(), config)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

func TestWhichCertificateNamesAServer(t *testing.T) {
	ca := testbed.NewCA(t)
	_, network, _ := net.ParseCIDR("10.0.0.0/8")
	limited := ca.Intermediate(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: "plant"}, PermittedDNSDomains: []string{"plant.example"}, PermittedIPRanges: []*net.IPNet{network},
	})
	named := func(change func(*x509.Certificate)) testbed.Certificate {
		template := &x509.Certificate{Subject: pkix.Name{CommonName: "broker"}}
		change(template)
		return ca.Issue(t, template, nil)
	}
	for _, c := range []struct {
		server     testbed.Certificate
		name, want string
	}{
		{ca.Server(t), "localhost", ""},
		{ca.Server(t), "127.0.0.1", ""},
		{ca.Server(t), "127.0.0.2", "not 127.0.0.2"},
		{ca.CommonNameOnly(t, "Broker"), "broker", ""},
		{ca.CommonNameOnly(t, "My Broker"), "My Broker", ""},
		{ca.CommonNameOnly(t, "*.plant.example"), "a.plant.example", ""},
		{ca.CommonNameOnly(t, "*.plant.example"), "a.b.plant.example", "not a.b.plant.example"},
		{ca.CommonNameOnly(t, "10.0.0.1"), "10.0.0.1", ""},
		{ca.CommonNameOnly(t, "::1"), "::1", ""},
		{ca.CommonNameOnly(t, "10.0.0.1"), "10.0.0.2", "valid for 10.0.0.1, not 10.0.0.2"},
		{ca.CommonNameOnly(t, "broker"), "other", "valid for broker, not other"},
		{ca.CommonNameOnly(t, ""), "broker", "not valid for any names"},
		{testbed.NewCA(t).CommonNameOnly(t, "broker"), "broker", "unknown authority"},
		{limited.CommonNameOnly(t, "a.plant.example"), "a.plant.example", ""},
		{limited.CommonNameOnly(t, "10.0.0.1"), "10.0.0.1", ""},
		{limited.CommonNameOnly(t, "a.bank.example"), "a.bank.example", "not permitted"},
		{ca.Client(t, "broker"), "broker", "incompatible key usage"},
		{named(func(c *x509.Certificate) { c.DNSNames = []string{"other"} }), "broker", "valid for other, not broker"},
		{named(func(c *x509.Certificate) { c.EmailAddresses = []string{"a@b.example"} }), "broker", "not valid for any names"},
		{named(func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) }), "broker", "expired"},
	} {
		if err := handshake(t, c.server, &tls.Config{RootCAs: ca.Pool}, c.name); c.want == "" {
			assert.NoError(t, err, c.name)
		} else {
			assert.ErrorContains(t, err, c.want)
		}
	}
}

func TestTheSystemsAuthoritiesNeedAlternativeNames(t *testing.T) {
	ca := testbed.NewCA(t)
	t.Setenv("SSL_CERT_FILE", ca.CertFile)
	t.Setenv("SSL_CERT_DIR", t.TempDir())
	for _, names := range [][]string{{"broker"}, {"broker", "other"}} {
		assert.ErrorContains(t, handshake(t, ca.CommonNameOnly(t, "broker"), &tls.Config{}, names...), "legacy Common Name")
		assert.Error(t, handshake(t, testbed.NewCA(t).Server(t, "broker"), &tls.Config{}, names...))
	}
}

func TestAnyOfSeveralNamesWillDo(t *testing.T) {
	ca := testbed.NewCA(t)
	require.NoError(t, handshake(t, ca.Server(t, "two"), &tls.Config{RootCAs: ca.Pool}, "one", "two"))
	require.ErrorContains(t, handshake(t, ca.Server(t, "three"), &tls.Config{RootCAs: ca.Pool}, "one", "two"), "not one")
}

func TestACallersOwnCheckStays(t *testing.T) {
	ca := testbed.NewCA(t)
	config := &tls.Config{RootCAs: ca.Pool, VerifyConnection: func(tls.ConnectionState) error { return assert.AnError }}
	assert.ErrorIs(t, handshake(t, ca.Server(t), config, "localhost"), assert.AnError)
}
