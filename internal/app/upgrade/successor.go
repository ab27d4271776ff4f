package upgrade

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/mqttwarden/mqttwarden/proxy"
)

// The new process finds its link under the descriptor that this variable names, and the sockets behind it.
const (
	linkVariable   = "MQTTWARDEN_UPGRADE_LINK"
	linkDescriptor = 3
)

// Command is how a process was started.
type Command struct {
	Path string
	Args []string
}

// OwnCommand returns that of this process. Call it at the start. The path is the one that was given, with no
// link resolved, so it leads to whatever a package or a changed link has put there since.
func OwnCommand() Command {
	running, _ := os.Executable() // without it, starting the new process fails and says so
	own := Command{Path: running, Args: os.Args[1:]}
	if given, err := exec.LookPath(os.Args[0]); err == nil && sameFile(given, running) {
		if given, err = filepath.Abs(given); err == nil {
			own.Path = given
		}
	}
	return own
}

func sameFile(a, b string) bool {
	first, _ := os.Stat(a)
	second, _ := os.Stat(b)
	return first != nil && second != nil && os.SameFile(first, second)
}

// Successor is the new process, as the old one sees it.
type Successor struct {
	*Link[FromOld, FromNew]
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start runs the command with this process's variables and standard files, and copies of the sockets. admin may
// be nil. The caller still owns the files, and next sends the Offer.
func Start(command Command, listeners []proxy.Socket, admin *os.File) (*Successor, error) {
	if err := checkSupervisor(); err != nil {
		return nil, err
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer func() { _ = theirs.Close() }()
	cmd := &exec.Cmd{
		Path: command.Path, Args: slices.Concat([]string{command.Path}, command.Args),
		Env:   append(os.Environ(), linkVariable+"="+strconv.Itoa(linkDescriptor)),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, ExtraFiles: []*os.File{theirs}, SysProcAttr: attributes(),
	}
	for _, socket := range listeners {
		cmd.ExtraFiles = append(cmd.ExtraFiles, socket.File)
	}
	if admin != nil {
		cmd.ExtraFiles = append(cmd.ExtraFiles, admin)
	}
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot start the new process: %w", err), ours.Close())
	}
	s := &Successor{Link: newLink[FromOld, FromNew](ours), cmd: cmd, exited: make(chan struct{})}
	if isChild() {
		go func() {
			_ = cmd.Wait() // Abandon reads the status
			close(s.exited)
		}()
	} else {
		close(s.exited)
	}
	return s, nil
}

// PID returns its process identifier.
func (s *Successor) PID() int { return s.cmd.Process.Pid }

// Offer sends the first message, and waits for the answer.
func (s *Successor) Offer(offer Offer) (*Ready, error) {
	offer.Protocol, offer.PID = protocol, os.Getpid()
	// One that has failed early has said why, and that can still be read.
	unsent := s.encode(&offer)
	switch answer, err := s.Receive(); {
	case answer.Failed != "":
		return nil, errors.New(answer.Failed)
	case answer.Ready == nil:
		return nil, errors.Join(ErrSilent, err, unsent)
	default:
		return answer.Ready, nil
	}
}

// ErrSilent is wrapped by the error for a new process that has not said what is wrong.
var ErrSilent = errors.New("the new process did not answer")

// Abandon ends a new process that has not taken over. It returns the cause, with all that is known of it.
func (s *Successor) Abandon(cause error) error {
	hung := errors.Is(cause, os.ErrDeadlineExceeded)
	if s.Close(); !hung {
		// With the link gone it ends by itself, and leaves a store in good order.
		select {
		case <-s.exited:
		case <-time.After(2 * time.Second):
		}
	}
	_ = s.cmd.Process.Kill() // it may have ended
	select {
	case <-s.exited:
	case <-time.After(time.Second):
		hung = true
	}
	switch {
	case !errors.Is(cause, ErrSilent):
		return cause
	case hung:
		return errors.New("the new process did not get ready in time, and was killed")
	case s.cmd.ProcessState != nil:
		return fmt.Errorf("the new process ended before it took over: %s", s.cmd.ProcessState)
	default:
		return errors.New("the new process ended before it took over")
	}
}
