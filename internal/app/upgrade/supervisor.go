package upgrade

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/coreos/go-systemd/v22/daemon"
)

// checkSupervisor refuses where the end of this process would be the end of the new one.
func checkSupervisor() error {
	switch {
	case os.Getpid() == 1:
		return errors.New("this is process 1, whose end would stop the container and the new process with it: replace the container instead")
	case os.Getenv("SYSTEMD_EXEC_PID") == strconv.Itoa(os.Getpid()) && !notifiesSystemd():
		return errors.New("systemd would stop the new process when this one ends: give the unit Type=notify, and restart it once")
	}
	return nil
}

func notifiesSystemd() bool { return os.Getenv("NOTIFY_SOCKET") != "" }

// The package's postinst reads the status. Its first word says that the process can be upgraded, and any other
// change that an upgrade has failed.
func status(version string) string { return "STATUS=serving with version " + version }

// NotifyReady tells systemd, if it listens, that a proxy has started.
func NotifyReady(version string) error { return notify(daemon.SdNotifyReady, status(version)) }

// NotifySuccessor makes the new process the main one of the service.
func NotifySuccessor(pid int, version string) error {
	return notify(fmt.Sprint("MAINPID=", pid), status(version))
}

// NotifyFailure shows in "systemctl status" why an upgrade has failed.
func NotifyFailure(version string, failures uint64, cause error) error {
	line, _, _ := strings.Cut(strings.ToValidUTF8(cause.Error(), "?"), "\n")
	return notify(fmt.Sprintf("%s; failed upgrade %d: %.500s", status(version), failures, line))
}

func notify(lines ...string) error {
	_, err := daemon.SdNotify(false, strings.Join(lines, "\n"))
	return err
}
