package config

import (
	"encoding"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/siem/sink"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
)

// setScalar reads text into target, by its type. Free text may be a secret, so it is never quoted back.
func setScalar(target reflect.Value, text, key string, choices []string) (err error) {
	if strings.IndexAny(text, "“”‘’„") == 0 {
		return hint.With(errors.New("this value has typographic quotes"), `write straight ones: "`)
	}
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
		*pointer, err = parseDuration(word)
	case *netip.Prefix:
		*pointer, err = parseNetwork(word)
	case *netip.Addr:
		if *pointer, err = netip.ParseAddr(word); err != nil {
			err = fmt.Errorf("%q is no IP address", text)
		}
	case encoding.TextUnmarshaler:
		err = pointer.UnmarshalText([]byte(text))
	case *bool:
		*pointer, err = parseSwitch(word)
	default:
		if target.CanInt() {
			return setNumber(target, word, strings.HasSuffix(key, "bytes") || key == memoryKey)
		}
		target.SetString(text)
	}
	return err
}

func parseSwitch(text string) (bool, error) {
	switch text {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	default:
		return false, fmt.Errorf("want true or false, not %q", text)
	}
}

var wholeDays = regexp.MustCompile(`^(\d{1,4})d$`)

func parseDuration(text string) (time.Duration, error) {
	compact := strings.Join(strings.Fields(text), "")
	if days := wholeDays.FindStringSubmatch(compact); days != nil {
		hours, err := time.ParseDuration(days[1] + "h")
		return 24 * hours, err
	}
	duration, err := time.ParseDuration(compact)
	_, numberErr := strconv.ParseFloat(compact, 64)
	switch {
	case strings.HasPrefix(compact, "-"):
		return 0, fmt.Errorf("a time cannot be negative, as %q is", text)
	case err == nil:
		return duration, nil
	case numberErr == nil:
		return 0, hint.With(fmt.Errorf("the time %q has no unit", text), fmt.Sprintf("write %[1]ss for seconds, or %[1]sms for milliseconds", compact))
	default:
		return 0, hint.With(fmt.Errorf("%q is no time", text), "write it like 500ms, 1.5s, 2m, 1h30m or 7d")
	}
}

// parseNetwork takes one address for a network of one.
func parseNetwork(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		addr = addr.Unmap()
		return netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	network, err := netip.ParsePrefix(text)
	if err != nil {
		return network, hint.With(fmt.Errorf("%q is no network", text), "write it like 192.0.2.0/24, 2001:db8::/32 or 192.0.2.7; several make a list: [a, b]")
	}
	const mappedBits = 96
	if network.Addr().Is4In6() && network.Bits() >= mappedBits {
		network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-mappedBits)
	}
	return network.Masked(), nil
}

var wholeNumber = regexp.MustCompile(`^\d[\d_]*(\.0)?$`)

func setNumber(target reflect.Value, text string, isSize bool) error {
	var number int64
	var err error
	switch {
	case isSize:
		if err := (*sink.Size)(&number).UnmarshalText([]byte(text)); err != nil {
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
