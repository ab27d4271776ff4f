package main

import (
	"os"
	"slices"
	"sync"

	"github.com/rs/zerolog"
	"github.com/urfave/cli/v2"

	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
)

func strayVariables(cfg *config.Config) []string {
	var known []string
	for _, s := range slices.Concat(allSettings(), secretSettings) {
		known = append(known, s.variable())
	}
	return cfg.StrayVariables(os.Environ(), known)
}

// variableValues returns what the variables of our flags hold.
func variableValues() []string {
	var values []string
	for _, s := range allSettings() {
		values = append(values, os.Getenv(s.variable()))
	}
	return values
}

func warnOfStrayVariables(log zerolog.Logger, cfg *config.Config) {
	for _, warning := range strayVariables(cfg) {
		log.Warn().Msg(warning)
	}
}

// proxyLoader warns ahead of the proxy's own log, since a start that fails for want of the mistyped
// variable never gets one. It warns only once, so that a reload never waits for standard error.
func proxyLoader(c *cli.Context, read func() (*config.Config, error)) func() (*config.Config, error) {
	var first sync.Once
	return func() (*config.Config, error) {
		cfg, err := read()
		if err != nil {
			return nil, err
		}
		first.Do(func() {
			early := *cfg
			if early.Log.Format == "" && !terminal.IsTerminal(c.App.ErrWriter) {
				early.Log.Format = "json"
			}
			warnOfStrayVariables(newLogger(c, &early), cfg)
		})
		return cfg, nil
	}
}
