package ciphers

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/tls"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func named(t *testing.T, words ...string) (all []uint16) {
	for _, word := range words {
		ids, err := Named(word)
		require.NoError(t, err)
		all = append(all, ids...)
	}
	return all
}

func TestNames(t *testing.T) {
	assert.Len(t, named(t, "default"), 10)
	assert.False(t, HasRSAExchange(named(t, "default")))
	assert.Len(t, named(t, "Legacy"), 17)
	assert.True(t, HasRSAExchange(named(t, "legacy")))
	assert.Equal(t, []uint16{0x2F, 0x2F, 0xC023, 0xCCA8},
		named(t, "AES128-SHA", "tls_rsa_with_aes_128_cbc_sha", "ECDHE-ECDSA-AES128-SHA256", "ECDHE-RSA-CHACHA20-POLY1305"))
	for word, want := range map[string]string{
		"TLS_RSA_WITH_RC4_128_SHA": "broken", "DES-CBC3-SHA": "broken", "TLS_AES_128_GCM_SHA256": "always on", "AES256-SHA256": "no cipher suite", "": "no cipher suite",
	} {
		_, err := Named(word)
		assert.ErrorContains(t, err, want)
	}
}

var (
	withRSA   = []tls.Certificate{{PrivateKey: &rsa.PrivateKey{}}}
	withECDSA = []tls.Certificate{{PrivateKey: &ecdsa.PrivateKey{PublicKey: ecdsa.PublicKey{Curve: elliptic.P256()}}}}
	withP384  = []tls.Certificate{{PrivateKey: &ecdsa.PrivateKey{PublicKey: ecdsa.PublicKey{Curve: elliptic.P384()}}}}
)

// bare is a hello with no extensions, and modern one with the usual.
func bare(version uint16, suites ...uint16) *tls.ClientHelloInfo {
	return &tls.ClientHelloInfo{SupportedVersions: []uint16{version}, CipherSuites: suites}
}

func modern(version uint16, suites ...uint16) *tls.ClientHelloInfo {
	hello := bare(version, suites...)
	hello.SupportedCurves, hello.SupportedProtos = []tls.CurveID{tls.CurveP256}, []string{"mqtt\n"}
	hello.SignatureSchemes = []tls.SignatureScheme{tls.PKCS1WithSHA256, tls.ECDSAWithP256AndSHA256}
	return hello
}

func TestNeeds(t *testing.T) {
	const none, rsaKey, ecdheRSA, ecdheECDSA = "none", 0x2F, 0xC02F, 0xC02B
	for _, c := range []struct {
		hello  *tls.ClientHelloInfo
		config *tls.Config
		want   string
	}{
		{modern(tls.VersionTLS12, ecdheRSA), &tls.Config{Certificates: withRSA}, ""},
		{bare(tls.VersionTLS12, rsaKey), &tls.Config{Certificates: withRSA}, "tls.ciphers: legacy"},
		{bare(tls.VersionTLS12, ecdheRSA, rsaKey), &tls.Config{Certificates: withRSA}, "tls.ciphers: legacy"},
		{bare(tls.VersionTLS11, rsaKey), &tls.Config{Certificates: withECDSA}, "tls.min_version: 1.1; tls.ciphers: legacy; an RSA certificate in tls.cert"},
		{bare(tls.VersionTLS12, rsaKey), &tls.Config{Certificates: withRSA, CipherSuites: []uint16{ecdheRSA}}, "TLS_RSA_WITH_AES_128_CBC_SHA in tls.ciphers"},
		{modern(tls.VersionTLS12, ecdheECDSA), &tls.Config{Certificates: withRSA, MinVersion: tls.VersionTLS13}, "tls.min_version: 1.2; an ECDSA P-256 certificate in tls.cert"},
		{modern(tls.VersionTLS12, ecdheECDSA), &tls.Config{Certificates: withP384}, "an ECDSA P-256 certificate in tls.cert"},
		{modern(tls.VersionTLS12, ecdheRSA), &tls.Config{Certificates: withRSA, NextProtos: []string{"x"}}, `"mqtt\n" in tls.alpn`},
		{modern(tls.VersionTLS13, tls.TLS_AES_128_GCM_SHA256), &tls.Config{Certificates: withRSA}, "an ECDSA P-256 certificate in tls.cert"},
		{modern(tls.VersionTLS13, 0x1304), &tls.Config{Certificates: withECDSA}, none},
		{modern(tls.VersionTLS10, ecdheRSA), &tls.Config{Certificates: withRSA}, none},
		{bare(tls.VersionTLS12, tls.TLS_RSA_WITH_3DES_EDE_CBC_SHA, tls.TLS_RSA_WITH_RC4_128_SHA), &tls.Config{Certificates: withRSA}, none},
		{bare(0x0300, rsaKey), &tls.Config{Certificates: withRSA}, none},
	} {
		changes, possible := Needs(c.hello, c.config)
		if !possible {
			changes = []string{none}
		}
		assert.Equal(t, c.want, strings.Join(changes, "; "), Offered(c.hello))
	}
}

func TestOfferedIsBounded(t *testing.T) {
	assert.Equal(t, "TLS 1.1 with TLS_RSA_WITH_AES_128_CBC_SHA, TLS_PSK_WITH_AES_128_CCM_8, 0xABCD", Offered(bare(tls.VersionTLS11, 0x1A1A, 0x2F, 0xC0A8, 0xABCD, 0xFF)))
	assert.Less(t, len(Offered(bare(tls.VersionTLS12, slices.Repeat([]uint16{0xCCA9}, 30_000)...))), 600)
}
