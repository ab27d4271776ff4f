package proxy

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/trust"
)

const (
	// issuedLife is how long an issued certificate is valid from now.
	issuedLife = 6 * time.Hour
	// clockSkew is how far a broker's clock may be off. A certificate starts so much earlier, and is replaced
	// so long before its end.
	clockSkew = time.Hour
	// issuedCacheBytes bounds the certificates that are kept, each counted with issuedOverhead for its place.
	issuedCacheBytes = 32 << 20
	issuedOverhead   = 200
	// issuerNotice is how long before its end an issuer earns a warning.
	issuerNotice = 30 * 24 * time.Hour
)

// Issuer is an authority that vouches for devices towards a broker. It signs a short-lived client
// certificate with the subject and the alternative names of a device's verified one, and keeps up to
// 32 MiB of them. It is safe for concurrent use.
type Issuer struct {
	cert   *x509.Certificate
	signer crypto.PrivateKey
	// chain follows each issued certificate, and is valid until notAfter.
	chain    [][]byte
	notAfter time.Time
	// key is that of every issued certificate. It never leaves the process, so one for each would gain nothing.
	key *ecdsa.PrivateKey

	mu          sync.Mutex
	cache       map[[sha256.Size]byte]issued
	cachedBytes int
}

type issued struct {
	der                     []byte
	made, renewAt, notAfter time.Time
}

// NewIssuer checks that an authority can sign client certificates now. Any intermediates follow its
// certificate.
func NewIssuer(authority tls.Certificate) (*Issuer, error) {
	chain, err := x509.ParseCertificates(slices.Concat(authority.Certificate...))
	if err != nil {
		return nil, err
	}
	if len(chain) == 0 {
		return nil, errors.New("it has no certificate")
	}
	i := &Issuer{cert: chain[0], signer: authority.PrivateKey, notAfter: endOf(chain), cache: map[[sha256.Size]byte]issued{}}
	now := time.Now()
	for _, cert := range chain {
		if err := checkAuthority(cert, now); err != nil {
			return nil, fmt.Errorf("the certificate %q %w", cert.Subject, err)
		}
		if root := bytes.Equal(cert.RawSubject, cert.RawIssuer); !root {
			i.chain = append(i.chain, cert.Raw)
		}
	}
	if i.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	if _, err := i.sign(&x509.Certificate{}, now, i.notAfter); err != nil {
		return nil, fmt.Errorf("it cannot sign: %w", err)
	}
	return i, nil
}

func checkAuthority(cert *x509.Certificate, now time.Time) error {
	forClients := slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageClientAuth) || slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageAny)
	switch {
	case !cert.IsCA:
		return errors.New("is no CA: it needs the basic constraint CA:TRUE")
	case cert.KeyUsage != 0 && cert.KeyUsage&x509.KeyUsageCertSign == 0:
		return errors.New("may not sign certificates: its key usage lacks keyCertSign")
	case len(cert.ExtKeyUsage)+len(cert.UnknownExtKeyUsage) > 0 && !forClients:
		return errors.New("may not vouch for clients: its extended key usage lacks clientAuth")
	case now.After(cert.NotAfter):
		return fmt.Errorf("expired at %s", cert.NotAfter.Format(time.RFC3339))
	case now.Before(cert.NotBefore):
		return fmt.Errorf("is not valid until %s", cert.NotBefore.Format(time.RFC3339))
	}
	return nil
}

func endOf(chain []*x509.Certificate) time.Time {
	return slices.MinFunc(chain, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter
}

// Warnings tells of an issuer that expires within 30 days. A nil one has none.
func (i *Issuer) Warnings(now time.Time) []string {
	if i == nil || i.notAfter.Sub(now) > issuerNotice {
		return nil
	}
	return []string{fmt.Sprintf("the issuer %q is valid only until %s, and no device with a certificate can connect after that: renew it",
		i.cert.Subject, i.notAfter.Format(time.RFC3339))}
}

// certificateFor returns what to show a broker for a device's verified chains. Without any, that is an
// empty certificate, which TLS sends as none.
func (i *Issuer) certificateFor(chains [][]*x509.Certificate, now time.Time) (*tls.Certificate, error) {
	if len(chains) == 0 {
		return &tls.Certificate{}, nil
	}
	limit := endOf(slices.MaxFunc(chains, func(a, b []*x509.Certificate) int { return endOf(a).Compare(endOf(b)) }))
	switch {
	case now.After(i.notAfter):
		return nil, errors.New("the issuer has expired")
	case now.After(limit):
		return nil, errors.New("the device's certificate has expired")
	case i.notAfter.Before(limit):
		limit = i.notAfter
	}
	device := chains[0][0]
	// crypto/tls ignores the key usage. A broker on OpenSSL would have refused this.
	if device.KeyUsage != 0 && device.KeyUsage&(x509.KeyUsageDigitalSignature|x509.KeyUsageKeyAgreement) == 0 {
		return nil, errors.New("the device's certificate may not identify a client: its key usage lacks digitalSignature")
	}
	name := sha256.Sum256(device.Raw)
	i.mu.Lock()
	cert, cached := i.cache[name]
	i.mu.Unlock()
	// The wall clock may have been set back since.
	if !cached || now.Round(0).Before(cert.made) || now.After(cert.renewAt) || cert.notAfter.After(limit) {
		var err error
		if cert, err = i.sign(device, now, limit); err != nil {
			return nil, err
		}
		i.keep(name, cert)
	}
	return &tls.Certificate{Certificate: append([][]byte{cert.der}, i.chain...), PrivateKey: i.key}, nil
}

func (i *Issuer) sign(device *x509.Certificate, now, limit time.Time) (cert issued, err error) {
	now = now.Round(0) // a broker goes by the wall clock
	cert = issued{made: now, notAfter: now.Add(issuedLife), renewAt: now.Add(issuedLife - clockSkew)}
	if limit.Before(cert.notAfter) {
		cert.notAfter, cert.renewAt = limit, limit
	}
	cert.der, err = x509.CreateCertificate(rand.Reader, &x509.Certificate{
		RawSubject: device.RawSubject, ExtraExtensions: trust.AltNames(device),
		NotBefore: now.Add(-clockSkew), NotAfter: cert.notAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}, BasicConstraintsValid: true,
	}, i.cert, i.key.Public(), i.signer)
	return cert, err
}

// keep makes room at random. Dropping the oldest would miss every time for a larger fleet that reconnects
// in turn.
func (i *Issuer) keep(name [sha256.Size]byte, cert issued) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.forget(name)
	i.cache[name] = cert
	i.cachedBytes += cap(cert.der) + issuedOverhead
	for other := range i.cache {
		if i.cachedBytes <= issuedCacheBytes {
			return
		}
		i.forget(other)
	}
}

func (i *Issuer) forget(name [sha256.Size]byte) {
	if cert, cached := i.cache[name]; cached {
		i.cachedBytes -= cap(cert.der) + issuedOverhead
		delete(i.cache, name)
	}
}
