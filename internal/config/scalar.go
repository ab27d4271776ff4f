package config

import (
	"encoding"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/hint"
	"github.com/mqttwarden/mqttwarden/rules"
)

// setScalar reads text into target, by its type. Free text may be a secret, so it is never quoted back.
func setScalar(target reflect.Value, text, key string, choices []string) (err error) {
	if strings.IndexAny(text, "“”‘’„") == 0 {
		return hint.With(errors.New("this value has typographic quotes"), `write straight ones: "`)
	}
	word := strings.ToLower(strings.TrimSpace(text))
	switch pointer := target.Addr().Interface().(type) {
	case *time.Duration:
		*pointer, err = parseDuration(word)
	case *netip.Prefix:
		*pointer, err = parseNetwork(word)
	case *netip.Addr:
		if *pointer, err = netip.ParseAddr(word); err != nil {
			err = fmt.Errorf("%q is no IP address", text)
		}
	case *rules.Action:
		if word == "false" { // what a YAML 1.1 tool makes of an unquoted off
			word = "off"
		}
		err = pointer.UnmarshalText([]byte(word))
	case encoding.TextUnmarshaler:
		err = pointer.UnmarshalText([]byte(word))
	case *bool:
		*pointer, err = ParseSwitch(word)
	default:
		switch {
		case target.CanInt():
			return setNumber(target, word, strings.HasSuffix(key, "bytes") || strings.HasSuffix(key, "size"))
		case choices != nil && !slices.Contains(choices, word):
			return hint.With(fmt.Errorf("unknown value %q: want one of %s", text, strings.Join(choices, ", ")), hint.Closest(word, choices))
		case choices != nil:
			text = word
		}
		target.SetString(text)
	}
	return err
}

// ParseSwitch reads true or false, in any of the usual spellings.
func ParseSwitch(text string) (bool, error) {
	switch strings.ToLower(text) {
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
	_, notANumber := strconv.ParseFloat(compact, 64)
	switch {
	case strings.HasPrefix(compact, "-"):
		return 0, fmt.Errorf("a time cannot be negative, as %q is", text)
	case err == nil:
		return duration, nil
	case notANumber == nil:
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

var (
	numberAndUnit = regexp.MustCompile(`^\+?(\d[\d_]*(?:\.\d+)?(?:e\+?\d+)?) *([a-z]*)$`)
	// In 10.000 the point may group thousands.
	groupedByPoint = regexp.MustCompile(`^\d{1,3}\.\d{3}$`)
	byteUnits      = map[string]float64{
		"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
		"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40,
		"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40,
		"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
	}
)

func setNumber(target reflect.Value, text string, isSize bool) error {
	invalid := hint.With(fmt.Errorf("want a whole number, 0 or more, not %q", text), "write it like 10000 or 10_000")
	if isSize {
		invalid = hint.With(fmt.Errorf("%q is no size", text), "write it like 65536, 512KiB, 100MB or 1GiB")
	}
	parts := numberAndUnit.FindStringSubmatch(text)
	if parts == nil || groupedByPoint.MatchString(text) {
		return invalid
	}
	number, _ := strconv.ParseFloat(strings.ReplaceAll(parts[1], "_", ""), 64) // too large is infinite
	if unit, known := byteUnits[parts[2]]; known && isSize {
		number = math.Round(number * unit)
	} else if parts[2] != "" || number != math.Trunc(number) {
		return invalid
	}
	if number >= math.MaxInt64 || target.OverflowInt(int64(number)) {
		return fmt.Errorf("%s is too large", text)
	}
	target.SetInt(int64(number))
	return nil
}
