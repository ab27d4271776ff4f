package config

import (
	"github.com/rs/zerolog"

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
	"github.com/mqttwarden/mqttwarden/internal/siem/sink"
	"github.com/mqttwarden/mqttwarden/internal/text/scalar"
)

// Folder is a folder that we write to, with a budget. With no Dir it is off, and with no Size it
// has the default of its user.
type Folder struct {
	Dir  string
	Size scalar.Size
}

func (c *Config) checkEvents() error {
	for i, item := range c.Events {
		if _, err := format.ParseEvents([]string{item}); err != nil {
			return c.errorf(itemKey("events", i), "%w", err)
		}
	}
	return nil
}

func (c *Config) checkSinks() error {
	for i, s := range c.Sinks {
		key := itemKey("sinks", i)
		for _, filter := range []struct {
			key string
			ids []string
		}{{"rules", s.Rules}, {"exclude_rules", s.ExcludeRules}} {
			for j, name := range filter.ids {
				rule, err := c.RuleNamed(name)
				if err != nil {
					return c.errorf(itemKey(subkey(key, filter.key), j), "%w", err)
				}
				filter.ids[j] = rule.ID
			}
		}
		if err := s.Validate(c.customIDs()...); err != nil {
			return c.errorf(key, "%w", err)
		}
	}
	if err := c.Fold.Validate(); err != nil {
		return c.errorf("fold", "%w", err)
	}
	return nil
}

// SinkOptions returns the sinks, their folding and their spool in the terms of package sink.
func (c *Config) SinkOptions(version string, log zerolog.Logger) sink.Options {
	return sink.Options{
		Sinks: c.Sinks, Fold: c.Fold, SpoolDir: c.Spool.Dir, SpoolSize: c.Spool.Size,
		Version: version, Sensor: c.Sensor, Log: log,
	}
}
