// Package trust verifies the certificate of a server that we dial: a broker, a sink or the store.
package trust

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"net"
	"slices"
)

var oidAltNames = asn1.ObjectIdentifier{2, 5, 29, 17}

// AltNames returns a certificate's extension of alternative names, or nothing.
func AltNames(cert *x509.Certificate) []pkix.Extension {
	return slices.DeleteFunc(slices.Clone(cert.Extensions), func(e pkix.Extension) bool { return !e.Id.Equal(oidAltNames) })
}

// Expect makes config accept a certificate for the name that it asks for, or for one of names. They must
// include an IP address that is dialled, since TLS asks for none.
//
// Under private RootCAs, a certificate with no alternative names is matched by its common name, which
// crypto/tls never does. A config that skips verification, or has its own, is left alone.
func Expect(config *tls.Config, names ...string) {
	roots, own := config.RootCAs, config.VerifyConnection != nil || config.VerifyPeerCertificate != nil
	if config.InsecureSkipVerify || own || roots == nil && len(names) == 1 {
		return
	}
	// VerifyConnection replaces the check that this turns off, also in a resumed session.
	config.InsecureSkipVerify = true
	config.VerifyConnection = func(state tls.ConnectionState) error {
		options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
		if config.Time != nil {
			options.CurrentTime = config.Time()
		}
		if err := verify(state.PeerCertificates, options, append([]string{state.ServerName}, names...)); err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
		}
		return nil
	}
}

func verify(chain []*x509.Certificate, options x509.VerifyOptions, names []string) error {
	if names = slices.DeleteFunc(names, func(name string) bool { return name == "" }); len(names) == 0 {
		return errors.New("there is no name to check it against")
	}
	leaf := chain[0]
	if options.Roots != nil && len(AltNames(leaf)) == 0 && leaf.Subject.CommonName != "" {
		leaf = withCommonName(leaf)
	}
	for _, cert := range chain[1:] {
		options.Intermediates.AddCert(cert)
	}
	options.DNSName = names[max(0, slices.IndexFunc(names, func(name string) bool { return leaf.VerifyHostname(name) == nil }))]
	_, err := leaf.Verify(options)
	return err
}

// withCommonName returns a copy whose alternative name is the common name. So wildcards and an authority's
// name constraints apply to it as to any other.
func withCommonName(cert *x509.Certificate) *x509.Certificate {
	named := *cert
	named.Extensions = append(slices.Clip(cert.Extensions), pkix.Extension{Id: oidAltNames})
	if ip := net.ParseIP(cert.Subject.CommonName); ip == nil {
		named.DNSNames = []string{cert.Subject.CommonName}
	} else if short := ip.To4(); short != nil {
		named.IPAddresses = []net.IP{short}
	} else {
		named.IPAddresses = []net.IP{ip}
	}
	return &named
}
