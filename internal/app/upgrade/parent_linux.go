package upgrade

import "syscall"

// isChild is false under systemd, which notices the end of a main process only if that is its own child.
func isChild() bool { return !notifiesSystemd() }

func attributes() *syscall.SysProcAttr {
	if isChild() {
		return nil
	}
	return &syscall.SysProcAttr{Cloneflags: syscall.CLONE_PARENT}
}
