package config

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

func files(c testbed.Certificate) string {
	return fmt.Sprintf("cert: '%s', key: '%s'", c.CertFile, c.KeyFile)
}

// mutualTLS returns a config with further keys under tls and upstream.tls.
func mutualTLS(t *testing.T, ca *testbed.CA, devices, broker string) string {
	return fmt.Sprintf("listen: mqtts://:1\ntls: {%s, client_ca: '%s', %s}\nupstream: {url: 'mqtts://b', tls: {%s}}",
		files(ca.Server(t)), ca.CertFile, devices, broker)
}

func TestIdentitySettingsThatCannotWork(t *testing.T) {
	ca := testbed.NewCA(t)
	issuer := func(c testbed.Certificate) string { return mutualTLS(t, ca, "", "issuer: {"+files(c)+"}") }
	authority := func(c *x509.Certificate) string {
		c.IsCA, c.BasicConstraintsValid = true, true
		return issuer(ca.Issue(t, c, nil))
	}
	crl := func(content string) string {
		return mutualTLS(t, ca, "crl: '"+testbed.WriteFile(t, "crl", content)+"'", "")
	}
	list := testbed.PEM("X509 CRL", ca.CRL(t, time.Now()))
	for text, want := range map[string]string{
		issuer(ca.Client(t, "a")): "w.yaml:3: upstream.tls.issuer.cert: cannot use",
		issuer(ca.Client(t, "b")): `"CN=b" is no CA`,
		issuer(testbed.Certificate{CertFile: ca.CertFile, KeyFile: testbed.NewCA(t).KeyFile}):     "private key does not match",
		authority(&x509.Certificate{NotAfter: time.Now().Add(-time.Minute)}):                      "expired at",
		authority(&x509.Certificate{NotBefore: time.Now().Add(time.Hour)}):                        "is not valid until",
		authority(&x509.Certificate{KeyUsage: x509.KeyUsageCRLSign}):                              "lacks keyCertSign",
		authority(&x509.Certificate{ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}): "lacks clientAuth",
		mutualTLS(t, ca, "", "issuer: {cert: a}"):                                                 "needs both its cert and its key",
		mutualTLS(t, ca, "", "cert: a, key: a, issuer: {cert: a, key: a}"):                        "cannot stand beside a cert",
		"upstream: {url: 'mqtts://b', tls: {issuer: {cert: a, key: a}}}":                          "none would get an identity",
		"upstream: {url: 'b:1', tls: {issuer: {cert: a, key: a}}}":                                "no upstream uses TLS",
		"listen: mqtts://:1\ntls: {cert: a, key: a, crl: a}":                                      "w.yaml:2: tls.crl: no client certificate is asked for",
		mutualTLS(t, ca, "crl: absent", ""):                                                       "tls.crl: open absent",
		crl(""):                                                                                   "no certificate revocation list",
		crl(testbed.PEM("CERTIFICATE", ca.TLS.Leaf.Raw)):                                          "no certificate revocation list",
		crl(list + list[:100]):                                                                    "damaged or cut short",
		crl(string(testbed.NewCA(t).CRL(t, time.Now()))):                                          "does not bear the signature",
		mutualTLS(t, ca, "ciphers: [legacy, RC4-SHA]", ""):                                        `w.yaml:2: tls.ciphers: "RC4-SHA" is not available`,
	} {
		_, err := parse(t, text).CheckFiles(time.Now())
		assert.ErrorContains(t, err, want)
	}
}

func TestEveryListOfACRLFileIsRead(t *testing.T) {
	ca, due := testbed.NewCA(t), time.Now().Add(time.Hour)
	one, two := ca.CRL(t, due), ca.CRL(t, due.Add(time.Hour))
	first, second := testbed.PEM("X509 CRL", one), testbed.PEM("X509 CRL", two)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(first + second)
	require.NoError(t, err)
	for _, content := range []string{
		string(one) + string(two), first + second, wide, "Certificate Revocation List (CRL):\n" + first + testbed.PEM("CERTIFICATE", ca.TLS.Leaf.Raw) + second,
		strings.ReplaceAll("\ufeff"+first+"\ufeff"+second, "\n", "\r\n"), strings.TrimSpace(first) + second,
	} {
		path := testbed.WriteFile(t, "w.yaml", mutualTLS(t, ca, "crl: beside", ""))
		require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(path), "beside"), []byte(content), 0o600))
		c, err := Load(path)
		require.NoError(t, err)
		warnings, err := c.CheckFiles(due.Add(2 * time.Hour))
		require.NoError(t, err)
		assert.Equal(t, 2, strings.Count(strings.Join(warnings, ""), "is outdated"))
	}
}

func TestWarningsOfIdentityAndCiphers(t *testing.T) {
	ca := testbed.NewCA(t)
	lasting := ca.Issue(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: "issuer"}, IsCA: true, BasicConstraintsValid: true, NotAfter: time.Now().AddDate(0, 0, 31),
	}, nil)
	assert.Empty(t, Warnings(listenersOf(t, mutualTLS(t, ca, "ciphers: default", "issuer: {"+files(lasting)+"}")), time.Now()))
	for text, want := range map[string]string{
		mutualTLS(t, ca, "", files(ca.Client(t, "proxy"))):          "they share one identity",
		mutualTLS(t, ca, "", "issuer: {"+files(ca.Certificate)+"}"): "is valid only until",
		mutualTLS(t, ca, "ciphers: legacy", ""):                     "until tls.cert is an RSA certificate",
	} {
		warnings := Warnings(listenersOf(t, text), time.Now())
		require.Len(t, warnings, 1, want)
		assert.Contains(t, warnings[0], want)
	}
}

func TestCiphersAreAList(t *testing.T) {
	ca := testbed.NewCA(t)
	assert.Nil(t, listenersOf(t, mutualTLS(t, ca, "", ""))[0].TLS.CipherSuites)
	assert.Equal(t, []uint16{tls.TLS_RSA_WITH_AES_128_CBC_SHA, tls.TLS_RSA_WITH_AES_256_CBC_SHA, tls.TLS_RSA_WITH_AES_128_GCM_SHA256},
		listenersOf(t, mutualTLS(t, ca, "ciphers: ['AES128-SHA:AES256-SHA', TLS_RSA_WITH_AES_128_GCM_SHA256]", ""))[0].TLS.CipherSuites)
}

func TestHeadersToPass(t *testing.T) {
	assert.Equal(t, []string{"x-token"}, listenersOf(t, "upstream: {url: 'ws://b', pass_headers: x-token}")[0].Upstream.PassHeaders)
	_, err := Parse("w.yaml", []byte("upstream: {pass_headers: [Host]}"))
	assert.ErrorContains(t, err, "w.yaml:1: upstream.pass_headers: the header Host cannot be passed")
}
