package config

import (
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/cluster/store"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/internal/text/scalar"
)

// Store says where sessions are shared. With no URL they stay in memory.
type Store struct {
	URL                    string
	Password, PasswordFile string
	CA, Cert, Key          string
	Prefix                 string
	TTL, Lease             time.Duration
	Queue                  int
}

// Admin configures the server of metrics, health and JSON. With no address it is off.
type Admin struct {
	Listen           string
	Token, TokenFile string
	// Keep and DatabaseSize bound the database of devices, connections and findings.
	Keep         time.Duration
	DatabaseSize scalar.Size
}

func (s *Store) options() store.Options {
	return store.Options{
		URL: s.URL, Password: s.Password, CAFile: s.CA, CertFile: s.Cert, KeyFile: s.Key,
		Prefix: s.Prefix, TTL: s.TTL, Lease: s.Lease, Queue: s.Queue,
	}
}

func (c *Config) checkStore() error {
	if strings.EqualFold(c.Store.URL, "memory") {
		c.Store.URL = ""
	}
	if c.Store.URL == "" {
		return nil
	}
	if err := c.Store.options().Validate(); err != nil {
		return c.errorf("store", "%w", err)
	}
	return nil
}

// StoreOptions reads the password, and returns the options of the store.
func (c *Config) StoreOptions() (options store.Options, err error) {
	options = c.Store.options()
	options.Password, err = c.secret("store.password", c.Store.Password, c.Store.PasswordFile)
	return options, err
}

func (c *Config) checkAdmin() error {
	if c.Admin.Keep < time.Minute {
		return hint.With(c.errorf("admin.keep", "%s is too short: the least is 1m", c.Admin.Keep), `to store nothing, write "data: off"`)
	}
	if err := c.checkSize("admin.database_size", int64(c.Admin.DatabaseSize), 1<<20); err != nil || c.Admin.Listen == "" {
		return err
	}
	c.Admin.Listen = strings.TrimSuffix(strings.TrimPrefix(c.Admin.Listen, "http://"), "/")
	_, port, _ := net.SplitHostPort(c.Admin.Listen) // on an error the port is empty
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return hint.With(c.errorf("admin.listen", "%q is no address", c.Admin.Listen), "write host:port, as in 127.0.0.1:9883")
	}
	return nil
}

// AdminToken reads the token of the admin server. It is empty if none is set.
func (c *Config) AdminToken() (string, error) {
	return c.secret("admin.token", c.Admin.Token, c.Admin.TokenFile)
}

// secret returns the value of key, or the content of the file under key + "_file". The file wins,
// unless it is named in the config and the value comes from a variable.
func (c *Config) secret(key, value, path string) (string, error) {
	fileKey := key + "_file"
	if path == "" || value != "" && !c.origins[key].inFile && c.origins[fileKey].inFile {
		return value, nil
	}
	text, err := c.readText(fileKey, path)
	if text = strings.TrimSpace(text); err == nil && text == "" {
		err = c.errorf(fileKey, "%s is empty", path)
	}
	return text, err
}
