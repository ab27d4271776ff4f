package testbed

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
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
}

// NewCA makes an authority that is valid for a day.
func NewCA(t T) *CA {
	t.Helper()
	ca := &CA{Pool: x509.NewCertPool()}
	ca.Certificate = issue(t, nil, &x509.Certificate{
		Subject: pkix.Name{CommonName: "mqttwarden test CA"},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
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
	return issue(t, ca, template)
}

// Client issues a client certificate.
func (ca *CA) Client(t T, commonName string) Certificate {
	t.Helper()
	return issue(t, ca, leaf(commonName, x509.ExtKeyUsageClientAuth))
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

// issue signs the template by ca, or by itself if ca is nil.
func issue(t T, ca *CA, template *x509.Certificate) Certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	parent, signer := template, any(key)
	if ca != nil {
		parent, signer = ca.TLS.Leaf, ca.TLS.PrivateKey
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	check(t, err)
	return Certificate{
		CertFile: WriteFile(t, "cert.pem", string(certPEM)),
		KeyFile:  WriteFile(t, "key.pem", string(keyPEM)),
		TLS:      pair,
	}
}
