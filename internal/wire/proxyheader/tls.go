package proxyheader

import (
	"crypto/tls"

	"github.com/pires/go-proxyproto"
	"github.com/pires/go-proxyproto/tlvparse"
)

const showedCertificate = tlvparse.PP2_BITFIELD_CLIENT_CERT_CONN | tlvparse.PP2_BITFIELD_CLIENT_CERT_SESS

// versionNames are OpenSSL's, which HAProxy sends.
var versionNames = map[uint16]string{
	tls.VersionTLS10: "TLSv1", tls.VersionTLS11: "TLSv1.1", tls.VersionTLS12: "TLSv1.2", tls.VersionTLS13: "TLSv1.3",
}

func (h *Header) readTLS(ssl tlvparse.PP2SSL) {
	stated, _ := ssl.SSLVersion()
	for version, name := range versionNames {
		if name == stated {
			h.TLSVersion = version
		}
	}
	if h.Verified = ssl.Client&showedCertificate != 0 && ssl.Verified(); h.Verified {
		h.CommonName, _ = ssl.ClientCN()
	}
}

func (h *Header) describeTLS() tlvparse.PP2SSL {
	// Verify is 0 only for a certificate that was shown and verified.
	ssl := tlvparse.PP2SSL{Verify: 1}
	// A reader may refuse the flag for TLS if no version comes with it.
	if name, known := versionNames[h.TLSVersion]; known {
		ssl.Client = tlvparse.PP2_BITFIELD_CLIENT_SSL
		ssl.TLV = append(ssl.TLV, proxyproto.TLV{Type: proxyproto.PP2_SUBTYPE_SSL_VERSION, Value: []byte(name)})
	}
	if h.Verified {
		ssl.Client, ssl.Verify = ssl.Client|showedCertificate, 0
	}
	if h.CommonName != "" {
		ssl.TLV = append(ssl.TLV, proxyproto.TLV{Type: proxyproto.PP2_SUBTYPE_SSL_CN, Value: []byte(h.CommonName)})
	}
	return ssl
}
