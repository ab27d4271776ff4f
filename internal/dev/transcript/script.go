// Package transcript reads .mqtt scripts, which list a conversation and the findings it must earn,
// and plays them through a rules.Engine with fake time. rules/testdata/README.md gives the syntax.
package transcript

import (
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/rules"
)

// Script is one conversation, on one or more connections.
type Script struct {
	Name  string
	Steps []Step
	// Policy has the Mode of the runs that may kill.
	Policy rules.Policy
	Limits rules.Limits
	// Replay says that only the run that kills is played, and that it goes on after a kill.
	Replay bool
	// Spares names the rules to which this script is a legal near miss.
	Spares []string
	// Origins holds the connections that do not come from the default address and listener.
	Origins map[int]Origin
}

// Origin says where a connection comes from.
type Origin struct {
	Addr     netip.Addr
	Listener string
}

// Kind says what a Step does.
type Kind uint8

// The kinds of step.
const (
	// Send passes Data from a side.
	Send Kind = iota
	// Wait lets Duration pass.
	Wait
	// Close ends the connection, starting from a side.
	Close
	// Abandon drops the connection with no close seen, as at the end of a capture.
	Abandon
	// Capture turns the observer On or off.
	Capture
	// Downlink turns the delivery of the broker's bytes On or off.
	Downlink
	// Reading turns the reading from a side On or off, as back-pressure does.
	Reading
	// Carrier reports a WebSocket Fault by a side.
	Carrier
	// Assume gives the Version of a connection whose CONNECT was not seen.
	Assume
)

// Step is one line of a Script, with the expectations that follow it.
type Step struct {
	Kind Kind
	Line int
	// Conn numbers the connection, from 1.
	Conn int
	From rules.Side
	// Name is the packet's type, or "raw".
	Name     string
	Version  decode.Version
	Data     []byte
	Duration time.Duration
	On       bool
	Fault    rules.CarrierFault
	Expects  []Expect
}

// Expects returns the expectations of all steps, in order.
func (s *Script) Expects() []Expect {
	var all []Expect
	for i := range s.Steps {
		all = append(all, s.Steps[i].Expects...)
	}
	return all
}

// captureOnly reports whether the script has a capture gap, which no proxy can have.
func (s *Script) captureOnly() bool {
	for i := range s.Steps {
		if s.Steps[i].Kind == Capture {
			return true
		}
	}
	return false
}

var longLoop = regexp.MustCompile(`(?m)^for 1 \d{5}`)

// Load reads the scripts of one .mqtt file, or of all those under a directory. Under the race detector it
// passes over a file with a loop of 10,000 rounds, which takes seconds there.
func Load(root string) ([]*Script, error) {
	var all []*Script
	err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".mqtt" {
			return err
		}
		source, err := os.ReadFile(path)
		if err != nil || race.Enabled && longLoop.Match(source) {
			return err
		}
		name := filepath.Base(filepath.Dir(path)) + "/" + strings.TrimSuffix(filepath.Base(path), ".mqtt")
		scripts, err := Parse(name, string(source))
		all = append(all, scripts...)
		return err
	})
	if err == nil && len(all) == 0 {
		err = fmt.Errorf("no .mqtt script in %s", root)
	}
	return all, err
}
