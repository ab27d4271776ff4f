// Package config reads mqttwarden's settings from a YAML or JSON file, variables and flags.
//
// A key is the name of its field in snake case. An error names the line, flag or variable at fault.
package config

import (
	"cmp"
	"fmt"
	"os"
	"reflect"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"go.yaml.in/yaml/v3"

	"github.com/mqttwarden/mqttwarden/internal/siem/fold"
	"github.com/mqttwarden/mqttwarden/internal/siem/sink"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/internal/text/textfile"
	"github.com/mqttwarden/mqttwarden/proxy"
	"github.com/mqttwarden/mqttwarden/rules"
)

// version is that of the file format.
const version = 1

// Config holds every setting. Load makes one.
type Config struct {
	Version     int
	Mode        rules.Mode
	DryRun      bool
	Rules       RuleSettings
	Overrides   []Override
	CustomRules []CustomRule
	Lists       map[ListName]NameList

	// Format is that of standard output. It is empty if the command should choose.
	Format string `choices:"text,json,cef,leef,ecs,ocsf"`
	// Events lists the activity that standard output has beside the findings.
	Events  []string
	Verbose bool
	Color   string `choices:"auto,always,never"`
	Sensor  string
	Log     Log

	Sinks []sink.Config
	Fold  fold.Config
	// Data is the folder of the default spool and the database. It is empty for the system's, and may be "off".
	Data     string
	Spool    Folder
	Evidence Folder

	// Route holds the listener of a simple file, and the defaults of Listeners.
	Route     `yaml:",inline"`
	Listeners []Listener
	Portable  bool
	Limits    Limits
	Store     Store
	Admin     Admin
	// Drain is how long open connections may go on after SIGTERM.
	Drain time.Duration
	// UpgradeWait is how long a process that has handed over its listeners keeps its connections.
	UpgradeWait time.Duration
	// ShutdownTimeout bounds the time from the end of Drain to the exit.
	ShutdownTimeout time.Duration

	origins origins
	// custom is CustomRules in the engine's terms.
	custom []rules.CustomRule
	// emptyFile says that a file was read, and held nothing at all.
	emptyFile bool
	// dryRunInFile is DryRun before flags and variables.
	dryRunInFile bool
}

// Log configures standard error.
type Log struct {
	Level string `choices:"debug,info,warn,error"`
	// Format is empty if the command should choose.
	Format string `choices:"text,json"`
}

// EngineLimits is another name for rules.Limits, since a struct can embed a name only once.
type EngineLimits = rules.Limits

// ProxyLimits is another name for proxy.Limits.
type ProxyLimits = proxy.Limits

// Limits bounds all that can grow. A zero field of the embedded limits means their default.
type Limits struct {
	EngineLimits `yaml:",inline"`
	ProxyLimits  `yaml:",inline"`
	// OutputBytes bounds the findings that wait for a proxy's standard output.
	OutputBytes int
	// Trail is how many packets a connection remembers, if anything shows them.
	Trail int
	// RecentFindings is how many findings the admin server can show.
	RecentFindings int
	// DeviceMemory bounds the table of devices, in bytes.
	DeviceMemory int
}

// Assignment sets one key from outside the file.
type Assignment struct {
	// Key is a path such as "upstream.tls.ca".
	Key    string
	Values []string
	// Source names the flag or variable, for errors.
	Source string
}

// Default returns the settings that apply with no file, variable or flag.
func Default() *Config {
	return &Config{
		Version:         version,
		Mode:            rules.Monitor,
		Color:           "auto",
		Log:             Log{Level: "info"},
		Limits:          Limits{OutputBytes: 16 << 20, Trail: 16, RecentFindings: 1000, DeviceMemory: 512 << 20},
		Admin:           Admin{Keep: 30 * 24 * time.Hour, DatabaseSize: 512 << 20},
		UpgradeWait:     24 * time.Hour,
		ShutdownTimeout: 3 * time.Second,
		origins:         origins{},
	}
}

// Load reads the file, if path is not empty, applies the assignments over it, and reads its lists.
func Load(path string, assignments ...Assignment) (*Config, error) {
	return withLists(LoadWithoutLists(path, assignments...))
}

