package config

import (
	"encoding"
	"fmt"
	"net/netip"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/internal/text/scalar"
)

// setScalar reads text into target, by its type. Free text may be a secret, so it is never quoted back.
func setScalar(target reflect.Value, text, key string, choices []string) (err error) {
	word := strings.ToLower(strings.TrimSpace(text))
	if word == "false" && slices.Contains(choices, "off") {
		word = "off" // a YAML 1.1 tool turns an unquoted off into false
	}
	if choices != nil {
		if !slices.Contains(choices, word) {
			return hint.With(fmt.Errorf("unknown value %q: want one of %s", text, strings.Join(choices, ", ")), hint.Closest(word, choices))
		}
		text = word
	}
	switch pointer := target.Addr().Interface().(type) {
	case *time.Duration:
		*pointer, err = scalar.Duration(word)
	case *netip.Prefix:
		*pointer, err = parseNetwork(word)
	case *netip.Addr:
		if *pointer, err = netip.ParseAddr(word); err != nil {
			err = fmt.Errorf("%q is no IP address", text)
		}
	case encoding.TextUnmarshaler:
		err = pointer.UnmarshalText([]byte(text))
	case *bool:
		*pointer, err = scalar.Bool(word)
	default:
		if target.CanInt() {
			return setNumber(target, word, strings.HasSuffix(key, "bytes") || strings.HasSuffix(key, "memory"))
		}
		target.SetString(text)
	}
	return err
}

func parseNetwork(text string) (netip.Prefix, error) {
	network, ok := scalar.Network(text)
	if !ok {
		return network, hint.With(fmt.Errorf("%q is no network", text), "write it like 192.0.2.0/24, 2001:db8::/32 or 192.0.2.7; several make a list: [a, b]")
	}
	return network, nil
}

var wholeNumber = regexp.MustCompile(`^\d[\d_]*(\.0)?$`)

func setNumber(target reflect.Value, text string, isSize bool) error {
	var number int64
	var err error
	switch {
	case isSize:
		if err := (*scalar.Size)(&number).UnmarshalText([]byte(text)); err != nil {
			return err
		}
	case wholeNumber.MatchString(text):
		number, err = strconv.ParseInt(strings.ReplaceAll(strings.TrimSuffix(text, ".0"), "_", ""), 10, 64)
	default:
		return hint.With(fmt.Errorf("want a whole number, 0 or more, not %q", text), "write it like 10000 or 10_000")
	}
	if err != nil || target.OverflowInt(number) {
		return fmt.Errorf("%s is too large", text)
	}
	target.SetInt(number)
	return nil
}
