package config

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/internal/text/textfile"
	"github.com/mqttwarden/mqttwarden/internal/wire/ciphers"
	"github.com/mqttwarden/mqttwarden/proxy"
)

// ServerTLS is TLS towards devices.
type ServerTLS struct {
	Cert, Key string
	// ClientCA turns client certificates on. ClientAuth says whether a device must show one.
	ClientCA   string
	ClientAuth string `choices:"require,optional"`
	// CRL is a file of revocation lists for client certificates.
	CRL        string
	ALPN       []string
	Ciphers    []string
	MinVersion string `choices:"1.0,1.1,1.2,1.3"`
}

// ClientTLS is TLS towards a broker.
type ClientTLS struct {
	CA                 string
	ServerName         string
	Cert, Key          string
	Issuer             Issuer
	ALPN               []string
	InsecureSkipVerify bool
}

var tlsVersions = map[string]uint16{
	"": tls.VersionTLS12, "1.0": tls.VersionTLS10, "1.1": tls.VersionTLS11, "1.2": tls.VersionTLS12, "1.3": tls.VersionTLS13,
}

const (
	plainHint    = "write its address with mqtts:// or wss://"
	clientCAHint = `give --tls-client-ca, or "client_ca" under "tls"`
)

// CheckTLS reports TLS settings that are incomplete or that nothing uses. It reads no file.
func (c *Config) CheckTLS() error {
	for i := range c.Listeners {
		if err := c.checkListenerTLS(&c.Listeners[i]); err != nil {
			return err
		}
	}
	return c.checkTLSIsUsed()
}

func (c *Config) checkListenerTLS(l *Listener) error {
	server, client := subkey(l.key, "tls"), subkey(l.key, "upstream.tls")
	switch own := l.key != ""; {
	case l.secure() && (l.TLS.Cert == "" || l.TLS.Key == ""):
		return hint.With(c.errorf(subkey(l.key, "listen"), "a TLS listener needs a certificate and its key"),
			`give --tls-cert and --tls-key, or "cert" and "key" under "tls"`)
	case l.secure() && l.TLS.CRL != "" && l.TLS.ClientCA == "":
		return hint.With(c.errorf(server+".crl", "no client certificate is asked for, so none could be revoked"), clientCAHint)
	case l.secure() && l.TLS.ClientAuth != "" && l.TLS.ClientCA == "":
		return hint.With(c.errorf(server+".client_auth", "there is no authority to check client certificates against"), clientCAHint)
	case (l.Upstream.TLS.Cert == "") != (l.Upstream.TLS.Key == ""):
		return c.errorf(client, "a client certificate for the broker needs both its cert and its key")
	case own && c.origins.has(server) && !l.secure():
		return hint.With(c.errorf(server, "this listener does not use TLS"), plainHint)
	case own && c.origins.has(client) && !l.secureUpstream() && len(l.Upstream.URL) > 0:
		return hint.With(c.errorf(client, "this upstream does not use TLS"), plainHint)
	}
	if _, err := c.cipherSuites(l); err != nil {
		return err
	}
	return c.checkIssuer(l)
}

// checkTLSIsUsed refuses shared TLS settings that nothing takes: their author expects encryption.
func (c *Config) checkTLSIsUsed() error {
	anyListener := func(test func(*Listener) bool) bool {
		return slices.ContainsFunc(c.Listeners, func(l Listener) bool { return test(&l) })
	}
	if !reflect.ValueOf(c.TLS).IsZero() && !anyListener((*Listener).secure) {
		return hint.With(c.errorf("tls", "no listener uses TLS"), plainHint+", as in mqtts://0.0.0.0:8883")
	}
	upstreamGiven := anyListener(func(l *Listener) bool { return len(l.Upstream.URL) > 0 })
	if !reflect.ValueOf(c.Upstream.TLS).IsZero() && upstreamGiven && !anyListener((*Listener).secureUpstream) {
		return hint.With(c.errorf("upstream.tls", "no upstream uses TLS"), plainHint+", as in mqtts://broker:8883")
	}
	return nil
}

// loadTLS reads the files of a listener's TLS, towards devices and brokers.
func (c *Config) loadTLS(l *Listener, into *proxy.Listener) (err error) {
	if l.secure() {
		if into.TLS, into.CRL, err = c.serverTLS(l); err != nil {
			return err
		}
	}
	if into.Upstream.TLS, err = c.clientTLS(l); err != nil {
		return err
	}
	into.Upstream.Issuer, err = c.issuer(l)
	return err
}

func (c *Config) serverTLS(l *Listener) (*tls.Config, *proxy.CRL, error) {
	section := subkey(l.key, "tls")
	pair, err := c.keyPair(section, l.TLS.Cert, l.TLS.Key)
	if err != nil {
		return nil, nil, err
	}
	config := &tls.Config{Certificates: pair, NextProtos: l.TLS.ALPN, MinVersion: tlsVersions[l.TLS.MinVersion]}
	if config.CipherSuites, err = c.cipherSuites(l); err != nil || l.TLS.ClientCA == "" {
		return config, nil, err
	}
	config.ClientAuth = tls.RequireAndVerifyClientCert
	if l.TLS.ClientAuth == "optional" {
		config.ClientAuth = tls.VerifyClientCertIfGiven
	}
	authorities, err := c.authorities(section+".client_ca", l.TLS.ClientCA)
	if err != nil {
		return nil, nil, err
	}
	config.ClientCAs = poolOf(authorities)
	crl, err := c.crl(l, authorities)
	return config, crl, err
}

