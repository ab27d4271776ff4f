package config

import (
	"reflect"
	"regexp"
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
		f := field{key: name, value: value}
		if choices := declared.Tag.Get("choices"); choices != "" {
			f.choices = strings.Split(choices, ",")
		}
		fields = append(fields, f)
	}
	return fields
}

var keySeparators = strings.NewReplacer("-", "", "_", "")

// canonicalKey makes client_id, client-id and clientID one key.
func canonicalKey(key string) string { return keySeparators.Replace(strings.ToLower(key)) }

func sameKey(a, b string) bool { return canonicalKey(a) == canonicalKey(b) }
