package proxy

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/wire/ciphers"
)

// reminderPeriod is how often the log repeats that a CRL or an issuer needs renewing.
const reminderPeriod = time.Hour

// tlsSettings is what Server.SetTLS replaces on a listener. Any of its pointers may be nil.
type tlsSettings struct {
	devices, brokers *tls.Config
	crl              *CRL
	issuer           *Issuer
	remindAt         atomic.Int64
}

// setTLS sets the TLS of new handshakes.
func (l *listener) setTLS(config *Listener) {
	settings := &tlsSettings{brokers: config.Upstream.TLS, crl: config.CRL, issuer: config.Upstream.Issuer}
	if base := config.TLS; base != nil {
		checking := settings.crl.enforcedOn(base)
		settings.devices = base.Clone()
		settings.devices.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			chosen := checking
			if base.GetConfigForClient != nil {
				own, err := base.GetConfigForClient(hello)
				if err != nil {
					return nil, err
				}
				if own != nil {
					chosen = settings.crl.enforcedOn(own)
				}
			}
			chosen = l.adapt(chosen, hello)
			if attempt, ok := hello.Context().Value(attemptKey{}).(*tlsAttempt); ok {
				attempt.hello, attempt.config = hello, chosen
			}
			return chosen, nil
		}
	}
	l.tls.Store(settings)
}

// adapt fits a config to one client. It adds ALPN only for a client that offers our protocol, since
// crypto/tls would refuse a client that offers only others.
func (l *listener) adapt(config *tls.Config, hello *tls.ClientHelloInfo) *tls.Config {
	protocol := "mqtt"
	if l.websocket {
		protocol = "http/1.1"
	}
	if len(config.NextProtos) == 0 && slices.Contains(hello.SupportedProtos, protocol) {
		config = config.Clone()
		config.NextProtos = []string{protocol}
	}
	if suites := ciphers.Fallback(hello, config); suites != nil {
		config = config.Clone()
		config.CipherSuites = suites
	}
	return config
}

// remindOfRenewal logs what may have come due since the start or the last reload.
func (l *listener) remindOfRenewal(now time.Time) {
	t := l.tls.Load()
	due := slices.Concat(t.crl.due(now), t.issuer.Warnings(now))
	if len(due) > 0 && claim(&t.remindAt, l.server.since(now), reminderPeriod) {
		for _, warning := range due {
			l.log.Warn().Msg(warning)
		}
	}
}

// tlsAttempt is what a device's handshake has shown, for the log if it fails.
type tlsAttempt struct {
	// Both are nil unless a hello could be read.
	hello  *tls.ClientHelloInfo
	config *tls.Config
}

type attemptKey struct{}

const noSetting = "no setting would admit this device: "

// explain adds what the device offered, and what would admit it.
func (a *tlsAttempt) explain(e logEvent, err error) {
	withError(err)(e)
	if a.hello != nil {
		e.Str("offered", ciphers.Offered(a.hello))
	}
	if refused, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		e.Str("subject", printable(refused.UnverifiedCertificates[0].Subject.String()))
	}
	if hint := a.hint(err); hint != "" {
		e.Str("hint", hint)
	}
}

// hint has to go by the text of the errors for which crypto/tls has no type.
func (a *tlsAttempt) hint(err error) string {
	text := err.Error()
	_, refused := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case refused:
		return certificateHint(err)
	case strings.Contains(text, "didn't provide a certificate"):
		return "it needs a certificate from an authority in tls.client_ca, or tls.client_auth: optional"
	case strings.Contains(text, "client certificate"):
		return noSetting + "its certificate is malformed, or it signs with SHA-1 or a wrong key"
	case strings.Contains(text, "SSLv2"):
		return noSetting + "its hello has the form of SSL 2"
	case a.hello == nil || len(a.config.Certificates) != 1:
		return ""
	}
	switch changes, possible := ciphers.Needs(a.hello, a.config); {
	case !possible:
		return noSetting + "the proxy lacks its TLS version, cipher suites, curves or signatures"
	case len(changes) > 0:
		return "to admit this device, set " + strings.Join(changes, " and ")
	case alertOrClose(err):
		return "its offer fits, and it broke off: it may not trust tls.cert, or may expect another name in it"
	}
	return ""
}

func certificateHint(err error) string {
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
	switch {
	case errors.Is(err, errRevoked):
		return "tls.crl lists it, so the device needs a new certificate"
	case isInvalid && invalid.Cert.IsCA:
		return "an authority in its chain is at fault: replace that in tls.client_ca, or on the device"
	case isInvalid && invalid.Reason == x509.Expired:
		return noSetting + "it needs a certificate that is valid now"
	case strings.Contains(err.Error(), "insecure algorithm"):
		return noSetting + "its certificate is signed with SHA-1 or MD5"
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return "to admit this device, add the authority of its certificate to tls.client_ca"
	}
	return noSetting + "it needs another certificate"
}
