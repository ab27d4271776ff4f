package config

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/mqttwarden/mqttwarden/internal/siem/sink"
)

// isOff recognises "data: off", which a YAML 1.1 tool turns into false.
func isOff(text string) bool {
	return strings.EqualFold(text, "off") || strings.EqualFold(text, "false")
}

// HasNetworkSink reports whether any sink is other than a file.
func (c *Config) HasNetworkSink() bool { return slices.ContainsFunc(c.Sinks, sink.Config.IsNetwork) }

// DefaultSpools returns the folders in which a proxy with a network sink may keep undelivered findings,
// the best first. It returns none if a spool is set, or data is off.
func (c *Config) DefaultSpools() ([]string, error) {
	if c.Spool.Dir != "" || isOff(c.Data) {
		return nil, nil
	}
	data, err := c.dataFolder()
	if err != nil {
		return nil, err
	}
	// A config may have named the second as its spool, and left findings there.
	own, earlier := filepath.Join(data, folderName(c.Listeners[0].Name), "spool"), filepath.Join(data, "spool")
	if isSpool(earlier) && !isSpool(own) {
		return []string{earlier, own}, nil
	}
	return []string{own}, nil
}

// DatabasePath returns the file in which a proxy with an admin server keeps its devices, or "" if data is off.
func (c *Config) DatabasePath() (string, error) {
	if isOff(c.Data) {
		return "", nil
	}
	data, err := c.dataFolder()
	if err != nil {
		return "", err
	}
	return filepath.Join(data, folderName(c.Listeners[0].Name), "fleet.db"), nil
}

// ShouldMove reports whether a default spool or a database is wanted under another listener of the same data folder,
// which has none yet.
func ShouldMove(from, to string) bool {
	dataOf := func(path string) string { return filepath.Dir(filepath.Dir(path)) }
	_, err := os.Lstat(to)
	return from != "" && to != "" && dataOf(from) == dataOf(to) && errors.Is(err, fs.ErrNotExist)
}

func (c *Config) dataFolder() (string, error) {
	if c.Data != "" {
		return c.Data, nil
	}
	return stateFolder(runtime.GOOS)
}

func isSpool(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "VERSION"))
	return err == nil
}

// stateFolder returns where this system keeps what a program needs across restarts.
func stateFolder(system string) (string, error) {
	if folders := filepath.SplitList(os.Getenv("STATE_DIRECTORY")); len(folders) > 0 && filepath.IsAbs(folders[0]) {
		return folders[0], nil
	}
	const ours = "mqttwarden"
	if base := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(base) {
		return filepath.Join(base, ours), nil
	}
	if base := os.Getenv("LocalAppData"); system == "windows" && base != "" {
		return filepath.Join(base, ours), nil
	}
	home, err := os.UserHomeDir()
	switch {
	case err != nil:
		return "", err
	case system == "darwin":
		return filepath.Join(home, "Library", "Application Support", ours), nil
	default:
		return filepath.Join(home, ".local", "state", ours), nil
	}
}

var notInFolderName = regexp.MustCompile(`[^\pL\pN.-]+`)

// folderName turns mqtts://0.0.0.0:8883 into mqtts_0.0.0.0_8883, which every system takes as one name.
func folderName(listener string) string {
	const longest = 60
	name := []rune(notInFolderName.ReplaceAllString(listener, "_"))
	return cmp.Or(strings.Trim(string(name[:min(len(name), longest)]), "_."), "listener")
}
