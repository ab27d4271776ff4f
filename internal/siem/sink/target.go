package sink

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/internal/text/scalar"
)

const (
	defaultBatch               = 500
	defaultTimeout             = 10 * time.Second
	defaultQueue   scalar.Size = 64 << 20
	minQueue       scalar.Size = 4 << 10
)

// target is a Config with its URL taken apart and its defaults filled in.
type target struct {
	Config
	scheme scheme
	// address is the URL without our keys. A file has only its Path.
	address url.URL
	// displayName is the Name, or else what can be shown of the URL.
	displayName string
	// secretPort is the URL's port if that may be the start of a password.
	secretPort string
	encoder    format.Encoder
	events     format.EventSet
	// host names this machine to the receiver.
	host string
	// fromQuery holds the values that the query gave our keys.
	fromQuery []string
}

func resolve(config Config) (*target, error) {
	t := &target{Config: config}
	err := t.parseURL()
	if err == nil {
		err = t.check()
	}
	if err == nil {
		t.events, err = format.ParseEvents(t.Events)
	}
	t.displayName = cmp.Or(t.Name, t.displayName)
	if err != nil {
		return nil, t.wrap(t.redactQuery(err))
	}
	t.Format = cmp.Or(t.Format, t.scheme.defaultFormat, format.JSON)
	t.Batch = cmp.Or(t.Batch, t.scheme.defaultBatch, defaultBatch)
	t.Timeout = cmp.Or(t.Timeout, defaultTimeout)
	t.AckTimeout = cmp.Or(t.AckTimeout, t.scheme.defaultAckTimeout)
	t.Queue = cmp.Or(t.Queue, defaultQueue)
	return t, nil
}

func (t *target) wrap(err error) error {
	if t.displayName == "" {
		return err
	}
	return fmt.Errorf("sink %s: %w", t.displayName, err)
}

var (
	// misplacedQuery finds key=value after a separator, in text that should hold no such pair.
	misplacedQuery = regexp.MustCompile(`[?&;#,\s][\w.-]+=`)
	// plainHost excludes the punctuation that package url allows in a host, since it suggests a mistyped query.
	plainHost = regexp.MustCompile(`^[^&;=,!$'()*+"<>]+$`)

	errMisplacedQuery = errors.New("the URL's query must start with ?, and have & between its keys")
	errCredentials    = errors.New("the URL must hold no credentials: set username with password_file or password_env, or token_file or token_env")
)

// parseURL never quotes the URL, nor passes on an error of package url, which would.
func (t *target) parseURL() error {
	name, rest, _ := strings.Cut(t.URL, ":")
	name = strings.ToLower(name)
	var known bool
	if t.scheme, known = schemes[name]; !known {
		return hint.With(errors.New("the URL must start with a known scheme: "+schemeList),
			"write it like syslog+tcp://127.0.0.1:514 or file:///var/log/findings.json")
	}
	rest, query, _ := strings.Cut(rest, "?")
	if t.scheme.protocol != webhookProtocol && misplacedQuery.MatchString(rest) {
		return errMisplacedQuery
	}
	if err := t.scheme.parseAddress(t, name, rest); err != nil {
		return err
	}
	return t.applyQuery(query)
}

// parseRemote checks the host and port of a network sink, and sets its display name.
func (t *target) parseRemote(scheme, rest string) (*url.URL, error) {
	address, err := url.Parse(scheme + ":" + rest)
	if err != nil || !plainHost.MatchString(address.Hostname()) {
		return nil, fmt.Errorf("the URL is malformed: write %s://HOST:PORT", scheme)
	}
	// A password with a slash in it parses as a port and a path, so the host is not safe to show yet.
	if address.User != nil || (strings.Contains(rest, "@") && t.scheme.protocol != webhookProtocol) {
		return nil, errCredentials
	}
	t.displayName = scheme + "://" + address.Host
	ahead, _, _ := strings.Cut(t.URL, "=")
	if strings.Contains(rest+ahead, "@") && net.ParseIP(address.Hostname()) == nil {
		// The port may be the digits that a password starts with.
		t.displayName, t.secretPort = scheme+"://"+address.Hostname(), strings.TrimLeft(address.Port(), "0")
	}
	if port, err := strconv.ParseUint(cmp.Or(address.Port(), "1"), 10, 16); err != nil || port == 0 {
		return nil, errors.New("the port must be from 1 to 65535")
	}
	return address, nil
}
