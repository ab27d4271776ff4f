package sink

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
)

const (
	defaultBatch           = 500
	defaultTimeout         = 10 * time.Second
	defaultAckTimeout      = time.Minute
	defaultQueue      Size = 64 << 20
	minQueue          Size = 4 << 10
)

// kind is what a scheme stands for.
type kind struct {
	// traits are the words that a Config's `for` tags use. The first names the protocol.
	traits string
	port   string
	open   func(*target) (transport, error)
}

func kindOf(scheme string) (kind, bool) {
	switch scheme {
	case "file":
		return kind{"file", "", openFile}, true
	case "syslog", "syslog+udp":
		return kind{"syslog udp", "514", openSyslog}, true
	case "syslog+tcp":
		return kind{"syslog stream", "514", openSyslog}, true
	case "syslog+tls":
		return kind{"syslog stream tls", "6514", openSyslog}, true
	case "http", "https":
		return httpKind("webhook", scheme)
	default:
		product, carrier, _ := strings.Cut(scheme, "+")
		return httpKind(product, carrier)
	}
}

func httpKind(product, carrier string) (kind, bool) {
	traits, known := map[string]string{"http": " http", "https": " http tls"}[carrier]
	switch product {
	case "splunk", "hec":
		return kind{"hec" + traits, "", openHEC}, known
	case "elasticsearch", "elastic", "opensearch", "bulk":
		return kind{"bulk" + traits, "", openBulk}, known
	case "webhook":
		return kind{"webhook" + traits, "", openWebhook}, known
	default:
		return kind{}, false
	}
}

const schemeList = "file, syslog+udp, syslog+tcp, syslog+tls, splunk+https, elasticsearch+https, opensearch+https or https (each https also as http)"

// target is a Config with its URL taken apart and its defaults filled in.
type target struct {
	Config
	kind
	// address is the URL without our keys. A file has only its Path.
	address url.URL
	// displayName is the Name, or else what can be shown of the URL.
	displayName string
	encoder     format.Encoder
	// host names this machine to the receiver.
	host string
	// fromQuery holds the values that the query gave our keys.
	fromQuery []string
}

func (k kind) is(trait string) bool { return slices.Contains(strings.Fields(k.traits), trait) }

func resolve(config Config) (*target, error) {
	t := &target{Config: config}
	err := t.parseURL()
	if err == nil {
		err = t.check()
	}
	t.displayName = cmp.Or(t.Name, t.displayName)
	if err != nil {
		return nil, t.wrap(t.redactQuery(err))
	}
	if t.is("bulk") {
		t.Format = cmp.Or(t.Format, format.ECS)
	}
	if t.is("udp") {
		t.Batch = cmp.Or(t.Batch, datagramBurst)
	}
	t.Format = cmp.Or(t.Format, format.JSON)
	t.Batch = cmp.Or(t.Batch, defaultBatch)
	t.Timeout = cmp.Or(t.Timeout, defaultTimeout)
	if t.is("hec") {
		t.AckTimeout = cmp.Or(t.AckTimeout, defaultAckTimeout)
	}
	t.Queue = cmp.Or(t.Queue, defaultQueue)
	return t, nil
}

func (t *target) wrap(err error) error {
	if t.displayName == "" {
		return err
	}
	return fmt.Errorf("sink %s: %w", t.displayName, err)
}

// redactQuery hides the query's values where an error quotes them: a typo may put a secret there.
func (t *target) redactQuery(err error) error {
	text := err.Error()
	for _, value := range t.fromQuery {
		for _, item := range append([]string{value}, strings.Split(value, ",")...) {
			text = strings.ReplaceAll(text, strconv.Quote(item), hiddenMark)
		}
	}
	return redactedError{err, text}
}

var (
	// misplacedQuery finds key=value after a separator, in text that should hold no such pair.
	misplacedQuery = regexp.MustCompile(`[?&;#,\s][\w.-]+=`)
	// misplacedPassword finds the credentials of a URL that was given the scheme of a file.
	misplacedPassword = regexp.MustCompile(`^(//|[\w+]+://)[^/]*:[^@]*@`)
	// plainHost excludes the punctuation that package url allows in a host, since it suggests a mistyped query.
	plainHost = regexp.MustCompile(`^[^&;=,!$'()*+"<>]+$`)

	errMisplacedQuery = errors.New("the URL's query must start with ?, and have & between its keys")
	errCredentials    = errors.New("the URL must hold no credentials: set username with password_file or password_env, or token_file or token_env")
)

// parseURL never quotes the URL, nor passes on an error of package url, which would.
func (t *target) parseURL() error {
	scheme, rest, _ := strings.Cut(t.URL, ":")
	scheme = strings.ToLower(scheme)
	var known bool
	if t.kind, known = kindOf(scheme); !known {
		return hint.With(errors.New("the URL must start with a known scheme: "+schemeList),
			"write it like syslog+tcp://127.0.0.1:514 or file:///var/log/findings.json")
	}
	rest, query, _ := strings.Cut(rest, "?")
	if !t.is("webhook") && misplacedQuery.MatchString(rest) {
		return errMisplacedQuery
	}
	if t.is("file") {
		if misplacedPassword.MatchString(rest) {
			return errCredentials
		}
		t.address.Path = filePath(rest)
		if t.displayName = "file:" + t.address.Path; t.address.Path == "" {
			return errors.New("the URL names no file: write file:///var/log/findings.json")
		}
	} else if err := t.parseRemote(scheme, rest); err != nil {
		return err
	}
	return t.applyQuery(query)
}