func withLists(c *Config, err error) (*Config, error) {
	if err == nil {
		err = c.readLists()
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

// LoadWithoutLists checks all that can be checked without opening another file. The result is not fit to judge
// traffic until CheckFiles.
func LoadWithoutLists(path string, assignments ...Assignment) (*Config, error) {
	var text string
	if path != "" {
		var err error
		if text, err = textfile.Read(path); err != nil {
			return nil, err
		}
	}
	return fromText(path, text, assignments)
}

// Parse is Load for a file that has been read.
func Parse(path string, raw []byte, assignments ...Assignment) (*Config, error) {
	text, err := textfile.Decode(raw)
	if err != nil {
		return nil, fmt.Errorf("%s:1: %w", path, err)
	}
	return withLists(fromText(path, text, assignments))
}

func fromText(path, text string, assignments []Assignment) (*Config, error) {
	root, err := parseDocument(path, text)
	if err != nil {
		return nil, err
	}
	c := Default()
	c.emptyFile = path != "" && text == ""
	if err := c.fill(decoder{config: c, file: path, lines: strings.Split(text, "\n")}, root, assignments); err != nil {
		inputs := appendTexts(nil, root)
		for _, a := range assignments {
			inputs = append(inputs, a.Values...)
		}
		return nil, HideSecrets(err, inputs)
	}
	return c, nil
}

func (c *Config) fill(fromFile decoder, root *yaml.Node, assignments []Assignment) error {
	target := reflect.ValueOf(c).Elem()
	err := fromFile.decodeFile(root)
	// A newer file probably has unknown keys too, and its version is the better explanation.
	if declared := cmp.Or(declaredVersion(root), fmt.Sprint(version)); declared != fmt.Sprint(version) {
		problem := fmt.Errorf("%s: version %q is not one that this release reads", fromFile.place(valueOf(root, "version")), declared)
		return hint.With(problem, fmt.Sprintf(`write "version: %d", or upgrade mqttwarden`, version))
	}
	if err != nil {
		return err
	}
	c.dryRunInFile = c.DryRun
	for _, a := range assignments {
		fromOutside := decoder{config: c, source: a.Source}
		if err := fromOutside.decode(a.node(), target, ""); err != nil {
			return err
		}
	}
	for _, check := range []func() error{
		c.checkLists, c.compileConditions, c.checkPolicy, c.checkLimits, c.resolveListeners, c.checkEvents, c.checkSinks, c.checkStore, c.checkAdmin,
	} {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

// checkLimits refuses 0, which could be meant as "none" or as "no limit", and is neither.
func (c *Config) checkLimits() error {
	for _, f := range fieldsOf(reflect.ValueOf(&c.Limits).Elem()) {
		if key := "limits." + f.key; c.origins.has(key) && f.value.IsZero() {
			return hint.With(c.errorf(key, "must be above 0"), "leave the key out for its default")
		}
	}
	if c.ShutdownTimeout == 0 {
		return c.errorf("shutdown_timeout", "must be above 0")
	}
	return cmp.Or(c.checkSize("limits.memory", int64(c.Limits.Memory), 64<<10), c.checkSize("limits.device_memory", int64(c.Limits.DeviceMemory), 1<<20))
}

// checkSize catches a number of megabytes that lacks its unit.
func (c *Config) checkSize(key string, size, least int64) error {
	if !c.origins.has(key) || size >= least {
		return nil
	}
	named := strings.Replace(humanize.IBytes(uint64(least)), ".0", "", 1)
	return hint.With(c.errorf(key, "%d bytes is too little: the least is %s", size, strings.ReplaceAll(named, " ", "")), "give the size a unit, as in 512MiB")
}

// SensorName returns the name of this node: the one that is set, or else the host's.
func (c *Config) SensorName() string {
	if c.Sensor != "" {
		return c.Sensor
	}
	name, _ := os.Hostname() // a finding can do without
	return name
}

// errorf returns an error about a key, that says where it was set.
func (c *Config) errorf(key, format string, args ...any) error {
	return c.origins.nearest(key).wrap(key, fmt.Errorf(format, args...))
}
