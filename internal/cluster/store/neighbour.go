package store

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// processTable names the table in which this process has its number, or is "" where that is not known.
var processTable = sync.OnceValue(func() string {
	boot, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, namespaceErr := os.Readlink("/proc/self/ns/pid")
	host, hostErr := os.Hostname()
	if errors.Join(bootErr, namespaceErr, hostErr) != nil {
		return ""
	}
	sum := sha256.Sum256(fmt.Append(boot, namespace, host))
	return fmt.Sprintf("%x", sum[:12])
})

func nodeID(pid int) string { return fmt.Sprintf("%s/%d/%s", processTable(), pid, rand.Text()) }

// hasExited reports whether a node ran beside this one and is gone. Nobody then need wait out its
// lease, as after a crash that the service manager has restarted.
func hasExited(node string) bool {
	rest, beside := strings.CutPrefix(node, processTable()+"/")
	number, _, _ := strings.Cut(rest, "/")
	pid, err := strconv.Atoi(number)
	if !beside || processTable() == "" || err != nil || pid <= 0 {
		return false
	}
	process, err := os.FindProcess(pid)
	if err != nil {
		return false
	}
	defer func() { _ = process.Release() }()
	return errors.Is(process.Signal(syscall.Signal(0)), os.ErrProcessDone)
}
