//go:build !linux

package testbed

import (
	"errors"
	"os/exec"
	"time"
)

func dieWithParent(*exec.Cmd) {}

func inNamespace(string, func() error) error {
	return errors.New("network namespaces need Linux")
}

func cpuClock(int) (time.Duration, error) { return 0, errors.ErrUnsupported }

func dropData(int) error { return errors.ErrUnsupported }
