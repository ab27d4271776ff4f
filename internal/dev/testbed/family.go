package testbed

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// Family is a proxy with the processes that its upgrades start. They share their outputs.
type Family struct {
	// PIDs has each process that has served, the oldest first.
	PIDs []int
	// First is the one that the test has started.
	First *Process
	// ConfigFile may be rewritten.
	ConfigFile string

	t                       T
	program, stdout, stderr string
}

// FamilyOptions describes its first process.
type FamilyOptions struct {
	Host Host
	// Config is the text of a YAML file, or with Piped of standard input.
	Config string
	Piped  bool
	// Wrapper is a command that runs the proxy's, and Env has further variables.
	Wrapper, Env []string
}

// StartFamily starts the first process, and waits until it serves.
func StartFamily(t T, options FamilyOptions) *Family {
	t.Helper()
	dir := t.TempDir()
	f := &Family{
		t: t, ConfigFile: WriteFile(t, "mqttwarden.yaml", options.Config),
		program: filepath.Join(dir, "mqttwarden"), stdout: filepath.Join(dir, "stdout"), stderr: filepath.Join(dir, "stderr"),
	}
	f.Install(Binary(t))
	if options.Piped {
		f.ConfigFile = "/dev/stdin"
	}
	args := slices.Concat(options.Wrapper, []string{f.program, "proxy", "--config", f.ConfigFile})
	cmd := options.Host.Command(t, args[0], args[1:]...)
	// A pipe would be closed when the first process ends.
	create := func(path string) *os.File {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		check(t, err)
		t.Cleanup(func() { check(t, file.Close()) })
		return file
	}
	cmd.Stdout, cmd.Stderr, cmd.Env = create(f.stdout), create(f.stderr), append(os.Environ(), options.Env...)
	if options.Piped {
		cmd.Stdin = strings.NewReader(options.Config)
	}
	f.First = StartCommand(t, cmd)
	f.PIDs = []int{f.First.PID()}
	t.Cleanup(func() {
		for _, match := range newPID.FindAllStringSubmatch(f.Log(), -1) {
			if pid, _ := strconv.Atoi(match[1]); !f.Ended(pid) {
				_ = signalTo(pid, syscall.SIGKILL) // it may have just ended
				Await(t, "the end of a new process", func() bool { return f.Ended(pid) })
			}
		}
		if log := f.Log(); t.Failed() {
			t.Logf("%s", log[max(0, len(log)-8000):])
		}
	})
	f.AwaitLog(`"message":"started"`, 1)
	return f
}

var newPID = regexp.MustCompile(`"new_pid":(\d+),"new_version"`)

// Install puts another program under the path by which the first was started.
func (f *Family) Install(program string) {
	f.t.Helper()
	check(f.t, os.Symlink(program, f.program+".new"))
	check(f.t, os.Rename(f.program+".new", f.program))
}

// InstallScript is Install for a shell script.
func (f *Family) InstallScript(script string) {
	f.t.Helper()
	path := WriteFile(f.t, "script", "#!/bin/sh\n"+script+"\n")
	check(f.t, os.Chmod(path, 0o700))
	f.Install(path)
}

// Newest returns the process that serves.
func (f *Family) Newest() int { return f.PIDs[len(f.PIDs)-1] }

// Signal sends a signal to the newest process.
func (f *Family) Signal(signal syscall.Signal) {
	f.t.Helper()
	check(f.t, signalTo(f.Newest(), signal))
}

// TryUpgrade sends SIGUSR2, and returns the log's line about the failure, or "" once a new process serves.
func (f *Family) TryUpgrade() (failure string) {
	f.t.Helper()
	seen := len(f.Log())
	f.Signal(upgradeSignal)
	Await(f.t, "the end of an upgrade", func() bool {
		log := f.Log()[seen:]
		if match := newPID.FindStringSubmatch(log); match != nil {
			pid, _ := strconv.Atoi(match[1])
			if !strings.Contains(log, `"pid":`+match[1]+",") {
				return false
			}
			f.PIDs = append(f.PIDs, pid)
			return true
		}
		failure = regexp.MustCompile(`.*the upgrade failed.*\n`).FindString(log)
		return failure != ""
	})
	return failure
}

// Upgrade is TryUpgrade that must succeed.
func (f *Family) Upgrade() {
	f.t.Helper()
	if failure := f.TryUpgrade(); failure != "" {
		f.t.Fatalf("%s", failure)
	}
}

// Ended reports whether a process of the family has. Nobody may be there to reap it, and another may have its pid.
func (f *Family) Ended(pid int) bool {
	if command, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline"); err == nil {
		return !strings.Contains(string(command), f.program)
	}
	return signalTo(pid, 0) != nil
}

// AwaitEnd waits until the processes have ended.
func (f *Family) AwaitEnd(pids ...int) {
	f.t.Helper()
	for _, pid := range pids {
		Await(f.t, "the end of process "+strconv.Itoa(pid), func() bool { return f.Ended(pid) })
	}
}

// Log returns what all have logged so far.
func (f *Family) Log() string { return f.read(f.stderr) }

// AwaitLog waits until the log holds the text n times or more.
func (f *Family) AwaitLog(text string, n int) {
	f.t.Helper()
	Await(f.t, "the log line "+text, func() bool { return strings.Count(f.Log(), text) >= n })
}

// Findings returns the findings that all have written so far.
func (f *Family) Findings() []Finding { return ParseFindings(f.t, f.read(f.stdout)) }

// Finish stops the newest process, waits for all to end, and returns their findings.
func (f *Family) Finish() []Finding {
	f.t.Helper()
	f.Signal(syscall.SIGTERM)
	f.AwaitEnd(f.PIDs...)
	return f.Findings()
}

func signalTo(pid int, signal syscall.Signal) error {
	process, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	defer func() { _ = process.Release() }()
	return process.Signal(signal)
}

func (f *Family) read(path string) string {
	text, err := os.ReadFile(path)
	check(f.t, err)
	return string(text)
}
