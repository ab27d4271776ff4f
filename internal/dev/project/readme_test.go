//go:build real

package project

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// blocksOf returns a page's fenced blocks in one language, of which there must be some.
func blocksOf(t *testing.T, page, language string) (blocks []string) {
	for _, block := range fencedBlock.FindAllStringSubmatch(page, -1) {
		if block[1] == language {
			blocks = append(blocks, block[2])
		}
	}
	require.NotEmpty(t, blocks, language)
	return blocks
}

// commandsOf returns the commands in a page's sh blocks, without their comments.
func commandsOf(t *testing.T, page string) (commands []string) {
	for line := range strings.Lines(strings.ReplaceAll(strings.Join(blocksOf(t, page, "sh"), ""), "\\\n", "")) {
		if command, _, _ := strings.Cut(line, " # "); strings.TrimSpace(command) != "" {
			commands = append(commands, strings.TrimSpace(command))
		}
	}
	return commands
}

// TestTheReadmesCommands runs them as written, in a fresh clone and in a network namespace, where
// their ports are free.
func TestTheReadmesCommands(t *testing.T) {
	host, clone := testbed.NewNamespace(t), freshClone(t)
	shell(t, clone, "go list -deps -test ./...") // The namespace has no network to fetch modules over.
	testbed.StartMosquitto(t, testbed.MosquittoOptions{Host: host, Addr: "127.0.0.1:1883"})
	syslogFile := startRsyslog(t, host)
	readme := read(t, root, "README.md")

	var proxy *testbed.Process
	var printed strings.Builder
	for _, command := range commandsOf(t, readme) {
		cmd := host.Command(t, "sh", "-c", "exec "+command)
		cmd.Dir, cmd.Env = clone, append(os.Environ(), "MQTTWARDEN_FORMAT=text")
		switch {
		case command == "make test": // It has a run of its own.
			assert.Contains(t, shell(t, clone, "make -n test"), "go test")
		case command == "make demo":
			printed.WriteString(succeed(t, cmd))
		case strings.Contains(command, "mqttwarden proxy"):
			if proxy != nil {
				require.Zero(t, proxy.Stop())
			}
			proxy = testbed.StartCommand(t, cmd)
			proxy.AwaitPort(host, "127.0.0.1:1884")
		case strings.HasPrefix(command, "curl"):
			testbed.StartCommand(t, cmd).Wait()
			proxy.AwaitLog("connect-not-first")
		case strings.Contains(command, "mqttwarden analyze"):
			analysis := testbed.StartCommand(t, cmd)
			assert.Equal(t, 1, analysis.Wait(), command)
			printed.WriteString(analysis.Stdout())
		default:
			succeed(t, cmd)
		}
	}

	assert.Contains(t, read(t, filepath.Join(clone, "bin/report.html")), "faults proven")
	testbed.Await(t, "the demo's five findings in rsyslog's file", func() bool {
		logged, _ := os.ReadFile(syslogFile)
		return strings.Count(string(logged), "\n") == 5
	})
	assert.Regexp(t, `^2026-01-01T.* CEF:0\|.*\|second-connect\|`, read(t, syslogFile))
	for _, shown := range blocksOf(t, readme, "text") {
		assert.Contains(t, printed.String(), shown, "the README shows output that its commands do not print")
	}
}

// startRsyslog sets it up as the manual says, and returns the file that it writes.
func startRsyslog(t *testing.T, host testbed.Host) string {
	dir := t.TempDir()
	config := strings.ReplaceAll(blocksOf(t, read(t, root, "docs/siem.md"), "rsyslog")[0], "/var/log", dir)
	rsyslog := host.Start(t, "rsyslogd", "-n", "-f", testbed.WriteFile(t, "rsyslog.conf", config), "-i", filepath.Join(dir, "pid"))
	rsyslog.AwaitPort(host, "127.0.0.1:514")
	return filepath.Join(dir, "mqttwarden.log")
}
