//go:build real && linux

package proxy

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

// manualIssuer runs the manual's command.
func manualIssuer(t *testing.T) testbed.Certificate {
	page, err := os.ReadFile("../docs/deploying.md")
	require.NoError(t, err)
	_, command, found := strings.Cut(string(page), "\nopenssl req ")
	require.True(t, found)
	command, _, _ = strings.Cut(command, "```")
	dir := t.TempDir()
	testbed.Run(t, "sh", "-c", `cd "$0" && openssl req `+command, dir)
	return testbed.Certificate{CertFile: filepath.Join(dir, "issuer.pem"), KeyFile: filepath.Join(dir, "issuer.key")}
}

// opensslCRL has the list made as operators do, which gives version 1.
func opensslCRL(t *testing.T, ca *testbed.CA, path string, revoked ...testbed.Certificate) {
	config := testbed.WriteFile(t, "ca.cnf", "[ca]\ndefault_ca=own\n[own]\ndefault_md=sha256\ndatabase="+testbed.WriteFile(t, "index", ""))
	args := []string{"ca", "-config", config, "-cert", ca.CertFile, "-keyfile", ca.KeyFile}
	for _, cert := range revoked {
		testbed.Run(t, "openssl", append(args, "-revoke", cert.CertFile)...)
	}
	testbed.Run(t, "openssl", append(args, "-gencrl", "-crldays", "1", "-out", path)...)
}

func TestMosquittoGivesEachDeviceItsOwnRights(t *testing.T) {
	t.Parallel()
	devices, site, issuer := testbed.NewCA(t), testbed.NewCA(t), manualIssuer(t)
	own, brokers, upstream := devices.Server(t), site.CommonNameOnly(t, "127.0.0.1"), testbed.FreeAddr(t)
	mosquitto := testbed.StartMosquitto(t, testbed.MosquittoOptions{Config: fmt.Sprintf(
		"acl_file %s\nlistener %s 127.0.0.1\ncafile %s\ncertfile %s\nkeyfile %s\nrequire_certificate true\nuse_identity_as_username true\n",
		testbed.WriteFile(t, "acl", "topic read seen/#\npattern readwrite seen/%u\n"), testbed.Port(upstream), issuer.CertFile, brokers.CertFile, brokers.KeyFile)})
	a, b, revoked, crl := devices.Client(t, "a"), devices.Client(t, "b"), devices.Client(t, "revoked"), filepath.Join(t.TempDir(), "crl.pem")
	opensslCRL(t, devices, crl, revoked)
	warden := testbed.StartProxy(t, testbed.ProxyOptions{Listen: "mqtts://" + testbed.FreeAddr(t), Upstream: "mqtts://" + upstream, Config: fmt.Sprintf(`
tls: {cert: %s, key: %s, client_ca: %s, client_auth: optional, crl: %s}
upstream: {tls: {ca: %s, issuer: {cert: %s, key: %s}}}
`, own.CertFile, own.KeyFile, devices.CertFile, crl, site.CertFile, issuer.CertFile, issuer.KeyFile)})
	access := func(certs ...testbed.Certificate) proxyAccess {
		return proxyAccess{t: t, scheme: "mqtts", addr: warden.Addr, from: "127.0.0.1", tls: devices.ClientConfig(certs...)}
	}
	seen := proxyAccess{t: t, watcher: watch(t, mosquitto)}
	// Whatever a device publishes under another's name would reach the watcher first.
	checkRights := func(device *testbed.Client, name, other string) {
		for id, topic := range []string{other, name} {
			device.Send(encode.Packet{Type: decode.Publish, Version: decode.V5, QoS: 1, ID: uint16(id + 1), Topic: "seen/" + topic}.Bytes())
			device.Expect(decode.Puback)
		}
		seen.expectSeen(name)
	}
	first, second := access(a).connect("a"), access(b).connect("b")
	checkRights(first, "a", "b")
	checkRights(second, "b", "a")
	testbed.Run(t, "mosquitto_pub", "-h", "127.0.0.1", "-p", testbed.Port(warden.Addr), "--cafile", devices.CertFile, "--cert", a.CertFile, "--key", a.KeyFile,
		"-u", "b", "-q", "1", "-t", "seen/a", "-n")
	seen.expectSeen("a")

	// crypto/x509 signs no certificate with a negative serial number.
	negative := filepath.Join(t.TempDir(), "negative.pem")
	testbed.Run(t, "openssl", "req", "-x509", "-subj", "/CN=a", "-key", a.KeyFile, "-CA", devices.CertFile, "-CAkey", devices.KeyFile,
		"-set_serial", "-5", "-out", negative)
	testbed.Run(t, "mosquitto_pub", "-h", "127.0.0.1", "-p", testbed.Port(warden.Addr), "--cafile", devices.CertFile, "--cert", negative, "--key", a.KeyFile,
		"-q", "1", "-t", "seen/a", "-n")
	seen.expectSeen("a")

	checkRefused := func(cause string, certs ...testbed.Certificate) {
		device := access(certs...).dial()
		_, _ = device.Write(connectAs("intruder"))
		device.expectCut()
		warden.AwaitLog(cause)
	}
	checkRefused("tls.crl lists it", revoked)
	checkRefused("certificate has expired", devices.Issue(t, validFor(-time.Minute), nil))
	checkRefused("unknown authority", testbed.NewCA(t).Certificate)
	checkRefused("without an answer")
	assert.NotContains(t, mosquitto.Output(), "intruder")
	assert.NotContains(t, warden.Output(), "cannot reach")

	opensslCRL(t, devices, crl, revoked, b)
	warden.Signal(syscall.SIGHUP)
	second.ExpectClose()
	seen.expectSeen("b") // its Will
	warden.AwaitLog("reloaded")
	again := access(b).dial()
	_, _ = again.Write(connectAs("intruder"))
	again.expectCut()
	checkRights(first, "a", "b")

	// The broker does not know the next issuer, which shows that a reload has taken it.
	next := manualIssuer(t)
	require.NoError(t, os.Rename(next.CertFile, issuer.CertFile))
	require.NoError(t, os.Rename(next.KeyFile, issuer.KeyFile))
	warden.Signal(syscall.SIGHUP)
	warden.AwaitLogCount("reloaded", 2)
	checkRefused("without an answer", a)
	assert.NotContains(t, mosquitto.Output(), "intruder")
	assert.Empty(t, warden.Finish())
}

