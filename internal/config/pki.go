package config

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"strings"

	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/internal/text/textfile"
	"github.com/mqttwarden/mqttwarden/proxy"
)

// maxCRLBytes has room for about a million revoked certificates.
const maxCRLBytes = 64 << 20

// Issuer is the authority that vouches for devices towards a broker.
type Issuer struct{ Cert, Key string }

func (l *Listener) verifiesDevices() bool { return l.secure() && l.TLS.ClientCA != "" }

func (l *Listener) hasIssuer() bool { return l.secureUpstream() && l.Upstream.TLS.Issuer != Issuer{} }

func (c *Config) checkIssuer(l *Listener) error {
	key, settings := subkey(l.key, "upstream.tls.issuer"), &l.Upstream.TLS
	switch {
	case !l.hasIssuer():
		return nil
	case settings.Issuer.Cert == "" || settings.Issuer.Key == "":
		return c.errorf(key, "an issuer needs both its cert and its key")
	case settings.Cert != "":
		return hint.With(c.errorf(key, "cannot stand beside a cert for the broker, which devices with no certificate would all share"),
			`remove one, or set each only under the "listeners" that need it`)
	}
	// A listener without client certificates may inherit the issuer of one that has them.
	for i := range c.Listeners {
		if other := &c.Listeners[i]; other.verifiesDevices() && other.hasIssuer() && other.Upstream.TLS.Issuer == settings.Issuer {
			return nil
		}
	}
	return hint.With(c.errorf(key, "no device's certificate is verified, so none would get an identity"), `listen on mqtts:// or wss://, with "client_ca" under "tls"`)
}

func (c *Config) issuer(l *Listener) (*proxy.Issuer, error) {
	if !l.hasIssuer() {
		return nil, nil
	}
	section, files := subkey(l.key, "upstream.tls.issuer"), l.Upstream.TLS.Issuer
	pair, err := c.keyPair(section, files.Cert, files.Key)
	if err != nil {
		return nil, err
	}
	issuer, err := proxy.NewIssuer(pair[0])
	if err != nil {
		return nil, c.errorf(section+".cert", "cannot use %s: %w", files.Cert, err)
	}
	return issuer, nil
}

func (c *Config) crl(l *Listener, authorities []*x509.Certificate) (*proxy.CRL, error) {
	key, path := subkey(l.key, "tls.crl"), l.TLS.CRL
	if path == "" {
		return nil, nil
	}
	der, err := textfile.ReadBytes(path, maxCRLBytes)
	if err != nil {
		return nil, c.errorf(key, "%w", err)
	}
	var crl *proxy.CRL
	if der, err = crlAsDER(der); err == nil {
		crl, err = proxy.ParseCRL(der, authorities)
	}
	if err != nil {
		return nil, c.errorf(key, "cannot use %s: %w", path, err)
	}
	return crl, nil
}

// crlAsDER refuses a damaged block, which pem.Decode would skip, and so forget its revocations.
func crlAsDER(raw []byte) (der []byte, err error) {
	text, err := textfile.Decode(raw)
	begun := strings.Count(text, "-----BEGIN")
	if err != nil || begun == 0 {
		return raw, nil
	}
	for _, block := range pemBlocks(text) {
		if begun--; block.Type == "X509 CRL" {
			der = append(der, block.Bytes...)
		}
	}
	if begun != 0 {
		return nil, errors.New("a PEM block is damaged or cut short")
	}
	return der, nil
}

// pemBlocks also reads files that were joined with their byte-order marks, or without a last line end.
func pemBlocks(text string) (blocks []*pem.Block) {
	rest := []byte(strings.ReplaceAll(text, "-----BEGIN ", "\n-----BEGIN "))
	for {
		var block *pem.Block
		if block, rest = pem.Decode(rest); block == nil {
			return blocks
		}
		blocks = append(blocks, block)
	}
}
