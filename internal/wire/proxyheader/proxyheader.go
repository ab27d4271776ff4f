// Package proxyheader reads and writes the PROXY protocol header, version 1 or 2, that starts a stream.
package proxyheader

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/pires/go-proxyproto"
	"github.com/pires/go-proxyproto/tlvparse"
)

const (
	signatureV1 = "PROXY "
	signatureV2 = "\r\n\r\n\x00\r\nQUIT\n"
	maxV1       = 107
	fixedV2     = len(signatureV2) + 4
)

// ErrAbsent says that the stream starts with something else.
var ErrAbsent = errors.New("no PROXY header")

// Header is what a PROXY header tells of the connection that it was sent for.
type Header struct {
	// Source and Destination are not valid in a health check's header, which relays no client.
	Source, Destination netip.AddrPort
	// TLSVersion is one of crypto/tls, or 0 if the client's TLS is not known.
	TLSVersion uint16
	// Verified says that the client showed a certificate, and the sender verified it.
	Verified bool
	// CommonName is that of a verified certificate, if the sender passed it on.
	CommonName string
}

// Subject returns all that a header tells of the certificate's subject, or "".
func (h *Header) Subject() string {
	if h.CommonName == "" {
		return ""
	}
	return "CN=" + h.CommonName
}

// Starts reports whether data starts with the whole signature of a header.
func Starts(data []byte) bool {
	return bytes.HasPrefix(data, []byte(signatureV1)) || bytes.HasPrefix(data, []byte(signatureV2))
}

// Parse reads a header from the start of data. Its size is 0 if data ends too soon to tell, which
// it cannot do beyond 65,551 bytes.
func Parse(data []byte) (h Header, size int, err error) {
	if size, err = measure(data); size == 0 {
		return h, 0, err
	}
	parsed, err := proxyproto.Read(bufio.NewReaderSize(bytes.NewReader(data[:size]), size))
	if err != nil {
		return h, 0, fmt.Errorf("bad PROXY header: %w", err)
	}
	if parsed.Command.IsProxy() {
		h.Source, h.Destination = addrPort(parsed.SourceAddr), addrPort(parsed.DestinationAddr)
	}
	if tlvs, err := parsed.TLVs(); err == nil {
		if ssl, ok := tlvparse.FindSSL(tlvs); ok {
			h.readTLS(ssl)
		}
	}
	return h, size, nil
}

func measure(data []byte) (int, error) {
	switch {
	case opensWith(data, signatureV1):
		end := bytes.IndexByte(data[:min(len(data), maxV1)], '\n')
		if end < 0 && len(data) >= maxV1 {
			return 0, fmt.Errorf("bad PROXY header: no line end in %d bytes", maxV1)
		}
		return end + 1, nil
	case !opensWith(data, signatureV2):
		return 0, ErrAbsent
	case len(data) >= fixedV2:
		if size := fixedV2 + int(binary.BigEndian.Uint16(data[fixedV2-2:])); size <= len(data) {
			return size, nil
		}
	}
	return 0, nil
}

// opensWith reports whether data and signature agree as far as both go.
func opensWith(data []byte, signature string) bool {
	n := min(len(data), len(signature))
	return string(data[:n]) == signature[:n]
}

func addrPort(addr net.Addr) netip.AddrPort {
	tcp, ok := addr.(*net.TCPAddr)
	if !ok {
		return netip.AddrPort{}
	}
	both := tcp.AddrPort()
	return netip.AddrPortFrom(both.Addr().Unmap(), both.Port())
}
