//go:build !linux

package testbed

import (
	"errors"
	"os/exec"
)

func dieWithParent(*exec.Cmd) {}

func inNamespace(string, func() error) error {
	return errors.New("network namespaces need Linux")
}
