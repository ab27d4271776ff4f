//go:build real

package project

import (
	"debug/buildinfo"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

func checkNotices(t *testing.T, run func(string) string, binary string) {
	const docs = "/usr/share/doc/mqttwarden/"
	copyright := strings.ToLower(run("cat " + docs + "copyright"))
	info, err := buildinfo.ReadFile(binary)
	require.NoError(t, err)
	for _, dependency := range info.Deps {
		assert.True(t, strings.Contains(copyright, strings.ToLower("\n"+dependency.Path+" "+dependency.Version+"\n\n-- licen")), dependency.Path)
	}
	assert.Regexp(t, `^mqttwarden \(1\.2\.3\) unstable; urgency=medium\n\n  \* .*\n\n -- .* <.*>  \w{3}, \d+ \w{3} \d{4} [\d:]{8} [+-]\d{4}\n$`, run("zcat "+docs+"changelog.Debian.gz"))
	run("zcat " + docs + "changelog.gz | cmp - " + docs + "docs/changelog.md")
}

// checkUpgrade installs the package over a service that runs. The test stands in for systemd: it keeps what the
// service reports in files, from which a script answers for systemctl.
func checkUpgrade(t *testing.T, system func(string) *exec.Cmd, install, start string) {
	state, addr := t.TempDir(), testbed.FreeAddr(t)
	set := func(key, value string) {
		path := filepath.Join(state, key)
		assert.NoError(t, errors.Join(os.WriteFile(path+".new", []byte(value), 0o600), os.Rename(path+".new", path)))
	}
	systemctl := `#!/bin/sh
		if [ "$1" = show ]; then cat "` + state + `/${2#--property=}"; else echo "$1" >>"` + state + `/calls"; fi`
	require.NoError(t, os.WriteFile(filepath.Join(state, "systemctl"), []byte(systemctl), 0o700))
	reinstall := func() (output, calls string) {
		set("calls", "")
		output = succeed(t, system("mkdir -p /run/systemd/system; PATH="+state+":$PATH "+install+"; rmdir /run/systemd/system"))
		return output, read(t, state, "calls")
	}

	// An earlier release reports no status.
	set("MainPID", strconv.Itoa(testbed.Start(t, "sleep", "3600").PID()))
	set("StatusText", "")
	_, calls := reinstall()
	assert.Contains(t, calls, "try-restart")

	socket := "@mqttwarden-test-" + addr
	manager, err := net.ListenPacket("unixgram", socket)
	require.NoError(t, err)
	defer func() { require.NoError(t, manager.Close()) }()
	go func() {
		for message := make([]byte, 4096); ; {
			n, _, err := manager.ReadFrom(message)
			if err != nil {
				return
			}
			for line := range strings.SplitSeq(string(message[:n]), "\n") {
				key, value, _ := strings.Cut(line, "=")
				set(map[string]string{"MAINPID": "MainPID", "STATUS": "StatusText", "READY": "ready"}[key], value)
			}
		}
	}()
	broker := testbed.StartMosquitto(t, testbed.MosquittoOptions{})
	service := testbed.StartCommand(t, system(fmt.Sprintf("export NOTIFY_SOCKET=%s MQTTWARDEN_LISTEN=%s MQTTWARDEN_UPSTREAM=%s; %s", socket, addr, broker.Addr, start)))
	first := strconv.Itoa(service.PID())
	set("MainPID", first)
	testbed.Await(t, "the service's status", func() bool { return read(t, state, "StatusText") != "" })
	device := testbed.Dial(t, addr)
	device.Connect(encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: "dev", Clean: true}}.Bytes())

	succeed(t, system("echo 'mistake: 1' >>/etc/mqttwarden/mqttwarden.yaml"))
	output, calls := reinstall()
	assert.Regexp(t, "the old version is still running: .*mistake", output)
	assert.NotContains(t, calls, "restart")

	succeed(t, system("sed -i /^mistake/d /etc/mqttwarden/mqttwarden.yaml"))
	_, calls = reinstall()
	next := read(t, state, "MainPID")
	require.NotEqual(t, first, next)
	defer testbed.Run(t, "kill", next)
	assert.NotContains(t, calls, "restart")
	binary, err := os.Readlink("/proc/" + next + "/exe")
	require.NoError(t, err)
	assert.Equal(t, "/usr/bin/mqttwarden", binary, "the one that was replaced would be marked as deleted")
	device.Send(encode.Packet{Type: decode.Pingreq}.Bytes())
	device.Expect(decode.Pingresp)
}
