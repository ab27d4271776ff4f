package config

import (
	"errors"
	"reflect"
	"slices"

	"github.com/mqttwarden/mqttwarden/internal/text/hint"
)

// reloadable lists the keys that a running proxy can change.
var reloadable = []string{
	"mode", "dry_run", "rules", "overrides", customRulesKey, "lists", "sinks", "fold", "drain", "upgrade_wait", "shutdown_timeout",
	"admin.token", "admin.token_file",
}

// CheckReplacement refuses a file that has become empty. That is what a failed or unfinished write
// leaves, and it would quietly turn off enforcement and every sink.
func (c *Config) CheckReplacement(next *Config) error {
	if next.emptyFile && !c.emptyFile {
		return hint.With(errors.New("the config file is now empty"), `to go back to the defaults, write "version: 1" in it`)
	}
	return next.CheckListsRemain(c.FilledLists())
}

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
