package config

import (
	"fmt"
	"strings"
)

// origin is where a key was set.
type origin struct {
	// place is "file:line", or the name of a flag or variable.
	place  string
	inFile bool
}

// wrap puts the place ahead of err, and the key too unless the place is a name for it.
func (o origin) wrap(key string, err error) error {
	switch {
	case o.place == "":
		return err
	case o.inFile && key != "":
		return fmt.Errorf("%s: %s: %w", o.place, key, err)
	default:
		return fmt.Errorf("%s: %w", o.place, err)
	}
}

// origins has an entry for each key that was given a value, by its path, such as "listeners[0].tls.key".
type origins map[string]origin

func (o origins) has(key string) bool {
	_, set := o[key]
	return set
}

// nearest returns the origin of the key, or else of the section around it.
func (o origins) nearest(key string) origin {
	for !o.has(key) && key != "" {
		key = key[:max(0, strings.LastIndexAny(key, ".["))]
	}
	return o[key]
}

func subkey(section, key string) string {
	if section == "" {
		return key
	}
	return section + "." + key
}

func itemKey(list string, index int) string { return fmt.Sprintf("%s[%d]", list, index) }
