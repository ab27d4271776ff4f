package proxy

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/trust"
)

// brokerTLS is one connection's TLS towards its brokers.
type brokerTLS struct {
	// shared is nil for the defaults.
	shared *tls.Config
	// identity is nil without an Issuer, and empty for a device with no verified certificate.
	identity *tls.Certificate
	// asked says that the broker of the latest attempt has asked for the identity.
	asked bool
}

// prepareTLS returns nil if the device can get no identity, and its connection was closed.
func (s *stream) prepareTLS() *brokerTLS {
	if s.closeIfRevoked(); s.done {
		return nil
	}
	var t brokerTLS
	var err error
	if s.unlocked(func() { t, err = s.listener.tls.Load().towardsBrokers(s.info) }); err != nil {
		s.failHandshake(cannotIssue, withError(err))
		return nil
	}
	return &t
}

const cannotIssue = "cannot issue a certificate for a device"

// towardsBrokers takes as long as a handshake, if it has to issue a certificate.
func (s *tlsSettings) towardsBrokers(device *clientInfo) (t brokerTLS, err error) {
	if t.shared = s.brokers; s.issuer != nil {
		t.identity, err = s.issuer.certificateFor(device.verifiedChains(), time.Now())
	}
	return t, err
}

// warnIfUnasked follows a successful dial.
func (r *relay) warnIfUnasked(t *brokerTLS, b *broker) {
	if b.secure && t.identity != nil && len(t.identity.Certificate) > 0 && !t.asked {
		r.warn("the broker asks for no certificate, so it does not learn the device's identity", func(e logEvent) { e.Stringer("upstream", b.endpoint) })
	}
}

// config is for a broker whose certificate must match name, unless the settings have another.
func (t *brokerTLS) config(name string) *tls.Config {
	config := t.shared.Clone()
	if config == nil {
		config = &tls.Config{}
	}
	if config.ServerName == "" {
		config.ServerName = name
	}
	if t.identity != nil {
		// A resumed session would have the identity of the device that began it.
		config.ClientSessionCache = nil
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			t.asked = true
			return t.identity, nil
		}
	}
	trust.Expect(config, config.ServerName)
	return config
}

// identityRefused is a broker's refusal of one device's certificate, or of its lack of one. It is no outage.
type identityRefused struct{ error }

// blame marks the error of a broker that has asked for the device's identity, and then broken off.
func (t *brokerTLS) blame(err error) error {
	if t.asked && alertOrClose(err) {
		return identityRefused{err}
	}
	return err
}

// alertOrClose reports whether the peer has ended a handshake. Its alert may be lost behind a reset.
func alertOrClose(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op != "local error" && !op.Timeout() && !errors.Is(err, net.ErrClosed)
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}