// oldDevices plays them with "openssl s_client", against a listener with either certificate.
type oldDevices struct {
	t          *testing.T
	rsa, ecdsa testbed.Certificate
}

// try starts a listener, and returns the line that it logs for a client: none if it connects.
func (o oldDevices) try(cert testbed.Certificate, settings string, flags ...string) (line struct{ Offered, Hint string }) {
	t := o.t
	warden := testbed.StartProxy(t, testbed.ProxyOptions{
		Listen: "mqtts://" + testbed.FreeAddr(t), Upstream: testbed.FreeAddr(t),
		Config: fmt.Sprintf("data: off\ntls:\n  cert: %s\n  key: %s\n%s", cert.CertFile, cert.KeyFile, settings),
	})
	defer warden.Stop()
	if testbed.Start(t, "openssl", append([]string{"s_client", "-connect", warden.Addr}, flags...)...).Wait() == 0 {
		return line
	}
	warden.AwaitLog("a TLS handshake failed")
	for text := range strings.Lines(warden.Stderr()) {
		if strings.Contains(text, "a TLS handshake failed") {
			require.NoError(t, json.Unmarshal([]byte(text), &line))
		}
	}
	require.NotEmpty(t, line.Hint)
	return line
}

// checkAdvice expects a refusal under the defaults, and a connection once just that advice is followed.
func (o oldDevices) checkAdvice(cert testbed.Certificate, want string, flags ...string) (offered string) {
	line := o.try(cert, "", flags...)
	require.Equal(o.t, "to admit this device, set "+want, line.Hint, flags)
	settings := ""
	for change := range strings.SplitSeq(want, " and ") {
		switch change {
		case "an RSA certificate in tls.cert":
			cert = o.rsa
		case "an ECDSA P-256 certificate in tls.cert":
			cert = o.ecdsa
		default:
			settings += "  " + strings.TrimPrefix(change, "tls.") + "\n"
		}
	}
	assert.Empty(o.t, o.try(cert, settings, flags...), flags)
	return line.Offered
}

func TestOldTLSStacksGetAdviceThatWorks(t *testing.T) {
	t.Parallel()
	ca := testbed.NewCA(t)
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	o := oldDevices{t, ca.Issue(t, &x509.Certificate{DNSNames: []string{"localhost"}}, key), ca.Server(t)}
	only := func(version, suites string, more ...string) []string {
		return append([]string{"-tls" + version, "-cipher", suites + ":@SECLEVEL=0"}, more...)
	}
	for name, id := range map[string]uint16{
		"AES128-SHA": 0x2F, "AES256-SHA": 0x35, "AES128-SHA256": 0x3C, "AES128-GCM-SHA256": 0x9C, "AES256-GCM-SHA384": 0x9D, "ECDHE-RSA-AES128-SHA256": 0xC027,
	} {
		assert.Equal(t, "TLS 1.2 with "+tls.CipherSuiteName(id), o.checkAdvice(o.rsa, "tls.ciphers: legacy", only("1_2", name)...))
	}
	o.checkAdvice(o.ecdsa, "tls.ciphers: legacy", only("1_2", "ECDHE-ECDSA-AES128-SHA256")...)
	o.checkAdvice(o.ecdsa, "tls.min_version: 1.0 and tls.ciphers: legacy and an RSA certificate in tls.cert", only("1", "AES128-SHA")...)
	o.checkAdvice(o.rsa, "tls.min_version: 1.1", only("1_1", "ECDHE-RSA-AES128-SHA")...)
	o.checkAdvice(o.rsa, "an ECDSA P-256 certificate in tls.cert", only("1_2", "ECDHE-ECDSA-AES128-GCM-SHA256")...)
	// It offers ECDHE, but can check only signatures that the proxy never makes.
	o.checkAdvice(o.rsa, "tls.ciphers: legacy", only("1_2", "ECDHE-RSA-AES128-SHA:AES128-SHA", "-sigalgs", "RSA+SHA1")...)

	for _, flags := range [][]string{
		only("1_2", "AES256-SHA256"), only("1_2", "ECDHE-RSA-AES256-SHA384"), only("1_2", "ECDHE-RSA-AES128-SHA", "-curves", "secp256k1"),
		{"-tls1_3", "-ciphersuites", "TLS_AES_128_CCM_SHA256"},
	} {
		assert.Contains(t, o.try(o.rsa, "  ciphers: legacy\n  min_version: 1.0", flags...).Hint, "no setting would admit", flags)
	}
}
