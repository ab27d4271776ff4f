package sink

import (
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/internal/text/scalar"
)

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
		case t.scheme.protocol == webhookProtocol:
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
	what, keys := "a key in the URL's query is unknown", t.scheme.queryKeys()
	for field := range reflect.TypeFor[Config]().Fields() {
		if field.Tag.Get("yaml") == key {
			what = key + " does not apply here"
		}
	}
	return hint.With(fmt.Errorf("%s: this sink takes %s", what, strings.Join(keys, ", ")), hint.Closest(key, keys))
}

// queryKeys returns the keys that a URL's query can set, in the order of Config.
func (s scheme) queryKeys() (keys []string) {
	for field := range reflect.TypeFor[Config]().Fields() {
		if key := field.Tag.Get("yaml"); s.takes(key) && key != "url" && field.Type.Kind() != reflect.Map {
			keys = append(keys, key)
		}
	}
	return keys
}

func (t *target) queryField(key string) (reflect.Value, bool) {
	// In the URL of a webhook, "key" is more often the receiver's secret than a file of ours.
	if !slices.Contains(t.scheme.queryKeys(), key) || (key == "key" && t.scheme.protocol == webhookProtocol && !strings.Contains(t.URL, "cert=")) {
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
		if key := field.Tag.Get("yaml"); !value.IsZero() && !t.scheme.takes(key) {
			return fmt.Errorf("%s does not apply here: this sink takes %s", key, strings.Join(t.scheme.queryKeys(), ", "))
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
		*target = new(bool)
		**target, err = scalar.Bool(value)
	case *time.Duration:
		if value == "" {
			break
		}
		// The parser's own hint would repeat the value.
		if *target, err = scalar.Duration(value); err != nil {
			return fmt.Errorf("want a duration such as 10s, not %q", value)
		}
	default:
		err = (&yaml.Node{Kind: yaml.ScalarNode, Value: value}).Decode(target)
	}
	if _, mistyped := errors.AsType[*yaml.TypeError](err); mistyped {
		return fmt.Errorf("want a whole number, not %q", value)
	}
	return err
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
