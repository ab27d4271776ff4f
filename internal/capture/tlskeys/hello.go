package tlskeys

import (
	"bytes"
	"crypto/tls"

	"golang.org/x/crypto/cryptobyte"
)

// Hello is what the two hellos settle.
type Hello struct {
	ClientRandom, serverRandom [32]byte
	version, suite             uint16
	encryptThenMAC             bool
}

// TLS13 reports whether the ServerHello chose TLS 1.3.
func (h *Hello) TLS13() bool { return h.version == tls.VersionTLS13 }

// OffersEarlyData reports whether the body of a ClientHello announces early data.
func OffersEarlyData(body cryptobyte.String) bool {
	const versionAndRandom, earlyData = 34, 42
	var extensions, value cryptobyte.String
	if !body.Skip(versionAndRandom) || !body.ReadUint8LengthPrefixed(&value) || !body.ReadUint16LengthPrefixed(&value) ||
		!body.ReadUint8LengthPrefixed(&value) || !body.ReadUint16LengthPrefixed(&extensions) {
		return false
	}
	for kind := uint16(0); extensions.ReadUint16(&kind) && extensions.ReadUint16LengthPrefixed(&value); {
		if kind == earlyData {
			return true
		}
	}
	return false
}

// ReadServerHello takes the body of that message, and reports whether it is readable.
func (h *Hello) ReadServerHello(body cryptobyte.String) bool {
	const encryptThenMAC, supportedVersions = 22, 43
	var sessionID, extensions, value cryptobyte.String
	if !body.ReadUint16(&h.version) || !body.CopyBytes(h.serverRandom[:]) ||
		!body.ReadUint8LengthPrefixed(&sessionID) || !body.ReadUint16(&h.suite) || !body.Skip(1) {
		return false
	}
	h.encryptThenMAC = false
	body.ReadUint16LengthPrefixed(&extensions)
	for kind := uint16(0); extensions.ReadUint16(&kind) && extensions.ReadUint16LengthPrefixed(&value); {
		h.encryptThenMAC = h.encryptThenMAC || kind == encryptThenMAC
		if kind == supportedVersions && bytes.Equal(value, []byte{3, 4}) {
			h.version = tls.VersionTLS13
		}
	}
	return true
}
