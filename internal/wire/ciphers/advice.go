package ciphers

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
)

// Needs returns every change to a listener's settings that a client's offer needs: none if it fits as
// it is. It returns false if no settings would admit the client.
func Needs(hello *tls.ClientHelloInfo, config *tls.Config) (changes []string, possible bool) {
	o := offer{hello, highestVersion(hello, config.MaxVersion)}
	if o.version == 0 {
		return nil, false
	}
	if o.version < cmp.Or(config.MinVersion, tls.VersionTLS12) {
		changes = append(changes, "tls.min_version: "+strings.TrimPrefix(tls.VersionName(o.version), "TLS "))
	}
	if protocols := hello.SupportedProtos; len(protocols) > 0 && len(config.NextProtos) > 0 && !anyOf(protocols, config.NextProtos...) {
		changes = append(changes, fmt.Sprintf("%+.32q in tls.alpn", protocols[0]))
	}
	own := keyOf(config)
	for _, c := range []struct {
		key    crypto.PublicKey
		change []string
	}{
		{own, nil},
		{&rsa.PublicKey{}, []string{"an RSA certificate in tls.cert"}},
		{&ecdsa.PublicKey{Curve: elliptic.P256()}, []string{"an ECDSA P-256 certificate in tls.cert"}},
	} {
		if more, possible := o.suiteNeeds(c.key, config.CipherSuites); possible {
			return slices.Concat(changes, more, c.change), true
		}
	}
	return nil, false
}

// Fallback returns the suites to use in place of the config's, or nil. crypto/tls prefers ECDHE even for a
// client that could verify none of our signatures, and then fails where RSA key exchange would do.
func Fallback(hello *tls.ClientHelloInfo, config *tls.Config) (ids []uint16) {
	o, key := offer{hello, highestVersion(hello, config.MaxVersion)}, keyOf(config)
	if o.version != tls.VersionTLS12 || len(config.Certificates) != 1 || o.verifies(key) {
		return nil
	}
	for _, s := range suites {
		if o.takes(s, key) && slices.Contains(config.CipherSuites, s.ID) {
			ids = append(ids, s.ID)
		}
	}
	return ids
}

func keyOf(config *tls.Config) crypto.PublicKey {
	if len(config.Certificates) > 0 {
		if signer, ok := config.Certificates[0].PrivateKey.(crypto.Signer); ok {
			return signer.Public()
		}
	}
	return nil
}

// highestVersion returns 0 if the client has none that we know. A limit of 0 is none.
func highestVersion(hello *tls.ClientHelloInfo, limit uint16) (highest uint16) {
	for _, version := range hello.SupportedVersions {
		if version >= tls.VersionTLS10 && version <= cmp.Or(limit, tls.VersionTLS13) {
			highest = max(highest, version)
		}
	}
	return highest
}

// offer is a client's hello, with the version that a handshake would have.
type offer struct {
	*tls.ClientHelloInfo
	version uint16
}

func (o offer) suiteNeeds(key crypto.PublicKey, enabled []uint16) (changes []string, possible bool) {
	if o.version == tls.VersionTLS13 {
		hybrid := anyOf(o.SupportedCurves, tls.X25519MLKEM768, tls.SecP256r1MLKEM768, tls.SecP384r1MLKEM1024)
		return nil, anyOf(o.CipherSuites, suitesOf13...) && (o.hasCurve() || hybrid) && o.verifies(key)
	}
	usable := slices.DeleteFunc(slices.Clone(suites), func(s suite) bool { return !o.takes(s, key) })
	switch {
	case len(usable) == 0:
		return nil, false
	case slices.ContainsFunc(usable, func(s suite) bool { return enabled == nil && !s.Insecure || slices.Contains(enabled, s.ID) }):
		return nil, true
	case enabled == nil:
		return []string{"tls.ciphers: legacy"}, true
	}
	return []string{usable[0].Name + " in tls.ciphers"}, true
}

// takes reports whether a handshake could use a suite, with a certificate for this key.
func (o offer) takes(s suite, key crypto.PublicKey) bool {
	_, isRSA := key.(*rsa.PublicKey)
	return slices.Contains(o.CipherSuites, s.ID) && slices.Contains(s.SupportedVersions, o.version) && s.needsRSA() == isRSA &&
		(s.rsaExchange() || o.hasCurve() && o.verifies(key))
}

func (o offer) hasCurve() bool {
	return anyOf(o.SupportedCurves, tls.X25519, tls.CurveP256, tls.CurveP384, tls.CurveP521)
}

var curves = map[elliptic.Curve]struct {
	id     tls.CurveID
	scheme tls.SignatureScheme
}{
	elliptic.P256(): {tls.CurveP256, tls.ECDSAWithP256AndSHA256},
	elliptic.P384(): {tls.CurveP384, tls.ECDSAWithP384AndSHA384},
	elliptic.P521(): {tls.CurveP521, tls.ECDSAWithP521AndSHA512},
}

// verifies reports whether the client can check a signature that crypto/tls makes with this key. From
// TLS 1.2 on, it makes none with SHA-1.
func (o offer) verifies(key crypto.PublicKey) bool {
	schemes := o.SignatureSchemes
	switch key := key.(type) {
	case *rsa.PublicKey:
		return o.version < tls.VersionTLS12 || anyOf(schemes, tls.PSSWithSHA256, tls.PSSWithSHA384, tls.PSSWithSHA512) ||
			o.version == tls.VersionTLS12 && anyOf(schemes, tls.PKCS1WithSHA256, tls.PKCS1WithSHA384, tls.PKCS1WithSHA512)
	case *ecdsa.PublicKey:
		if o.version == tls.VersionTLS13 {
			return anyOf(schemes, curves[key.Curve].scheme)
		}
		return anyOf(o.SupportedCurves, curves[key.Curve].id) &&
			(o.version < tls.VersionTLS12 || anyOf(schemes, tls.ECDSAWithP256AndSHA256, tls.ECDSAWithP384AndSHA384, tls.ECDSAWithP521AndSHA512))
	case ed25519.PublicKey:
		return o.version >= tls.VersionTLS12 && anyOf(schemes, tls.Ed25519)
	}
	return false
}

func anyOf[T comparable](offered []T, wanted ...T) bool {
	return slices.ContainsFunc(wanted, func(w T) bool { return slices.Contains(offered, w) })
}
