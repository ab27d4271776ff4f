package main

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/rs/zerolog"
	"github.com/urfave/cli/v2"

	"github.com/mqttwarden/mqttwarden/internal/app/logging"
	"github.com/mqttwarden/mqttwarden/internal/app/output"
	"github.com/mqttwarden/mqttwarden/internal/config"
)

// setting ties a flag and its variable to a key of the config, which reads and checks the value.
type setting struct {
	flag, key string
	shape     shape
	// usage names the value between backquotes.
	usage string
	alias string
}

type shape uint8

const (
	oneValue shape = iota
	onOff
	// commaList may be repeated, and each value may hold several with commas between them.
	commaList
	// urlList may be repeated. Its values may hold commas, so its variable is split at spaces.
	urlList
	// filterList may be repeated. Only its variable is split, since a topic may hold commas and spaces.
	filterList
)

// settingGroup is a heading of the help.
type settingGroup struct {
	title    string
	settings []setting
	hidden   bool
}

var (
	configFile = setting{flag: "config", alias: "c", usage: "read settings from the YAML `FILE`"}
	modeFlag   = setting{flag: "mode", key: "mode", usage: "what to do about faults: `MODE` is monitor (flag them; the default), repair (stop duplicates, and kill nobody), enforce or strict (kill)"}
	uniqueFlag = setting{flag: "unique", key: config.UniqueKey, shape: filterList, usage: "on the topics of `FILTER`, such as meters/+/kwh, equal payloads from one device are always the same message"}
	dryRunFlag = setting{flag: "dry-run", key: "dry_run", shape: onOff, usage: "kill and repair nothing, under any override, and mark what the mode would do"}

	judgeSettings = settingGroup{settings: []setting{
		configFile,
		modeFlag,
		uniqueFlag,
		dryRunFlag,
		{flag: "format", key: "format", usage: "write findings as `FORMAT`: text, json, cef, leef, ecs or ocsf"},
		{flag: "events", key: "events", shape: commaList, usage: "write ordinary activity too: `LIST` has some of connect, subscribe and close, or is all"},
		{flag: "verbose", alias: "v", key: "verbose", shape: onOff, usage: "show the packets that led to each finding, in text"},
		{flag: "color", key: "color", usage: "`WHEN` to use colour: auto, always or never"},
		{flag: "sensor", key: "sensor", usage: "the `NAME` of this node in findings (a proxy's default: the host name)"},
		{flag: "broker-name", key: "upstream.name", usage: "keep sessions under one `NAME`, whatever the broker's address (a proxy's default: the first upstream)"},
	}}
	sinkSettings = settingGroup{title: "SIEM", settings: []setting{
		{flag: "sink", key: "sinks", shape: urlList, usage: "also send findings to `URL`, such as syslog+tcp://127.0.0.1:514?format=cef"},
		{flag: "spool", key: "spool.dir", usage: "keep undelivered findings in `DIR` (a proxy's default: under --data)"},
		{flag: "evidence", key: "evidence.dir", usage: "write a small capture of each second CONNECT or re-send to `DIR`"},
	}}
	logSettings = settingGroup{title: "Log", settings: []setting{
		{flag: "log-level", key: "log.level", usage: "log from `LEVEL` up: debug, info (the default), warn or error"},
		{flag: "log-format", key: "log.format", usage: "write the log as `FORMAT`: text or json"},
	}}
	routeSettings = settingGroup{settings: []setting{
		{flag: "listen", alias: "l", key: "listen", shape: commaList, usage: "accept devices at `URL`: host:port, mqtt://, mqtts://, ws:// or wss:// (default: " + config.DefaultListen + ")"},
		{flag: "upstream", alias: "u", key: "upstream.url", shape: commaList, usage: "the broker's `URL`; several are tried in order"},
	}}
	deviceSettings = settingGroup{title: "Towards devices", settings: []setting{
		{flag: "tls-cert", key: "tls.cert", usage: "the certificate chain of mqtts and wss listeners, a PEM `FILE`"},
		{flag: "tls-key", key: "tls.key", usage: "the private key of --tls-cert, a PEM `FILE`"},
		{flag: "tls-client-ca", key: "tls.client_ca", usage: "demand client certificates signed by an authority in `FILE`"},
		{flag: "tls-client-auth", key: "tls.client_auth", usage: "whether a device must show a certificate: `POLICY` is require (the default) or optional"},
		{flag: "tls-crl", key: "tls.crl", usage: "refuse the client certificates that the lists in `FILE` revoke"},
		{flag: "tls-ciphers", key: "tls.ciphers", shape: commaList, usage: "the cipher suites up to TLS 1.2: `LIST` has their names, default, or legacy for old devices"},
		{flag: "tls-min-version", key: "tls.min_version", usage: "the oldest TLS `VERSION` to accept: 1.0, 1.1, 1.2 (the default) or 1.3"},
		{flag: "tls-alpn", key: "tls.alpn", shape: commaList, usage: "accept only this ALPN `PROTOCOL`"},
		{flag: "accept-proxy", key: "accept_proxy", shape: commaList, usage: "expect a PROXY protocol header from peers in `NETWORK`"},
		{flag: "intercept", key: "intercept", usage: "serve connections that nftables diverts by `METHOD`: redirect or tproxy (Linux)"},
		{flag: "max-connections", key: "limits.connections", usage: "hold at most `N` connections"},
		{flag: "max-connections-per-address", key: "limits.connections_per_address", usage: "hold at most `N` connections from one address"},
	}}
	brokerSettings = settingGroup{title: "Towards the broker", settings: []setting{
		{flag: "upstream-ca", key: "upstream.tls.ca", usage: "trust the authorities in `FILE` instead of the system's"},
		{flag: "upstream-server-name", key: "upstream.tls.server_name", usage: "expect `NAME` in the broker's certificate"},
		{flag: "upstream-cert", key: "upstream.tls.cert", usage: "show the broker the client certificate in `FILE`"},
		{flag: "upstream-key", key: "upstream.tls.key", usage: "the private key of --upstream-cert, a PEM `FILE`"},
		{flag: "upstream-issuer-cert", key: "upstream.tls.issuer.cert", usage: "show the broker each device's own identity, signed by the authority in `FILE`"},
		{flag: "upstream-issuer-key", key: "upstream.tls.issuer.key", usage: "the private key of --upstream-issuer-cert, a PEM `FILE`"},
		{flag: "upstream-source", key: "upstream.source", shape: commaList, usage: "dial from the local `ADDRESS`; each one adds a range of ports"},
		{flag: "pass-header", key: "upstream.pass_headers", shape: commaList, usage: "also pass the header `NAME` of a device's WebSocket request to the broker"},
		{flag: "send-proxy", key: "upstream.send_proxy", usage: "send a PROXY protocol header of `VERSION` v1 or v2"},
	}}
	serviceSettings = settingGroup{title: "Operation", settings: []setting{
		{flag: "admin", key: "admin.listen", usage: "serve the dashboard, metrics, health and JSON at `ADDRESS`, such as 127.0.0.1:9883"},
		{flag: "admin-token-file", key: "admin.token_file", usage: "demand the bearer token in `FILE` for the JSON"},
		{flag: "store", key: "store.url", usage: "share sessions with other nodes through the Redis or Valkey at `URL`"},
		{flag: "data", key: "data", usage: "keep the spool of network sinks, and the database of --admin, under `DIR`, or off (default: the state folder of systemd or the user)"},
		{flag: "drain", key: "drain", usage: "on SIGTERM, go unready and close the connections gradually over `DURATION`"},
	}}
	proxySettings = []settingGroup{routeSettings, judgeSettings, deviceSettings, brokerSettings, sinkSettings, serviceSettings, logSettings}

	// secretSettings have a variable and no flag, since every user of a host can read a command line.
	secretSettings = []setting{{flag: "admin-token", key: "admin.token"}, {flag: "store-password", key: "store.password"}}
)

