// Package testbed starts real programs for tests and benchmarks: mqttwarden itself, Mosquitto and
// tcpdump, on loopback or in network namespaces. All that it starts ends with the test.
package testbed

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"
)

// Patience bounds every wait. It is generous, since only a failing test pays it.
const Patience = 45 * time.Second

// T is the part of testing.TB that this package needs, so that a program can use it too.
type T interface {
	Helper()
	Cleanup(func())
	TempDir() string
	Failed() bool
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Missing skips the test for want of something, or fails it when CI=true.
func Missing(t T, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("CI needs %s", what)
	}
	t.Skipf("needs %s", what)
}

// Require returns the path of a program, or calls Missing.
func Require(t T, program string) string {
	t.Helper()
	// Debian keeps servers in /usr/sbin, which a user's PATH lacks.
	for _, name := range []string{program, "/usr/sbin/" + program} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	Missing(t, "the program "+program)
	return ""
}

// RequireRoot calls Missing unless the test runs as root.
func RequireRoot(t T) {
	t.Helper()
	if os.Geteuid() != 0 {
		Missing(t, "root")
	}
}

// RunParallel lets n tests run at once, for a TestMain whose tests mostly wait. The command line still has its say.
func RunParallel(n int) {
	if err := flag.Set("test.parallel", strconv.Itoa(n)); err != nil {
		panic(err)
	}
}

// Await polls until done returns true. It is for states that announce no event.
func Await(t T, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 25*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s", Patience, what)
		}
		time.Sleep(pause)
	}
}

// WriteFile writes a file into a new temporary folder, and returns its path.
func WriteFile(t T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
