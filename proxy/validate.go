package proxy

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"runtime"
)

// Validate reports the first setting that is wrong or contradicts another. It uses no network.
func (l *Listener) Validate() error {
	at, err := parseEndpoint(l.URL)
	switch {
	case err != nil:
		return err
	case at.secure && !hasCertificate(l.TLS):
		return fmt.Errorf("%s needs a TLS certificate and key", at)
	case !at.secure && l.TLS != nil:
		return fmt.Errorf("%s has TLS settings but does not use TLS: write mqtts:// or wss://", at)
	case l.Intercept > TProxy:
		return fmt.Errorf("unknown %v", l.Intercept)
	case l.Intercept != Direct && runtime.GOOS != "linux":
		return fmt.Errorf("interception by %v needs Linux", l.Intercept)
	case l.Intercept == Direct && len(l.Upstream.URLs) == 0:
		return fmt.Errorf("%s has no upstream broker", at)
	case l.KeepAlive < 0:
		return errors.New("the TCP keep-alive cannot be negative")
	}
	for _, network := range l.TrustedProxies {
		if !network.IsValid() {
			return errors.New("a trusted proxy network is not valid")
		}
	}
	return cmp.Or(l.validateIdentity(), l.Upstream.validate(at))
}

func (l *Listener) validateIdentity() error {
	switch own := l.Upstream.TLS; {
	case l.CRL != nil && (l.TLS == nil || l.TLS.ClientAuth < tls.VerifyClientCertIfGiven && l.TLS.GetConfigForClient == nil):
		return errors.New("a CRL needs TLS that verifies client certificates")
	case l.Upstream.Issuer != nil && own != nil && (len(own.Certificates) > 0 || own.GetClientCertificate != nil):
		return errors.New("the upstream cannot have both an issuer and a client certificate")
	}
	return nil
}

func hasCertificate(c *tls.Config) bool {
	return c != nil && (len(c.Certificates) > 0 || c.GetCertificate != nil || c.GetConfigForClient != nil)
}

func (u *Upstream) validate(listener endpoint) error {
	secure := len(u.URLs) == 0 && listener.secure
	for _, url := range u.URLs {
		broker, err := parseEndpoint(url)
		if err != nil {
			return fmt.Errorf("upstream: %w", err)
		}
		if broker.host == "" || broker.port == 0 {
			return fmt.Errorf("upstream %q needs a host and a port other than 0", withoutSecrets(url))
		}
		secure = secure || broker.secure
	}
	if (u.TLS != nil || u.Issuer != nil) && !secure {
		return errors.New("the upstream has TLS settings but does not use TLS: write mqtts:// or wss://")
	}
	if u.ProxyHeader < 0 || u.ProxyHeader > 2 {
		return fmt.Errorf("the PROXY protocol has versions 1 and 2, not %d", u.ProxyHeader)
	}
	for _, name := range u.PassHeaders {
		if err := checkHeaderName(name); err != nil {
			return err
		}
	}
	for _, source := range u.SourceAddrs {
		if !source.IsValid() {
			return errors.New("a source address is not valid")
		}
	}
	return nil
}
