package testbed

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/gofrs/flock"
)

// Binary returns the path of mqttwarden, built once from this checkout. TESTBED_BINARY names another.
func Binary(t T) string {
	t.Helper()
	path, err := buildOnce()
	check(t, err)
	return path
}

var buildOnce = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("TESTBED_BINARY"); path != "" {
		return filepath.Abs(path)
	}
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("finding the checkout: %w", err)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	// With one path for each checkout, the tests of all packages share one link step.
	dir := filepath.Join(cache, "mqttwarden-testbed", fmt.Sprintf("%.8x", sha256.Sum256(module)))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer func() { _ = lock.Unlock() }()
	path := filepath.Join(dir, "mqttwarden")
	// With the flags of "make build", it reuses the packages that were compiled for that.
	build := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-tags", "urfave_cli_no_docs", "-o", path, "./cmd/mqttwarden")
	build.Dir = filepath.Dir(strings.TrimSpace(string(module)))
	dependOnSources(build.Dir)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building mqttwarden: %w\n%s", err, out)
	}
	return path, nil
})

// dependOnSources lists the program's folders, since "go test" repeats a cached result until a file
// that the test itself has looked at changes.
func dependOnSources(checkout string) {
	for _, dir := range []string{"cmd", "decode", "internal", "pcap", "proxy", "rules"} {
		_ = filepath.WalkDir(filepath.Join(checkout, dir), func(string, fs.DirEntry, error) error { return nil })
	}
}
