package config

import (
	"encoding"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// field is one key of a section.
type field struct {
	key   string
	value reflect.Value
	// choices lists the words that a text may be, if it is not free.
	choices []string
}

var wordStart = regexp.MustCompile(`([a-z])([A-Z])`)

// fieldsOf returns the keys of a struct. A yaml tag renames a field, hides it or inlines it.
func fieldsOf(section reflect.Value) []field {
	var fields []field
	for declared, value := range section.Fields() {
		name, option, _ := strings.Cut(declared.Tag.Get("yaml"), ",")
		switch {
		case !declared.IsExported() || name == "-":
			continue
		case option == "inline":
			fields = append(fields, fieldsOf(value)...)
			continue
		case name == "":
			name = strings.ToLower(wordStart.ReplaceAllString(declared.Name, "${1}_$2"))
		}
		f := field{key: name, value: value, choices: namesOf(value.Type())}
		if choices := declared.Tag.Get("choices"); choices != "" {
			f.choices = strings.Split(choices, ",")
		}
		fields = append(fields, f)
	}
	return fields
}

// namesOf returns the names of an enumerated type, and nil for any other.
func namesOf(t reflect.Type) []string {
	var names []string
	for value, number := reflect.New(t).Elem(), uint64(0); t.Kind() == reflect.Uint8 && number <= math.MaxUint8; number++ {
		value.SetUint(number)
		name := fmt.Sprint(value)
		if reader, ok := value.Addr().Interface().(encoding.TextUnmarshaler); ok && reader.UnmarshalText([]byte(name)) == nil {
			names = append(names, name)
		} else if number > 0 {
			break
		}
	}
	return names
}

// Choices returns the words that a key such as "tls.client_auth" takes, or nil if its value is free.
func Choices(key string) []string {
	f := field{value: reflect.ValueOf(Default()).Elem()}
	for name := range strings.SplitSeq(key, ".") {
		switch f.value.Kind() {
		case reflect.Map:
			f.value = reflect.New(f.value.Type().Elem()).Elem()
			continue
		case reflect.Slice:
			f.value = reflect.New(f.value.Type().Elem()).Elem()
		}
		fields := fieldsOf(f.value)
		i := slices.IndexFunc(fields, func(f field) bool { return f.key == name })
		if i < 0 {
			return nil
		}
		f = fields[i]
	}
	return f.choices
}

var keySeparators = strings.NewReplacer("-", "", "_", "")

// canonicalKey makes client_id, client-id and clientID one key.
func canonicalKey(key string) string { return keySeparators.Replace(strings.ToLower(key)) }

func sameKey(a, b string) bool { return canonicalKey(a) == canonicalKey(b) }
