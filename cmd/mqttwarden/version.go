package main

import (
	"runtime/debug"
	"strings"

	"github.com/urfave/cli/v2"
)

func versionCommand() *cli.Command {
	return &cli.Command{Name: "version", Hidden: true, Action: func(c *cli.Context) error {
		cli.ShowVersion(c)
		return nil
	}}
}

// version is set by the linker, with -X main.version=1.2.3.
var version string

// buildVersion falls back on the module's version, which "go install" and "go build" record.
func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return strings.TrimPrefix(info.Main.Version, "v")
	}
	return "devel"
}
