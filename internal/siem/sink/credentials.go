package sink

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/mqttwarden/mqttwarden/internal/text/textfile"
	"github.com/mqttwarden/mqttwarden/internal/trust"
)

// readSecret returns the secret in a file or a variable, or "" if neither is named. Its errors
// repeat neither name, since a common mistake is to give the secret itself there.
func readSecret(what, file, variable string) (string, error) {
	var secret, source string
	switch {
	case file != "":
		content, err := textfile.Read(file)
		if err != nil {
			return "", fmt.Errorf("cannot read the file that %s_file names: %w", what, errors.Unwrap(err))
		}
		secret, source = content, "the file that "+what+"_file names"
	case variable != "":
		secret, source = os.Getenv(variable), "the variable that "+what+"_env names"
	default:
		return "", nil
	}
	switch secret = strings.TrimSpace(secret); {
	case secret == "":
		return "", fmt.Errorf("%s is empty or not set", source)
	case strings.ContainsFunc(secret, unicode.IsControl):
		return "", fmt.Errorf("%s must hold one line of text", source)
	default:
		return secret, nil
	}
}

// tlsConfig always verifies the receiver: against the CA if there is one, else the system's.
func (t *target) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: t.ServerName}
	if t.CA != "" {
		pem, err := textfile.Read(t.CA)
		if err != nil {
			return nil, fmt.Errorf("ca: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM([]byte(pem)) {
			return nil, fmt.Errorf("ca: %s holds no PEM certificate", t.CA)
		}
	}
	trust.Expect(config, cmp.Or(t.ServerName, t.address.Hostname()))
	if t.Cert != "" {
		certificate, err := textfile.KeyPair(t.Cert, t.Key)
		if err != nil {
			if slices.Contains(t.fromQuery, t.Key) {
				// In a query, "key" may have been meant for the receiver.
				err = redactedError{err, strings.ReplaceAll(err.Error(), t.Key, hiddenMark)}
			}
			return nil, fmt.Errorf("cert and key: %w", err)
		}
		// Offered even if the receiver lists other issuers, so that its refusal names the real cause.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &certificate, nil
		}
	}
	return config, nil
}
