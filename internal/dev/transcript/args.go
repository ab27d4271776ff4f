package transcript

import (
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// args holds the key=value words of one line, in order. A key may repeat. Errors wait for finish.
type args struct {
	pairs []pair
	err   error
}

type pair struct {
	key, value string
	read       bool
}

func newArgs(words []string) *args {
	a := &args{pairs: make([]pair, len(words))}
	for i, word := range words {
		key, value, ok := strings.Cut(word, "=")
		if !ok {
			a.fail(fmt.Errorf("%q is not key=value", word))
		}
		a.pairs[i] = pair{key: key, value: value}
	}
	return a
}

func (a *args) fail(err error) {
	if err != nil {
		a.err = errors.Join(a.err, err)
	}
}

// finish reports what went wrong, and the keys that nothing asked for.
func (a *args) finish(subject string) error {
	for _, p := range a.pairs {
		if !p.read {
			a.fail(fmt.Errorf("%s takes no %s", subject, p.key))
		}
	}
	return a.err
}

func (a *args) all(key string) []string {
	var values []string
	for i := range a.pairs {
		if p := &a.pairs[i]; p.key == key {
			p.read = true
			values = append(values, p.value)
		}
	}
	return values
}

func (a *args) has(key string) bool { return len(a.all(key)) > 0 }

func (a *args) get(key, absent string) string {
	if values := a.all(key); len(values) > 0 {
		return values[0]
	}
	return absent
}

func (a *args) number(key string, absent int) int {
	if values := a.all(key); len(values) > 0 {
		return int(a.parseNumber(values[0]))
	}
	return absent
}

func (a *args) flag(key string) bool { return a.number(key, 0) != 0 }

// octets reads a list such as "0,0x80".
func (a *args) octets(key, absent string) []byte {
	var octets []byte
	for value := range strings.SplitSeq(a.get(key, absent), ",") {
		if value != "" {
			octets = append(octets, byte(a.parseNumber(value)))
		}
	}
	return octets
}

func (a *args) text(key, absent string) string { return a.parseText(a.get(key, absent)) }

func (a *args) optionalText(key string) *string {
	if !a.has(key) {
		return nil
	}
	return new(a.text(key, ""))
}

func (a *args) parseNumber(value string) uint32 {
	n, err := strconv.ParseUint(value, 0, 32)
	a.fail(err)
	return uint32(n)
}

func (a *args) parseText(value string) string {
	if digits, ok := strings.CutPrefix(value, "hex:"); ok {
		return string(a.parseHex(digits))
	}
	return value
}

func (a *args) parseHex(digits string) []byte {
	data, err := hex.DecodeString(digits)
	a.fail(err)
	return data
}