func (t *target) parseRemote(scheme, rest string) error {
	address, err := url.Parse(scheme + ":" + rest)
	if err != nil || !plainHost.MatchString(address.Hostname()) {
		return fmt.Errorf("the URL is malformed: write %s://HOST:PORT", scheme)
	}
	// A password with a slash in it parses as a port and a path, so the host is not safe to show yet.
	if address.User != nil || (strings.Contains(rest, "@") && !t.is("webhook")) {
		return errCredentials
	}
	t.displayName = scheme + "://" + address.Host
	ahead, _, _ := strings.Cut(t.URL, "=")
	if strings.Contains(rest+ahead, "@") && net.ParseIP(address.Hostname()) == nil {
		// The port may be the digits that a password starts with.
		t.displayName = scheme + "://" + address.Hostname()
	}
	if port, err := strconv.ParseUint(cmp.Or(address.Port(), "1"), 10, 16); err != nil || port == 0 {
		return errors.New("the port must be from 1 to 65535")
	}
	if t.is("syslog") {
		if strings.Trim(address.Path, "/") != "" {
			return errors.New("a syslog URL has no path")
		}
		t.address.Host = net.JoinHostPort(address.Hostname(), cmp.Or(address.Port(), t.port))
		return nil
	}
	t.address = url.URL{Scheme: "http", Host: address.Host, Path: address.Path, RawPath: address.RawPath}
	if t.is("tls") {
		t.address.Scheme = "https"
	}
	return nil
}

// filePath reads file:///absolute, file:relative, file://relative and file:///C:/windows.
func filePath(rest string) string {
	path := strings.TrimPrefix(rest, "//")
	if unescaped, err := url.PathUnescape(path); err == nil {
		path = unescaped
	}
	if len(path) > 2 && path[0] == '/' && path[2] == ':' {
		return path[1:]
	}
	return path
}

// applyQuery sets the keys that a query names. Any others stay in the URL of a webhook.
func (t *target) applyQuery(query string) error {
	var passedOn []string
	for pair := range strings.SplitSeq(query, "&") {
		key, value, hasValue := strings.Cut(pair, "=")
		key = strings.ReplaceAll(key, "-", "_")
		field, ours := t.queryField(key)
		switch {
		case pair == "":
		case ours && misplacedQuery.MatchString(value):
			return errMisplacedQuery
		case ours:
			if err := t.setField(field, value); err != nil {
				return fmt.Errorf("%s: %w", key, err)
			}
		case t.is("webhook"):
			passedOn = append(passedOn, pair)
		case key == "token" || key == "password":
			return fmt.Errorf("the URL must hold no secret: set %s_file or %[1]s_env", key)
		case !hasValue:
			return errors.New("the URL's query must be made of key=value")
		default:
			return t.unknownKey(key)
		}
	}
	t.address.RawQuery = strings.Join(passedOn, "&")
	return nil
}

// unknownKey names only a key that some sink takes. Any other may be a secret that ends in "=".
func (t *target) unknownKey(key string) error {
	what, keys := "a key in the URL's query is unknown", t.keys()
	for field := range reflect.TypeFor[Config]().Fields() {
		if field.Tag.Get("yaml") == key {
			what = key + " does not apply here"
		}
	}
	return hint.With(fmt.Errorf("%s: this sink takes %s", what, strings.Join(keys, ", ")), hint.Closest(key, keys))
}

// applies reports whether a field of Config belongs to this kind of sink.
func (k kind) applies(field reflect.StructField) bool {
	traits := strings.Fields(field.Tag.Get("for"))
	return len(traits) == 0 || slices.ContainsFunc(traits, k.is)
}

func (k kind) keys() (keys []string) {
	for field := range reflect.TypeFor[Config]().Fields() {
		if k.applies(field) && field.Name != "URL" && field.Type.Kind() != reflect.Map {
			keys = append(keys, field.Tag.Get("yaml"))
		}
	}
	return keys
}

func (t *target) queryField(key string) (reflect.Value, bool) {
	// In the URL of a webhook, "key" is more often the receiver's secret than a file of ours.
	if !slices.Contains(t.keys(), key) || (key == "key" && t.is("webhook") && !strings.Contains(t.URL, "cert=")) {
		return reflect.Value{}, false
	}
	for field, value := range reflect.ValueOf(&t.Config).Elem().Fields() {
		if field.Tag.Get("yaml") == key {
			return value, true
		}
	}
	return reflect.Value{}, false
}

func (t *target) checkKeys() error {
	for field, value := range reflect.ValueOf(t.Config).Fields() {
		if !value.IsZero() && !t.applies(field) {
			return fmt.Errorf("%s does not apply here: this sink takes %s", field.Tag.Get("yaml"), strings.Join(t.keys(), ", "))
		}
	}
	return nil
}

// setField reads a value as the config file would. A list is separated by commas.
func (t *target) setField(field reflect.Value, escaped string) error {
	value, err := url.PathUnescape(escaped)
	if err != nil {
		return errors.New("the value has a bad % escape")
	}
	t.fromQuery = append(t.fromQuery, value)
	switch target := field.Addr().Interface().(type) {
	case *string:
		*target = value
	case *[]string:
		*target = slices.Concat(*target, strings.Split(value, ","))
	case **bool:
		// A pointer of its own, since the caller's Config shares the old one.
		set, err := strconv.ParseBool(cmp.Or(map[string]string{"on": "true", "off": "false"}[value], value))
		if *target = &set; err != nil {
			return fmt.Errorf("want true or false, not %q", value)
		}
	default:
		err = (&yaml.Node{Kind: yaml.ScalarNode, Value: value}).Decode(target)
	}
	if _, mistyped := errors.AsType[*yaml.TypeError](err); mistyped {
		if field.Kind() == reflect.Int {
			return fmt.Errorf("want a whole number, not %q", value)
		}
		return fmt.Errorf("want a duration such as 10s, not %q", value)
	}
	return err
}
