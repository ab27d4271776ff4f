package sink

import (
	"crypto/tls"
	"io"
	"log"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

func TestAReceiverWithOnlyACommonName(t *testing.T) {
	t.Parallel()
	ca := testbed.NewCA(t)
	serve := func(name string) (urls []string) {
		config := &tls.Config{Certificates: []tls.Certificate{ca.CommonNameOnly(t, name).TLS}}
		web := unstartedReceiver(t, acceptArray(t))
		web.TLS, web.Config.ErrorLog = config, log.New(io.Discard, "", 0)
		web.StartTLS()
		syslog := tls.NewListener(testbed.Local.Listen(t, "127.0.0.1:0"), config)
		go func() {
			for conn, err := syslog.Accept(); err == nil; conn, err = syslog.Accept() {
				_, _ = io.Copy(io.Discard, conn)
				_ = conn.Close()
			}
		}()
		return []string{web.URL, "syslog+tls://" + syslog.Addr().String()}
	}
	const splunk = "SplunkServerDefaultCert"
	for _, url := range serve(splunk) {
		assert.NoError(t, probe(t, Config{URL: url, CA: ca.CertFile, ServerName: splunk}).Err)
		assert.ErrorContains(t, probe(t, Config{URL: url, CA: ca.CertFile}).Err, "set server_name")
		assert.ErrorContains(t, probe(t, Config{URL: url, CA: testbed.NewCA(t).CertFile, ServerName: splunk}).Err, "set ca to")
	}
	for _, url := range serve("127.0.0.1") {
		assert.NoError(t, probe(t, Config{URL: url, CA: ca.CertFile}).Err)
		assert.ErrorContains(t, probe(t, Config{URL: url, CA: ca.CertFile, ServerName: "other"}).Err, "set server_name")
	}
}