// cipherSuites returns nil for the default. Colons may separate the names, as in a broker's config.
func (c *Config) cipherSuites(l *Listener) (all []uint16, err error) {
	for _, item := range l.TLS.Ciphers {
		for word := range strings.SplitSeq(item, ":") {
			ids, err := ciphers.Named(word)
			if err != nil {
				return nil, hint.With(c.errorf(subkey(l.key, "tls.ciphers"), "%w", err),
					"it takes default, legacy, and the names of the suites in those, such as AES128-SHA or TLS_RSA_WITH_AES_128_CBC_SHA")
			}
			all = append(all, ids...)
		}
	}
	return all, nil
}

func (c *Config) clientTLS(l *Listener) (*tls.Config, error) {
	if !l.secureUpstream() {
		return nil, nil
	}
	section, settings := subkey(l.key, "upstream.tls"), &l.Upstream.TLS
	config := &tls.Config{ServerName: settings.ServerName, NextProtos: settings.ALPN, InsecureSkipVerify: settings.InsecureSkipVerify}
	var err error
	if settings.Cert != "" {
		if config.Certificates, err = c.keyPair(section, settings.Cert, settings.Key); err != nil {
			return nil, err
		}
	}
	authorities, err := c.authorities(section+".ca", settings.CA)
	config.RootCAs = poolOf(authorities)
	return config, err
}

func (c *Config) keyPair(section, certFile, keyFile string) ([]tls.Certificate, error) {
	cert, err := c.readText(section+".cert", certFile)
	if err != nil {
		return nil, err
	}
	key, err := c.readText(section+".key", keyFile)
	if err != nil {
		return nil, err
	}
	if strings.Contains(key, "ENCRYPTED PRIVATE KEY") || strings.Contains(key, "Proc-Type: 4,ENCRYPTED") {
		return nil, hint.With(c.errorf(section+".key", "%s is locked with a passphrase", keyFile), "unlock it: openssl pkey -in LOCKED -out KEY")
	}
	pair, err := tls.X509KeyPair([]byte(cert), []byte(key))
	if err != nil {
		return nil, c.errorf(section+".cert", "cannot use %s with %s: %s", certFile, keyFile, strings.TrimPrefix(err.Error(), "tls: "))
	}
	return []tls.Certificate{pair}, nil
}

// poolOf returns nil, which stands for the system's authorities, if there are none.
func poolOf(authorities []*x509.Certificate) *x509.CertPool {
	if len(authorities) == 0 {
		return nil
	}
	pool := x509.NewCertPool()
	for _, cert := range authorities {
		pool.AddCert(cert)
	}
	return pool
}

// authorities returns none if no file is named.
func (c *Config) authorities(key, path string) (certs []*x509.Certificate, err error) {
	if path == "" {
		return nil, nil
	}
	const convertDER = "convert a DER file: openssl x509 -inform der -in FILE"
	text, err := c.readText(key, path)
	if errors.Is(err, textfile.ErrNotText) {
		return nil, hint.With(err, convertDER)
	} else if err != nil {
		return nil, err
	}
	for _, block := range pemBlocks(text) {
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil && block.Type == "CERTIFICATE" {
			certs = append(certs, cert)
		}
	}
	if len(certs) == 0 {
		return nil, hint.With(c.errorf(key, "%s holds no PEM certificate", path), convertDER)
	}
	return certs, nil
}

// readText reads the file that a key names.
func (c *Config) readText(key, path string) (string, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return "", c.errorf(key, "%w", err)
	}
	return text, nil
}

// Warnings returns what is allowed in listeners from ProxyListeners, and probably not meant.
func Warnings(listeners []proxy.Listener, now time.Time) []string {
	var warnings []string
	for _, l := range listeners {
		if l.TLS != nil && now.After(l.TLS.Certificates[0].Leaf.NotAfter) {
			warnings = append(warnings, fmt.Sprintf("the certificate of %s expired on %s", l.Name, l.TLS.Certificates[0].Leaf.NotAfter.Format(time.DateOnly)))
		}
		if l.Upstream.TLS != nil && l.Upstream.TLS.InsecureSkipVerify {
			warnings = append(warnings, fmt.Sprintf("%s does not verify its broker's certificate, so anyone on the path can read the passwords of devices", l.Name))
		}
		if l.TLS != nil && l.TLS.ClientCAs != nil && l.Upstream.TLS != nil && len(l.Upstream.TLS.Certificates) > 0 {
			warnings = append(warnings, fmt.Sprintf("%s verifies each device's certificate, and shows the broker one certificate for all: "+
				"if the broker names devices by it, they share one identity and its rights; upstream.tls.issuer gives each its own", l.Name))
		}
		if l.TLS != nil && ciphers.HasRSAExchange(l.TLS.CipherSuites) && l.TLS.Certificates[0].Leaf.PublicKeyAlgorithm != x509.RSA {
			warnings = append(warnings, fmt.Sprintf("%s allows RSA key exchange, which no device can use until tls.cert is an RSA certificate", l.Name))
		}
		for _, warning := range slices.Concat(l.CRL.Warnings(now), l.Upstream.Issuer.Warnings(now)) {
			warnings = append(warnings, l.Name+": "+warning)
		}
	}
	return warnings
}
