package testbed

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"time"
)

// Certificate is a certificate with its key, in memory and as PEM files.
type Certificate struct {
	CertFile, KeyFile string
	TLS               tls.Certificate
}

// CA is a private certificate authority. Its CertFile is the one to trust.
type CA struct {
	Certificate
	Pool *x509.CertPool

	intermediates string
}

// NewCA makes an authority that is valid for a day.
func NewCA(t T) *CA {
	t.Helper()
	return newCA(t, nil, &x509.Certificate{Subject: pkix.Name{CommonName: "mqttwarden test CA"}})
}

// Intermediate makes an authority below this one.
func (ca *CA) Intermediate(t T, template *x509.Certificate) *CA {
	t.Helper()
	below := newCA(t, ca, template)
	below.intermediates = PEM("CERTIFICATE", below.TLS.Leaf.Raw) + ca.intermediates
	return below
}

func newCA(t T, parent *CA, template *x509.Certificate) *CA {
	t.Helper()
	template.IsCA, template.BasicConstraintsValid, template.KeyUsage = true, true, x509.KeyUsageCertSign|x509.KeyUsageCRLSign
	ca := &CA{Certificate: issue(t, parent, template, nil), Pool: x509.NewCertPool()}
	ca.Pool.AddCert(ca.TLS.Leaf)
	return ca
}

// Server issues a certificate for names and IP addresses: by default, those of loopback.
func (ca *CA) Server(t T, names ...string) Certificate {
	t.Helper()
	if len(names) == 0 {
		names = []string{"localhost", "127.0.0.1", "::1"}
	}
	template := leaf(names[0], x509.ExtKeyUsageServerAuth)
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	return issue(t, ca, template, nil)
}

// Client issues a client certificate.
func (ca *CA) Client(t T, commonName string) Certificate {
	t.Helper()
	return issue(t, ca, leaf(commonName, x509.ExtKeyUsageClientAuth), nil)
}

// ClientConfig trusts the authority, expects the name "localhost", and offers any certificates given.
func (ca *CA) ClientConfig(certificates ...Certificate) *tls.Config {
	config := &tls.Config{RootCAs: ca.Pool, ServerName: "localhost", MinVersion: tls.VersionTLS12}
	for _, certificate := range certificates {
		config.Certificates = append(config.Certificates, certificate.TLS)
	}
	return config
}

func leaf(commonName string, usage x509.ExtKeyUsage) *x509.Certificate {
	return &x509.Certificate{
		Subject:  pkix.Name{CommonName: commonName},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{usage},
	}
}

// Issue signs a template, for a new P-256 key if key is nil. By default it is valid for a day.
func (ca *CA) Issue(t T, template *x509.Certificate, key crypto.Signer) Certificate {
	t.Helper()
	return issue(t, ca, template, key)
}

// CommonNameOnly issues a certificate with no alternative names and no key usage, as openssl does by default.
func (ca *CA) CommonNameOnly(t T, commonName string) Certificate {
	t.Helper()
	return issue(t, ca, &x509.Certificate{Subject: pkix.Name{CommonName: commonName}}, nil)
}

// CRL returns a revocation list in DER.
func (ca *CA) CRL(t T, nextUpdate time.Time, revoked ...Certificate) []byte {
	t.Helper()
	list := &x509.RevocationList{Number: big.NewInt(1), ThisUpdate: nextUpdate.Add(-48 * time.Hour), NextUpdate: nextUpdate}
	for _, cert := range revoked {
		entry := x509.RevocationListEntry{SerialNumber: cert.TLS.Leaf.SerialNumber, RevocationTime: list.ThisUpdate}
		list.RevokedCertificateEntries = append(list.RevokedCertificateEntries, entry)
	}
	der, err := x509.CreateRevocationList(rand.Reader, list, ca.TLS.Leaf, ca.TLS.PrivateKey.(crypto.Signer))
	check(t, err)
	return der
}

// PEM returns a block of a type such as "X509 CRL".
func PEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// issue signs the template by ca, or by itself if ca is nil. Any intermediates follow it in its file.
func issue(t T, ca *CA, template *x509.Certificate, key crypto.Signer) Certificate {
	t.Helper()
	if key == nil {
		var err error
		key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		check(t, err)
	}
	template.NotBefore = cmp.Or(template.NotBefore, time.Now().Add(-time.Hour))
	template.NotAfter = cmp.Or(template.NotAfter, time.Now().Add(24*time.Hour))
	parent, signer, intermediates := template, any(key), ""
	if ca != nil {
		parent, signer, intermediates = ca.TLS.Leaf, ca.TLS.PrivateKey, ca.intermediates
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)
	certPEM, keyPEM := PEM("CERTIFICATE", certDER)+intermediates, PEM("PRIVATE KEY", keyDER)
	pair, err := tls.X509KeyPair([]byte(certPEM), []byte(keyPEM))
	check(t, err)
	return Certificate{CertFile: WriteFile(t, "cert.pem", certPEM), KeyFile: WriteFile(t, "key.pem", keyPEM), TLS: pair}
}
