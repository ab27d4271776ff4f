package main

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"

	"github.com/urfave/cli/v2"

	"github.com/mqttwarden/mqttwarden/internal/app/upgrade"
	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/text/textfile"
)

// proxyConfig reads a proxy's settings, and keeps what the new process of an upgrade must know of the file.
type proxyConfig struct {
	c *cli.Context
	// inherited is what the old process has read, until the first read here.
	inherited upgrade.ConfigFile
	last      atomic.Pointer[upgrade.ConfigFile]
}

func (p *proxyConfig) read() (cfg *config.Config, err error) {
	path, before := configPath(p.c), p.inherited
	if p.inherited = (upgrade.ConfigFile{}); path == "" {
		return readConfig(p.c)
	}
	text := before.Text
	if !before.Piped {
		if text, err = textfile.Read(path); err != nil {
			return nil, err
		}
	}
	if text == "" && before.HasText {
		// That is what a failed write leaves, and it would quietly turn off enforcement and every sink.
		return nil, fmt.Errorf(`%s is now empty; to go back to the defaults, write "version: 1" in it`, path)
	}
	if cfg, err = config.Parse(path, []byte(text), assignments(p.c)...); err == nil && text != "" {
		file := &upgrade.ConfigFile{HasText: true, Piped: before.Piped || isPipe(path)}
		if file.Piped {
			file.Text = text
		}
		p.last.Store(file)
	}
	return cfg, err
}

// isPipe also counts a descriptor of this process, which means another file or none in the next.
func isPipe(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.Mode().IsRegular() || strings.HasPrefix(path, "/dev/fd/") || path == "/dev/stdin"
}

func (p *proxyConfig) describe() upgrade.ConfigFile {
	if file := p.last.Load(); file != nil {
		return *file
	}
	return upgrade.ConfigFile{}
}
