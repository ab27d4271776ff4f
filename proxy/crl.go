package proxy

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"
)

var errRevoked = errors.New("revoked")

// CRL is a set of certificate revocation lists. It is safe for concurrent use.
//
// A list stays in force past its next update, and an authority with no list has revoked nothing. So a
// late list locks no fleet out. Warnings tells of both.
type CRL struct {
	lists []*revocationList
	// unlisted names the authorities with no list.
	unlisted []string
}

// ParseCRL reads one or more lists in DER, one behind the other. A list of one of the authorities must
// bear its signature. Any other list counts only once the intermediate in a device's chain has verified it.
func ParseCRL(der []byte, authorities []*x509.Certificate) (*CRL, error) {
	c := &CRL{}
	for len(der) > 0 || len(c.lists) == 0 {
		list, rest, err := parseRevocationList(der)
		if err == nil {
			err = list.findSigner(authorities)
		}
		if err != nil {
			return nil, err
		}
		c.lists, der = append(c.lists, list), rest
	}
	for _, authority := range authorities {
		listed := slices.ContainsFunc(c.lists, func(l *revocationList) bool { return l.signer == nil || l.signedBy(authority) })
		signsAnother := slices.ContainsFunc(authorities, func(other *x509.Certificate) bool {
			return !other.Equal(authority) && bytes.Equal(other.RawIssuer, authority.RawSubject)
		})
		if !listed && !signsAnother {
			c.unlisted = append(c.unlisted, authority.Subject.String())
		}
	}
	return c, nil
}

// UpdatedBy returns a CRL with the lists of all the newer ones, and those of c whose authority has none among them.
// Any may be nil, and so is the result if it has no list.
func (c *CRL) UpdatedBy(newer ...*CRL) *CRL {
	var lists []*revocationList
	for _, other := range newer {
		if other != nil {
			lists = append(lists, other.lists...)
		}
	}
	if c != nil {
		lists = append(lists, slices.DeleteFunc(slices.Clone(c.lists), func(own *revocationList) bool {
			return own.signer != nil && slices.ContainsFunc(lists, func(l *revocationList) bool { return l.signedBy(own.signer) })
		})...)
	}
	if len(lists) == 0 {
		return nil
	}
	return &CRL{lists: lists}
}

// Warnings tells where the lists may miss a revocation. A nil CRL has none.
func (c *CRL) Warnings(now time.Time) []string {
	if c == nil {
		return nil
	}
	warnings := c.due(now)
	for _, name := range c.unlisted {
		warnings = append(warnings, fmt.Sprintf("there is no CRL of %q, so nothing that it has signed counts as revoked", name))
	}
	for _, l := range c.lists {
		if l.signer == nil {
			warnings = append(warnings, fmt.Sprintf("the CRL of %q counts only if a device's chain has the intermediate that signed it: "+
				"add that to the client authorities to have it verified now", l.issuer))
		}
	}
	return warnings
}

func (c *CRL) due(now time.Time) (warnings []string) {
	if c == nil {
		return nil
	}
	for _, l := range c.lists {
		if !l.nextUpdate.IsZero() && now.After(l.nextUpdate) {
			warnings = append(warnings, fmt.Sprintf("the CRL of %q is outdated since %s: it stays in force, and misses what was revoked later",
				l.issuer, l.nextUpdate.Format(time.RFC3339)))
		}
	}
	return warnings
}

// enforcedOn returns a config that also refuses revoked certificates. Unlike VerifyPeerCertificate,
// VerifyConnection runs for a resumed session too.
func (c *CRL) enforcedOn(base *tls.Config) *tls.Config {
	if c == nil {
		return base
	}
	config := base.Clone()
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if err := c.check(state.VerifiedChains); err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
		}
		if base.VerifyConnection != nil {
			return base.VerifyConnection(state)
		}
		return nil
	}
	return config
}

// check returns an error if each of a device's verified chains holds a revoked certificate.
func (c *CRL) check(chains [][]*x509.Certificate) (err error) {
	if c == nil {
		return nil
	}
	for _, chain := range chains {
		if err = c.checkChain(chain); err == nil {
			break
		}
	}
	return err
}

func (c *CRL) checkChain(chain []*x509.Certificate) error {
	for i, cert := range chain {
		for _, l := range c.lists {
			if l.revokes(cert, chain[i+1:]) {
				return fmt.Errorf("%w: serial number %X of %q", errRevoked, cert.SerialNumber, l.issuer)
			}
		}
	}
	return nil
}

// closeRevoked ends the open connections of devices that a new CRL revokes. One that has yet to send
// MQTT is in no registry, and is checked when it dials.
func (s *Server) closeRevoked() {
	if !slices.ContainsFunc(s.listeners, func(l *listener) bool { return l.tls.Load().crl != nil }) {
		return
	}
	for r := range s.registry.all() {
		r.transport.visit(r.closeIfRevoked)
	}
}

func (r *relay) closeIfRevoked() {
	if r.done {
		return
	}
	if err := r.listener.tls.Load().crl.check(r.info.verifiedChains()); err != nil {
		r.warn("closed a connection whose certificate is now revoked", func(e logEvent) {
			withError(err)(e.Str("subject", printable(r.info.subject)))
		})
		r.abort("the device's certificate was revoked")
	}
}
