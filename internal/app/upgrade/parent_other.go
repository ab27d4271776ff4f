//go:build !linux

package upgrade

import "syscall"

func isChild() bool { return true }

func attributes() *syscall.SysProcAttr { return nil }
