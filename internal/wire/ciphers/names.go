// Package ciphers knows the TLS cipher suites that a listener can take, and which of its settings keep a
// client out.
package ciphers

import (
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
)

// suite is one of TLS 1.0 to 1.2 that a listener can take.
type suite struct {
	*tls.CipherSuite
	openSSL string
}

func (s suite) rsaExchange() bool { return strings.HasPrefix(s.Name, "TLS_RSA_") }

func (s suite) needsRSA() bool { return strings.Contains(s.Name, "_RSA_") }

// suites is all that crypto/tls has, but for RC4 and 3DES, with the safe ones first.
var suites = func() (all []suite) {
	toOpenSSL := strings.NewReplacer("TLS_RSA_WITH_", "", "TLS_", "", "_WITH_", "-", "AES_", "AES", "_CBC", "", "POLY1305_SHA256", "POLY1305", "_", "-")
	for _, s := range slices.Concat(tls.CipherSuites(), tls.InsecureCipherSuites()) {
		if !slices.Contains(s.SupportedVersions, tls.VersionTLS13) && !broken(s.Name) {
			all = append(all, suite{s, toOpenSSL.Replace(s.Name)})
		}
	}
	return all
}()

func broken(name string) bool { return strings.Contains(name, "RC4") || strings.Contains(name, "DES") }

var suitesOf13 = []uint16{tls.TLS_AES_128_GCM_SHA256, tls.TLS_AES_256_GCM_SHA384, tls.TLS_CHACHA20_POLY1305_SHA256}

// Named returns the suites of a word: "default", "legacy", or a suite's name by IANA or OpenSSL.
func Named(word string) (ids []uint16, err error) {
	name := strings.ToUpper(word)
	for _, s := range suites {
		if name == "LEGACY" || name == "DEFAULT" && !s.Insecure || name == s.Name || name == s.openSSL {
			ids = append(ids, s.ID)
		}
	}
	switch {
	case ids != nil:
		return ids, nil
	case broken(name):
		return nil, fmt.Errorf("%q is not available: RC4 and 3DES are broken", word)
	case slices.ContainsFunc(suitesOf13, func(id uint16) bool { return tls.CipherSuiteName(id) == name }):
		return nil, fmt.Errorf("%q is a suite of TLS 1.3, and those are always on", word)
	}
	return nil, fmt.Errorf("%q is no cipher suite that the proxy has", word)
}

// HasRSAExchange reports whether any of the suites encrypts its key to the server's certificate.
func HasRSAExchange(ids []uint16) bool {
	return slices.ContainsFunc(suites, func(s suite) bool { return s.rsaExchange() && slices.Contains(ids, s.ID) })
}

// foreignNames has the suites that devices often offer, and that crypto/tls lacks.
var foreignNames = map[uint16]string{
	0x0004: "TLS_RSA_WITH_RC4_128_MD5",
	0x0033: "TLS_DHE_RSA_WITH_AES_128_CBC_SHA",
	0x0039: "TLS_DHE_RSA_WITH_AES_256_CBC_SHA",
	0x003D: "TLS_RSA_WITH_AES_256_CBC_SHA256",
	0x0067: "TLS_DHE_RSA_WITH_AES_128_CBC_SHA256",
	0x006B: "TLS_DHE_RSA_WITH_AES_256_CBC_SHA256",
	0x008C: "TLS_PSK_WITH_AES_128_CBC_SHA",
	0x008D: "TLS_PSK_WITH_AES_256_CBC_SHA",
	0x009E: "TLS_DHE_RSA_WITH_AES_128_GCM_SHA256",
	0x009F: "TLS_DHE_RSA_WITH_AES_256_GCM_SHA384",
	0x00A8: "TLS_PSK_WITH_AES_128_GCM_SHA256",
	0x00AE: "TLS_PSK_WITH_AES_128_CBC_SHA256",
	0x1304: "TLS_AES_128_CCM_SHA256",
	0x1305: "TLS_AES_128_CCM_8_SHA256",
	0xC024: "TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA384",
	0xC028: "TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA384",
	0xC09C: "TLS_RSA_WITH_AES_128_CCM",
	0xC0A0: "TLS_RSA_WITH_AES_128_CCM_8",
	0xC0A8: "TLS_PSK_WITH_AES_128_CCM_8",
	0xC0AC: "TLS_ECDHE_ECDSA_WITH_AES_128_CCM",
	0xC0AE: "TLS_ECDHE_ECDSA_WITH_AES_128_CCM_8",
	0xCCAA: "TLS_DHE_RSA_WITH_CHACHA20_POLY1305_SHA256",
}

// Offered describes a client's highest version and its first suites.
func Offered(hello *tls.ClientHelloInfo) string {
	const most, renegotiationSignal = 12, 0x00FF
	var names []string
	for _, id := range hello.CipherSuites {
		if filler := id&0x0F0F == 0x0A0A; filler || id == renegotiationSignal || id == tls.TLS_FALLBACK_SCSV {
			continue
		}
		if len(names) == most {
			names = append(names, "…")
			break
		}
		if name, known := foreignNames[id]; known {
			names = append(names, name)
		} else {
			names = append(names, tls.CipherSuiteName(id))
		}
	}
	version := "no version from TLS 1.0 to 1.3"
	if highest := highestVersion(hello, 0); highest != 0 {
		version = tls.VersionName(highest)
	}
	return version + " with " + strings.Join(names, ", ")
}
