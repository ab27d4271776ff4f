package proxyheader

import (
	"crypto/tls"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const addresses = "\xcb\x00\x71\x07\xc0\x00\x02\x01\x15\xb3\x07\x5b"

var (
	source, destination = netip.MustParseAddrPort("203.0.113.7:5555"), netip.MustParseAddrPort("192.0.2.1:1883")

	headers = map[string]Header{
		"PROXY TCP4 203.0.113.7 192.0.2.1 5555 1883\r\n": {Source: source, Destination: destination},
		"PROXY TCP6 fd00::7 fd00::1 1 2\r\n":             {Source: netip.MustParseAddrPort("[fd00::7]:1"), Destination: netip.MustParseAddrPort("[fd00::1]:2")},
		"PROXY UNKNOWN\r\n":                              {},
		signatureV2 + "\x20\x00\x00\x00":                 {},
		signatureV2 + "\x21\x11\x00\x0c" + addresses:     {Source: source, Destination: destination},
		signatureV2 + "\x21\x11\x00\x25" + addresses + "\x20\x00\x16\x03\x00\x00\x00\x00" + "\x21\x00\x07TLSv1.3" + "\x22\x00\x04dev1": {
			Source: source, Destination: destination, TLSVersion: tls.VersionTLS13, Verified: true, CommonName: "dev1",
		},
		// The sender failed to verify this certificate, and let the client in all the same.
		signatureV2 + "\x21\x11\x00\x25" + addresses + "\x20\x00\x16\x03\x00\x00\x00\x12" + "\x21\x00\x07TLSv1.3" + "\x22\x00\x04root": {
			Source: source, Destination: destination, TLSVersion: tls.VersionTLS13,
		},
	}
)

func TestAHeaderIsReadOnceItIsWhole(t *testing.T) {
	for wire, want := range headers {
		for end := range len(wire) {
			_, size, err := Parse([]byte(wire[:end]))
			require.NoError(t, err)
			require.Zero(t, size)
		}
		header, size, err := Parse([]byte(wire + "\x10\n"))
		require.NoError(t, err)
		assert.Equal(t, len(wire), size)
		assert.Equal(t, want, header)
	}
}

func TestFormatWritesWhatParseReads(t *testing.T) {
	for _, c := range []struct {
		version int
		header  Header
	}{
		{1, Header{}},
		{2, Header{}},
		{2, Header{TLSVersion: tls.VersionTLS12}},
		{2, Header{TLSVersion: tls.VersionTLS13, Verified: true}},
		{2, Header{Verified: true, CommonName: "dev1"}},
	} {
		c.header.Source, c.header.Destination = source, destination
		wire, err := c.header.Format(c.version)
		require.NoError(t, err)
		assert.True(t, Starts(wire))
		got, size, err := Parse(wire)
		require.NoError(t, err)
		assert.Len(t, wire, size)
		assert.Equal(t, c.header, got)
	}
}

func TestOtherBytesAreRefused(t *testing.T) {
	_, _, err := Parse([]byte("\x10"))
	assert.ErrorIs(t, err, ErrAbsent)
	for _, wire := range []string{"PROXY TCP4 a b c d\r\n", "PROXY " + strings.Repeat("a", 200), signatureV2 + "\x21\x11\x00\x01a"} {
		_, _, err := Parse([]byte(wire))
		assert.ErrorContains(t, err, "bad PROXY header")
	}
}
