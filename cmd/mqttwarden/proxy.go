package main

import (
	"context"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mqttwarden/mqttwarden/internal/output"
	"github.com/mqttwarden/mqttwarden/internal/terminal"
	"github.com/mqttwarden/mqttwarden/proxy"
	"github.com/mqttwarden/mqttwarden/rules"
)

var _ = register(func() *cli.Command {
	return &cli.Command{
		Name:   "proxy",
		Usage:  "stand between devices and their broker, and flag or kill the faulty ones",
		Flags:  settingFlags(proxySettings...),
		Before: noArguments,
		Action: runProxy,
	}
})

func runProxy(c *cli.Context) error {
	cfg, err := loadConfig(c)
	if err != nil {
		return err
	}
	if cfg.Format == "" && !terminal.IsTerminal(c.App.Writer) {
		cfg.Format = "json"
	}
	cfg.Sensor = cfg.SensorName()
	listeners, err := cfg.ProxyListeners()
	if err != nil {
		return err
	}
	log := newLogger(c, cfg)
	out, err := output.Open(output.Options{Config: cfg, Stdout: c.App.Writer, Log: log, Version: c.App.Version})
	if err != nil {
		return err
	}
	engine, err := rules.New(out.EngineOptions())
	if err != nil {
		return err
	}
	server, err := proxy.Start(proxy.Config{Engine: engine, Log: log, Listeners: listeners, Limits: cfg.Limits.ProxyLimits, Portable: cfg.Portable})
	if err != nil {
		return err
	}
	<-c.Context.Done()
	server.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 4*time.Second)
	defer cancel()
	return out.Close(ctx)
}
