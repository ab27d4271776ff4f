//go:build real

package project

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/testbed"
)

// commandsOf returns the commands in a page's sh blocks, without their comments.
func commandsOf(page string) []string {
	var commands []string
	for _, block := range fencedBlock.FindAllStringSubmatch(page, -1) {
		if block[1] != "sh" {
			continue
		}
		for line := range strings.Lines(strings.ReplaceAll(block[2], "\\\n", "")) {
			if command, _, _ := strings.Cut(line, " # "); strings.TrimSpace(command) != "" {
				commands = append(commands, strings.TrimSpace(command))
			}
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
	syslog := acceptOne(t, host, "127.0.0.1:514")
	readme := read(t, root, "README.md")

	var proxy *testbed.Process
	var printed strings.Builder
	for _, command := range commandsOf(readme) {
		cmd := host.Command(t, "sh", "-c", "exec "+command)
		cmd.Dir, cmd.Env = clone, append(os.Environ(), "MQTTWARDEN_FORMAT=text")
		switch {
		case command == "make test": // It has a run of its own.
			assert.Contains(t, shell(t, clone, "make -n test"), "go test")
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
	testbed.Await(t, "a CEF event over syslog", func() bool { return len(syslog) > 0 })
	assert.Regexp(t, `CEF:0\|.*\|second-connect\|`, <-syslog)
	shown := 0
	for _, block := range fencedBlock.FindAllStringSubmatch(readme, -1) {
		if block[1] == "text" {
			shown++
			assert.Contains(t, printed.String(), block[2], "the README shows output that analyze does not print")
		}
	}
	assert.NotZero(t, shown)
}

// acceptOne gives all that the first connection to an address sends.
func acceptOne(t *testing.T, host testbed.Host, addr string) <-chan string {
	listener, received := host.Listen(t, addr), make(chan string, 1)
	go func() {
		if conn, err := listener.Accept(); err == nil {
			all, _ := io.ReadAll(conn)
			received <- string(all)
			_ = conn.Close()
		}
	}()
	return received
}
