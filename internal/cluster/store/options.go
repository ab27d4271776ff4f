package store

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"github.com/valkey-io/valkey-go"

	"github.com/mqttwarden/mqttwarden/internal/text/textfile"
)

const (
	defaultPrefix = "mqttwarden"
	defaultTTL    = 24 * time.Hour
	defaultLease  = time.Minute
	defaultQueue  = 65536
)

// shortestTime is the least TTL and Lease. It spans several beats.
const shortestTime = time.Second

// Options configures a Store. Only URL is required.
type Options struct {
	// URL is redis://[user:password@]host[:port][/db], or rediss:// for TLS. valkey:// and valkeys://
	// mean the same. A cluster is recognised by itself; add ?addr=host:port for each further member.
	URL string
	// Password replaces the one in the URL.
	Password string
	// CAFile replaces the system's roots. CertFile and KeyFile hold a client certificate. All need TLS.
	CAFile, CertFile, KeyFile string
	// Prefix starts every key. Nodes with the same prefix share their sessions.
	Prefix string
	// TTL is how long a record outlives its last connection.
	TTL time.Duration
	// Lease is how long a silent node is waited for. No record is current meanwhile.
	Lease time.Duration
	// Queue bounds the claims and records that wait to be written.
	Queue int
	Log   zerolog.Logger
}

// Validate reports what New would refuse. Its error never holds the password.
func (o Options) Validate() error {
	_, err := o.withDefaults().client()
	return err
}

func (o Options) withDefaults() Options {
	o.Prefix = cmp.Or(o.Prefix, defaultPrefix)
	o.TTL = cmp.Or(o.TTL, defaultTTL)
	o.Lease = cmp.Or(o.Lease, defaultLease)
	o.Queue = cmp.Or(o.Queue, defaultQueue)
	return o
}

func (o Options) client() (option valkey.ClientOption, err error) {
	switch {
	case o.TTL < shortestTime:
		return option, fmt.Errorf("the store's ttl is %s: want %s or more", o.TTL, shortestTime)
	case o.Lease < shortestTime:
		return option, fmt.Errorf("the store's lease is %s: want %s or more", o.Lease, shortestTime)
	case o.Queue < 0:
		return option, fmt.Errorf("the store's queue is %d: want a positive number", o.Queue)
	}
	if option, err = parseURL(o.URL); err != nil {
		return option, err
	}
	option.Password = cmp.Or(o.Password, option.Password)
	if option.Password == "" {
		// redis-cli too reads a lone name before the @ as the password.
		option.Password, option.Username = option.Username, ""
	}
	return option, o.loadCertificates(option.TLSConfig)
}

// parseURL quotes no part of the URL, since a mistyped one may have its password anywhere.
func parseURL(text string) (option valkey.ClientOption, err error) {
	const form = "want redis://[user:password@]host[:port][/db], or rediss:// for TLS"
	parsed, err := url.Parse(text)
	switch {
	case err != nil || strings.Contains(parsed.Path+parsed.RawQuery+parsed.Fragment, "@"):
		return option, errors.New("the store's URL cannot be read: " + form + "; percent-encode any / ? # % in a password")
	case !slices.Contains([]string{"redis", "rediss", "valkey", "valkeys"}, parsed.Scheme):
		return option, errors.New("the store's URL has an unknown scheme: " + form)
	case parsed.Hostname() == "":
		return option, errors.New("the store's URL has no host: " + form)
	}
	for name := range parsed.Query() {
		if name != "addr" {
			return option, errors.New("the store's URL has an unknown parameter: the only one is addr=host:port")
		}
	}
	if option, err = valkey.ParseURL(parsed.String()); err != nil || option.SelectDB < 0 {
		return option, errors.New("the path of the store's URL is no database number: " + form)
	}
	for _, address := range option.InitAddress {
		if _, port, _ := net.SplitHostPort(address); !validPort(port) {
			return option, errors.New("the store's URL has a port outside 1 to 65535")
		}
	}
	return option, nil
}

func validPort(text string) bool {
	port, err := strconv.ParseUint(text, 10, 16)
	return err == nil && port != 0
}

func (o Options) loadCertificates(config *tls.Config) error {
	switch {
	case o.CAFile+o.CertFile+o.KeyFile == "":
		return nil
	case config == nil:
		return errors.New("the store has certificate files, but its URL is not TLS: use rediss://")
	case (o.CertFile == "") != (o.KeyFile == ""):
		return errors.New("the store's client certificate and its key must be given together")
	}
	if o.CertFile != "" {
		pair, err := textfile.KeyPair(o.CertFile, o.KeyFile)
		if err != nil {
			return fmt.Errorf("reading the store's client certificate: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if o.CAFile == "" {
		return nil
	}
	pem, err := textfile.Read(o.CAFile)
	if err != nil {
		return fmt.Errorf("reading the store's CA: %w", err)
	}
	config.RootCAs = x509.NewCertPool()
	if !config.RootCAs.AppendCertsFromPEM([]byte(pem)) {
		return fmt.Errorf("the store's CA file %q holds no PEM certificate", o.CAFile)
	}
	return nil
}
