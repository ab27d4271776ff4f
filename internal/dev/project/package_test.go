//go:build real

package project

import (
	"debug/buildinfo"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// shell runs a script in a folder, and returns all that it printed. It has no time limit of its own,
// since a cold build may take minutes.
func shell(t *testing.T, dir, script string, env ...string) string {
	t.Helper()
	return succeed(t, &exec.Cmd{Path: "/bin/sh", Args: []string{"sh", "-ec", script}, Dir: dir, Env: append(os.Environ(), env...)})
}

func succeed(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", cmd, output)
	return string(output)
}

// freshClone returns a new repository that holds the checkout's files as they are now.
func freshClone(t *testing.T) string {
	testbed.Require(t, "git")
	clone := t.TempDir()
	shell(t, root, `git ls-files -z --cached --others --exclude-standard | tar --null --ignore-failed-read -T - -c | tar -xC "$CLONE"
		cd "$CLONE"; git init -q; git add -A; git -c user.name=test -c user.email=test@example.invalid commit -qm snapshot`,
		"CLONE="+clone, "GIT_CONFIG_GLOBAL=/dev/null")
	return clone
}

// buildDemo returns a program that checks a binary for both headline faults, live and in a capture.
func buildDemo(t *testing.T, clone string) string {
	shell(t, clone, "CGO_ENABLED=0 go build -trimpath -o bin/run-demo ./internal/dev/demo")
	return filepath.Join(clone, "bin/run-demo")
}

// disposableSystem returns a way to run scripts as root where changes to the system end with the test.
func disposableSystem(t *testing.T) func(script string) *exec.Cmd {
	testbed.RequireRoot(t)
	holder := testbed.Start(t, "unshare", "--mount", "sh", "-ec", `
		mount -t tmpfs none /run
		for dir in etc usr var; do
			mkdir /run/$dir.upper /run/$dir.work
			mount -t overlay -o lowerdir=/$dir,upperdir=/run/$dir.upper,workdir=/run/$dir.work none /$dir
		done
		echo ready; exec sleep 3600`)
	holder.AwaitLog("ready")
	return func(script string) *exec.Cmd {
		return exec.Command("nsenter", "--mount", "--target", strconv.Itoa(holder.PID()), "sh", "-ec", script)
	}
}

func TestTheDebianPackage(t *testing.T) {
	testbed.Require(t, "dpkg")
	testbed.Require(t, "systemd-analyze")
	system, clone := disposableSystem(t), freshClone(t)
	run := func(script string) string { return succeed(t, system(script)) }
	shell(t, clone, "make dist VERSION=1.2.3 TARGETS=linux/"+runtime.GOARCH)
	dist := filepath.Join(clone, "dist")

	assert.Equal(t, 2, strings.Count(shell(t, dist, "sha256sum --check SHA256SUMS"), ": OK"))
	checkStaticAndLean(t, filepath.Join(dist, "mqttwarden_1.2.3_linux_"+runtime.GOARCH))

	install := "dpkg --force-depends --path-include='*' --install " + dist + "/*.deb"
	run(install)
	assert.Contains(t, run("/usr/bin/mqttwarden --version"), "1.2.3")
	assert.Contains(t, run(buildDemo(t, clone)+" /usr/bin/mqttwarden /run/demo"), "All went as expected")
	assert.Contains(t, run("man mqttwarden"), "--upstream")
	assert.Contains(t, run(`bash -c '. /usr/share/bash-completion/completions/mqttwarden; complete -p mqttwarden'`), "-F")

	const unit = "/lib/systemd/system/mqttwarden.service"
	assert.Empty(t, run("systemd-analyze verify "+unit))
	report := strings.TrimSpace(run("systemd-analyze security --offline=true --threshold=30 " + unit))
	t.Log(report[strings.LastIndex(report, "\n")+1:])

	// systemd does not run here, so the unit's commands are run by hand, as its user.
	asService := func(key string) string {
		return fmt.Sprintf("exec setpriv --reuid mqttwarden --regid mqttwarden --clear-groups $(sed -n 's/^%s=//p' %s | head -1)", key, unit)
	}
	run(asService("ExecReload"))
	addr := testbed.FreeAddr(t)
	service := testbed.StartCommand(t, system("export MQTTWARDEN_LISTEN="+addr+"; "+asService("ExecStart")))
	service.AwaitPort(testbed.Local, addr)
	assert.Zero(t, service.Stop())

	checkNotices(t, run, filepath.Join(dist, "mqttwarden_1.2.3_linux_"+runtime.GOARCH))
	checkUpgrade(t, system, install, asService("ExecStart"))

	const config = "/etc/mqttwarden/mqttwarden.yaml"
	assert.Contains(t, run("echo '# mine' >>"+config+"; "+install+"; cat "+config), "# mine")
	run("dpkg --purge mqttwarden; test ! -e /usr/bin/mqttwarden; test ! -e " + config)
}

func checkStaticAndLean(t *testing.T, binary string) {
	file, err := elf.Open(binary)
	require.NoError(t, err)
	assert.Nil(t, file.Section(".interp"), "the binary is not static")
	require.NoError(t, file.Close())

	info, err := buildinfo.ReadFile(binary)
	require.NoError(t, err)
	for _, dependency := range info.Deps {
		assert.False(t, within(dependency.Path, "github.com/mochi-mqtt", "github.com/eclipse", "github.com/cpuguy83/go-md2man"), dependency.Path)
	}
}

// privateModule returns the variables under which Go fetches our module from a local clone. The
// module cache is a new one, filled from the usual one, so that no snapshot is left behind.
func privateModule(t *testing.T, clone string) []string {
	usual := strings.Fields(shell(t, root, "go env GOMODCACHE GOPROXY"))
	gitConfig := fmt.Sprintf("[url \"file://%s\"]\n\tinsteadOf = https://%s\n", clone, module)
	return []string{
		"GIT_CONFIG_GLOBAL=" + testbed.WriteFile(t, "gitconfig", gitConfig),
		"GOPRIVATE=" + module,
		"GOMODCACHE=" + t.TempDir(),
		"GOPROXY=file://" + usual[0] + "/cache/download," + usual[1],
		"GOSUMDB=off",
		"GOFLAGS=-trimpath -modcacherw",
		"CGO_ENABLED=0",
	}
}

func TestTheModuleFromOutside(t *testing.T) {
	clone, outside := freshClone(t), t.TempDir()
	env := append(privateModule(t, clone), "GOBIN="+outside, "CLONE="+clone)

	shell(t, outside, "go install -tags urfave_cli_no_docs "+module+"/cmd/mqttwarden@latest", env...)
	assert.Contains(t, shell(t, outside, buildDemo(t, clone)+" ./mqttwarden demo"), "All went as expected")

	shell(t, outside, `cp "$CLONE/internal/dev/project/testdata/outside/main.go" "$CLONE/go.sum" .
		go mod init example.com/outside; go get `+module+`@latest; go build -mod=mod`, env...)
	broker := testbed.StartMosquitto(t, testbed.MosquittoOptions{})
	assert.Equal(t, `decode: CONNECT from sensor-1
rules: second-connect by sensor-1
proxy: second-connect by sensor-1, killed
pcap: second-connect by gateway-07
pcap: resend-new-id by valve-12
pcap: resend-new-id by pump-21
pcap: resend-new-id by pump-22
pcap: resend-new-id by tracker-09
pcap: 9 connections
`, testbed.Run(t, filepath.Join(outside, "outside"), broker.Addr, filepath.Join(outside, "demo/plant.pcapng")))
}
