package rules

import (
	"fmt"
	"strings"
)

// nameOf returns the name of an enumerated value. Index 0 of names is the unset value.
func nameOf[T ~uint8](names []string, value T) string {
	if int(value) >= len(names) {
		return ""
	}
	return names[value]
}

func parseName[T ~uint8](kind string, names []string, text []byte, value *T) error {
	for i := 1; i < len(names); i++ {
		if strings.EqualFold(names[i], string(text)) {
			*value = T(i)
			return nil
		}
	}
	return fmt.Errorf("unknown %s %q: want one of %s", kind, text, strings.Join(names[1:], ", "))
}
