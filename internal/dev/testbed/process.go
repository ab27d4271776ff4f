package testbed

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Process is a running program.
type Process struct {
	t              T
	cmd            *exec.Cmd
	stdout, stderr Buffer
	exited         chan struct{}
}

// Start runs a program on this machine until the test ends.
func Start(t T, program string, args ...string) *Process {
	t.Helper()
	return Local.Start(t, program, args...)
}

// Run runs a program on this machine to its end, and returns its standard output. It must exit 0.
func Run(t T, program string, args ...string) string {
	t.Helper()
	return Local.Run(t, program, args...)
}

// StartCommand starts cmd, and stops it when the test ends. It records each output that cmd leaves
// unset, and logs the end of it if the test has failed.
func StartCommand(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, exited: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	cmd.Env = withOwnState(t, cmd.Environ())
	cmd.WaitDelay = 5 * time.Second
	dieWithParent(cmd)
	check(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // The exit status says it all.
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Stop()
		if t.Failed() && p.Output() != "" {
			t.Logf("%s", p.describe())
		}
	})
	return p
}

// realState holds the variables by which this machine's user would tell a proxy where to keep its spool.
var realState = []string{"STATE_DIRECTORY=" + os.Getenv("STATE_DIRECTORY"), "XDG_STATE_HOME=" + os.Getenv("XDG_STATE_HOME")}

// withOwnState gives a program an empty state folder, unless the test has chosen one.
func withOwnState(t T, environ []string) []string {
	chosen := slices.DeleteFunc(environ, func(entry string) bool { return slices.Contains(realState, entry) })
	return append([]string{"XDG_STATE_HOME=" + t.TempDir()}, chosen...)
}

// PID returns the process identifier.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Stdout returns what the program has written to standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns what the program has written to standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Output returns Stdout followed by Stderr.
func (p *Process) Output() string { return p.Stdout() + p.Stderr() }

// Exited reports whether the program has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Signal sends a signal.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	check(p.t, p.cmd.Process.Signal(signal))
}

// Wait waits for the program to end by itself, and returns its exit status.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.t.Fatalf("waited %s for the end of %s", Patience, p.cmd)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM, then SIGKILL if need be, and returns the exit status: -1 for death by a signal.
func (p *Process) Stop() int {
	if p.cmd.Process.Signal(syscall.SIGTERM) == nil {
		select {
		case <-p.exited:
		case <-time.After(15 * time.Second):
		}
	}
	p.Kill()
	return p.cmd.ProcessState.ExitCode()
}

// Kill ends the program as a crash would.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It may have ended already.
	<-p.exited
}

// AwaitLog waits until either output holds the text.
func (p *Process) AwaitLog(text string) {
	p.t.Helper()
	p.AwaitLogCount(text, 1)
}

// AwaitLogCount waits until the outputs hold the text n times or more.
func (p *Process) AwaitLogCount(text string, n int) {
	p.t.Helper()
	p.await("the output "+text, func() bool { return strings.Count(p.Output(), text) >= n })
}

// AwaitPort waits until addr accepts a connection from a host.
func (p *Process) AwaitPort(from Host, addr string) {
	p.t.Helper()
	p.await("a listener on "+addr, func() bool { return from.accepts(addr) })
}

// await is Await that fails at once if the program ends first.
func (p *Process) await(what string, done func() bool) {
	p.t.Helper()
	Await(p.t, what, func() bool {
		exited := p.Exited()
		if done() {
			return true
		}
		if exited {
			p.t.Fatalf("%s ended (%s) during the wait for %s", p.cmd, p.cmd.ProcessState, what)
		}
		return false
	})
}

func (p *Process) describe() string {
	const keep = 3000
	tail := func(text string) string { return text[max(0, len(text)-keep):] }
	return p.cmd.String() + "\n" + tail(p.Stdout()) + tail(p.Stderr())
}