// allSettings returns those with a flag. The proxy has every one.
func allSettings() []setting {
	var all []setting
	for _, group := range proxySettings {
		all = append(all, group.settings...)
	}
	return all
}

func (s setting) variable() string {
	return config.VariablePrefix + strings.ToUpper(strings.ReplaceAll(s.flag, "-", "_"))
}

// settingFlags returns the flags of some groups. The library is not told of the variables: it would
// refuse a bad one even when a flag replaces it, and not say which of the two a value came from.
func settingFlags(groups ...settingGroup) []cli.Flag {
	var flags []cli.Flag
	for _, group := range groups {
		for _, s := range group.settings {
			aliases := strings.Fields(s.alias)
			switch s.shape {
			case oneValue:
				flags = append(flags, &cli.StringFlag{Name: s.flag, Aliases: aliases, Usage: s.usage, Category: group.title, Hidden: group.hidden})
			case onOff:
				flags = append(flags, boolFlag{&cli.BoolFlag{Name: s.flag, Aliases: aliases, Usage: s.usage, Category: group.title, Hidden: group.hidden}})
			default:
				flags = append(flags, &cli.StringSliceFlag{Name: s.flag, Aliases: aliases, Usage: s.usage, Category: group.title, Hidden: group.hidden})
			}
		}
	}
	return flags
}

