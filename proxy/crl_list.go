package proxy

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// signedList is the older form of a CRL in crypto/x509. The newer one refuses version 1, which
// "openssl ca -gencrl" writes unless it is given a CRL number.
type signedList = pkix.CertificateList

// revocationList is what one authority has revoked.
type revocationList struct {
	issuer     string
	nextUpdate time.Time
	serials    map[string]struct{}
	// signer is nil if it is none of the configured authorities.
	signer *x509.Certificate
	signed signedList
	// verified says for the key of an authority whether it has signed the list. Only authorities in verified
	// chains get here, so no device can grow it.
	verified sync.Map
}

func parseRevocationList(der []byte) (*revocationList, []byte, error) {
	l := &revocationList{serials: map[string]struct{}{}}
	rest, err := asn1.Unmarshal(der, &l.signed)
	if err != nil {
		return nil, nil, errors.New("it is no certificate revocation list, or is cut short")
	}
	content := &l.signed.TBSCertList
	var issuer pkix.Name
	issuer.FillFromRDNSequence(&content.Issuer)
	l.issuer, l.nextUpdate = issuer.String(), content.NextUpdate
	for _, entry := range content.RevokedCertificates {
		// The only critical extension of an entry says that it is of another authority.
		if slices.ContainsFunc(entry.Extensions, func(e pkix.Extension) bool { return e.Critical }) {
			return nil, nil, fmt.Errorf("the CRL of %q is indirect: give each authority's own", l.issuer)
		}
		l.serials[entry.SerialNumber.Text(16)] = struct{}{}
	}
	content.RevokedCertificates = nil // the signature is over content.Raw
	return l, rest, nil
}

func (l *revocationList) findSigner(authorities []*x509.Certificate) error {
	if i := slices.IndexFunc(authorities, l.signedBy); i >= 0 {
		l.signer = authorities[i]
	} else if slices.ContainsFunc(authorities, l.namedAfter) {
		return fmt.Errorf("the CRL of %q does not bear the signature of that authority", l.issuer)
	}
	return nil
}

func (l *revocationList) namedAfter(authority *x509.Certificate) bool {
	return authority.Subject.String() == l.issuer
}

func (l *revocationList) signedBy(authority *x509.Certificate) bool {
	if !l.namedAfter(authority) {
		return false
	}
	key := string(authority.RawSubjectPublicKeyInfo)
	signed, known := l.verified.Load(key)
	if !known {
		signed = authority.CheckCRLSignature(&l.signed) == nil //nolint:staticcheck // see signedList
		l.verified.Store(key, signed)
	}
	return signed.(bool)
}

// revokes is given the certificates above cert in its chain. A chain may end at an intermediate that is
// trusted by itself, and its root can still revoke that.
func (l *revocationList) revokes(cert *x509.Certificate, above []*x509.Certificate) bool {
	if _, listed := l.serials[cert.SerialNumber.Text(16)]; !listed {
		return false
	}
	if len(above) > 0 {
		return l.signedBy(above[0])
	}
	return l.signer != nil && cert.Issuer.String() == l.issuer && l.signer.CheckSignature(cert.SignatureAlgorithm, cert.RawTBSCertificate, cert.Signature) == nil
}
