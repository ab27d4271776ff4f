package sink

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
	"github.com/mqttwarden/mqttwarden/internal/text/scalar"
	"github.com/mqttwarden/mqttwarden/rules"
)

// Config describes one sink. Only the URL is required, and its query can set any other key. Its
// scheme says which keys apply.
type Config struct {
	// URL picks the kind of sink by its scheme. It may hold a secret: print Stats.Name instead.
	URL string `yaml:"url"`
	// Name stands for the sink in the log and in metrics. It defaults to the scheme and the host.
	Name   string        `yaml:"name"`
	Format format.Format `yaml:"format"`

	MinSeverity  rules.Severity `yaml:"min_severity"`
	Rules        []string       `yaml:"rules"`
	ExcludeRules []string       `yaml:"exclude_rules"`
	// Events lists the activity to send beside the findings. The filter above does not apply to it.
	Events []string `yaml:"events"`
	// Fold is on unless it is set to false.
	Fold *bool `yaml:"fold"`

	// Queue bounds the undelivered findings in memory.
	Queue scalar.Size `yaml:"queue"`
	// Batch bounds the events of one attempt, and Timeout its time.
	Batch   int           `yaml:"batch"`
	Timeout time.Duration `yaml:"timeout"`

	CA         string `yaml:"ca"`
	Cert       string `yaml:"cert"`
	Key        string `yaml:"key"`
	ServerName string `yaml:"server_name"`

	TokenFile    string `yaml:"token_file"`
	TokenEnv     string `yaml:"token_env"`
	Username     string `yaml:"username"`
	PasswordFile string `yaml:"password_file"`
	PasswordEnv  string `yaml:"password_env"`
	// TokenHeader carries a webhook's token as it is, instead of "Authorization: Bearer".
	TokenHeader string            `yaml:"token_header"`
	Headers     map[string]string `yaml:"headers"`

	MaxSize scalar.Size `yaml:"max_size"`
	// Keep is how many rotated files stay.
	Keep int `yaml:"keep"`

	Framing    string      `yaml:"framing"`
	Facility   string      `yaml:"facility"`
	MaxMessage scalar.Size `yaml:"max_message"`

	Index      string `yaml:"index"`
	Sourcetype string `yaml:"sourcetype"`
	// AckTimeout is how long an accepted request may go unacknowledged before it is sent again.
	AckTimeout time.Duration `yaml:"ack_timeout"`
	// CreateIndex is on unless it is set to false.
	CreateIndex *bool `yaml:"create_index"`
}

// Validate checks the settings without opening anything. The filter may name the site's own rules, whose IDs
// it is given. Its error holds no secret.
func (c Config) Validate(customRules ...string) error {
	t, err := resolve(c)
	if err != nil {
		return err
	}
	for _, id := range slices.Concat(t.Rules, t.ExcludeRules) {
		if _, builtIn := rules.Lookup(id); !builtIn && !slices.Contains(customRules, id) {
			return t.wrap(t.redactQuery(fmt.Errorf(`unknown rule %q: run "mqttwarden rules" for the list`, id)))
		}
	}
	return nil
}

// IsNetwork reports whether the settings are valid, and name a receiver that is not a file.
func (c Config) IsNetwork() bool {
	t, err := resolve(c)
	return err == nil && t.scheme.protocol != fileProtocol
}

// Variables returns the names of those that hold the sink's secrets.
func (c Config) Variables() []string {
	t, err := resolve(c)
	if err != nil {
		return nil
	}
	return strings.Fields(t.TokenEnv + " " + t.PasswordEnv)
}

// check reports the first setting that is wrong, before the defaults are filled in.
func (t *target) check() error {
	if err := t.checkKeys(); err != nil {
		return err
	}
	if err := t.checkCredentials(); err != nil {
		return err
	}
	switch {
	case t.Batch < 0 || t.Timeout < 0 || t.AckTimeout < 0 || t.Keep < 0 || t.Queue < 0 || t.MaxSize < 0:
		return errors.New("batch, timeout, ack_timeout, queue, max_size and keep must not be negative")
	case t.Queue != 0 && t.Queue < minQueue:
		return fmt.Errorf("queue is a size in bytes, and must be %s or more", minQueue)
	case t.scheme.check != nil:
		return t.scheme.check(t)
	default:
		return nil
	}
}

func (t *target) checkCredentials() error {
	hasToken, hasPassword := t.TokenFile+t.TokenEnv != "", t.PasswordFile+t.PasswordEnv != ""
	switch {
	case t.TokenFile != "" && t.TokenEnv != "":
		return errors.New("set token_file or token_env, not both")
	case t.PasswordFile != "" && t.PasswordEnv != "":
		return errors.New("set password_file or password_env, not both")
	case hasToken && hasPassword:
		return errors.New("set a token or a password, not both")
	case hasPassword != (t.Username != ""):
		return errors.New("username goes together with password_file or password_env")
	case !hasToken && (t.scheme.protocol == hecProtocol || t.TokenHeader != ""):
		return errors.New("a token is needed: set token_file or token_env")
	case (t.Cert == "") != (t.Key == ""):
		return errors.New("cert and key go together")
	default:
		return nil
	}
}

func checkChoice(key, value string, choices []string) error {
	if value == "" || slices.Contains(choices, value) {
		return nil
	}
	return fmt.Errorf("unknown %s %q: want one of %s", key, value, strings.Join(choices, ", "))
}

// wants applies the filter.
func (c *Config) wants(finding *rules.Finding) bool {
	return finding.Severity >= c.MinSeverity &&
		(len(c.Rules) == 0 || slices.Contains(c.Rules, finding.Rule)) &&
		!slices.Contains(c.ExcludeRules, finding.Rule)
}

func enabled(setting *bool) bool { return setting == nil || *setting }
