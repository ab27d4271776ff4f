package testbed

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// dieWithParent ends the child even if the test panics or times out, and no cleanup runs.
func dieWithParent(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGTERM
}

func inNamespace(name string, f func() error) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, home.Close()) }()
	target, err := os.Open("/run/netns/" + name)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, target.Close()) }()
	if err := unix.Setns(int(target.Fd()), unix.CLONE_NEWNET); err != nil {
		return os.NewSyscallError("setns", err)
	}
	defer func() {
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
			panic("a thread cannot leave its network namespace: " + err.Error())
		}
	}()
	return f()
}

// cpuClock reads the clock that clock_getcpuclockid(3) names. It counts nanoseconds, where
// /proc counts hundredths of a second.
func cpuClock(pid int) (time.Duration, error) {
	const schedulerClock = 2
	var now unix.Timespec
	err := unix.ClockGettime(^int32(pid)<<3|schedulerClock, &now)
	return time.Duration(now.Nano()), err
}

// dropData cuts each incoming segment down to its header, which the kernel never goes below.
func dropData(fd int) error {
	keepOneByte := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: 1}
	return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: 1, Filter: &keepOneByte})
}
