package config

import (
	"reflect"
	"slices"
)

// reloadable lists the keys that a running proxy can change.
var reloadable = []string{"mode", "rules", "overrides", "sinks", "fold", "drain", "shutdown_timeout", "admin.token", "admin.token_file"}

// NeedRestart returns the keys that differ in next and that a proxy started with c cannot change.
func (c *Config) NeedRestart(next *Config) []string {
	running, wanted := c.fixedPart(), next.fixedPart()
	return changedKeys(reflect.ValueOf(&running).Elem(), reflect.ValueOf(&wanted).Elem(), "")
}

// fixedPart leaves out TLS, which a reload applies, and the Route, which Listeners repeats.
func (c *Config) fixedPart() Config {
	fixed := *c
	fixed.Route = Route{}
	fixed.Listeners = slices.Clone(c.Listeners)
	for i := range fixed.Listeners {
		fixed.Listeners[i].TLS, fixed.Listeners[i].Upstream.TLS = ServerTLS{}, ClientTLS{}
	}
	return fixed
}

func changedKeys(old, next reflect.Value, key string) []string {
	if slices.Contains(reloadable, key) {
		return nil
	}
	var changed []string
	switch listeners, isListeners := old.Interface().([]Listener); {
	case old.Kind() == reflect.Struct:
		nextFields := fieldsOf(next)
		for i, f := range fieldsOf(old) {
			changed = append(changed, changedKeys(f.value, nextFields[i].value, subkey(key, f.key))...)
		}
	case isListeners && old.Len() == next.Len():
		for i, l := range listeners {
			changed = append(changed, changedKeys(old.Index(i), next.Index(i), l.key)...)
		}
	case !reflect.DeepEqual(old.Interface(), next.Interface()):
		changed = []string{key}
	}
	return slices.Compact(changed)
}
