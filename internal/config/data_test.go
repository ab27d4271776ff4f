//go:build unix

package config

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheStateFolder(t *testing.T) {
	for _, c := range []struct{ system, systemd, xdg, want string }{
		{"linux", "/var/lib/a:/var/lib/b", "/xdg", "/var/lib/a"},
		{"linux", "", "/xdg", "/xdg/mqttwarden"},
		{"linux", "", "relative", "/home/u/.local/state/mqttwarden"},
		{"darwin", "", "", "/home/u/Library/Application Support/mqttwarden"},
		{"windows", "", "", "/local/mqttwarden"},
	} {
		for name, value := range map[string]string{"STATE_DIRECTORY": c.systemd, "XDG_STATE_HOME": c.xdg, "HOME": "/home/u", "LocalAppData": "/local"} {
			t.Setenv(name, value)
		}
		folder, err := stateFolder(c.system)
		require.NoError(t, err)
		assert.Equal(t, c.want, folder)
	}
}

func TestTheDefaultSpool(t *testing.T) {
	t.Setenv("STATE_DIRECTORY", "/state")
	for text, want := range map[string]string{
		"": "/state/127.0.0.1_1884/spool",
		"listen: ['wss://[::1]:443/a?t=1', ':1']":  "/state/wss_1_443_a/spool",
		"listeners: [{name: ../.., listen: ':1'}]": "/state/listener/spool",
		"data: here\nspool: {size: 1MiB}":          "etc/here/127.0.0.1_1884/spool",
		"data: ./off":                              "etc/off/127.0.0.1_1884/spool",
		"data: off":                                "",
		"data: false":                              "",
		"data: here\nspool: there":                 "",
	} {
		c, err := Parse("etc/w.yaml", []byte(text))
		require.NoError(t, err)
		dirs, err := c.DefaultSpools()
		require.NoError(t, err)
		assert.Equal(t, want, strings.Join(dirs, " "), text)
	}
}