// assignment returns what the flag says, or else the variable. It has no values if both are silent.
func (s setting) assignment(c *cli.Context) config.Assignment {
	a := config.Assignment{Key: s.key, Source: "--" + s.flag}
	switch variable := strings.TrimSpace(os.Getenv(s.variable())); {
	case !c.IsSet(s.flag):
		a.Source = s.variable()
		switch {
		case s.shape == urlList:
			a.Values = strings.Fields(variable)
		case s.shape == filterList:
			a.Values = strings.Fields(strings.ReplaceAll(variable, ",", " "))
		case variable != "":
			a.Values = []string{variable}
		}
	case s.shape == onOff:
		a.Values = []string{strconv.FormatBool(c.Bool(s.flag))}
	case s.shape == oneValue:
		a.Values = []string{c.String(s.flag)}
	default:
		a.Values = c.StringSlice(s.flag)
	}
	if s.shape == commaList {
		var items []string
		for _, value := range a.Values {
			items = append(items, config.SplitList(value)...)
		}
		a.Values = items
	}
	return a
}

func configPath(c *cli.Context) string { return cmp.Or(configFile.assignment(c).Values...) }

// assignments returns what the flags of the command, and their variables, set.
func assignments(c *cli.Context) []config.Assignment {
	var all []config.Assignment
	for _, s := range allSettings() {
		if s.key != "" && flagNamed(c.Command, s.flag) != nil {
			all = append(all, s.assignment(c))
		}
	}
	for _, s := range secretSettings {
		all = append(all, s.assignment(c))
	}
	return slices.DeleteFunc(all, func(a config.Assignment) bool { return len(a.Values) == 0 })
}

// readConfig returns the settings of a command. A flag beats its variable, which beats the file.
func readConfig(c *cli.Context) (*config.Config, error) {
	return config.Load(configPath(c), assignments(c)...)
}

// loadConfig is readConfig that also warns of mistyped variables.
func loadConfig(c *cli.Context) (*config.Config, error) { return loadWith(c, config.Load) }

// loadConfigWithoutLists is for a command that judges no traffic.
func loadConfigWithoutLists(c *cli.Context) (*config.Config, error) {
	return loadWith(c, config.LoadWithoutLists)
}

func loadWith(c *cli.Context, load func(string, ...config.Assignment) (*config.Config, error)) (*config.Config, error) {
	cfg, err := load(configPath(c), assignments(c)...)
	if err == nil {
		warnOfStrayVariables(newLogger(c, cfg), cfg)
	}
	return cfg, err
}

// newLogger returns the log of a command that can wait for standard error.
func newLogger(c *cli.Context, cfg *config.Config) zerolog.Logger {
	return logging.New(zerolog.SyncWriter(c.App.ErrWriter), cfg.Log, output.StyleFor(cfg, c.App.ErrWriter))
}
