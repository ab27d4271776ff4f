// Package upgrade starts the proxy's binary anew, and links the old process to the new one for as long as both
// run. Package node decides what they say.
//
//	old: Offer                     new: starts all but accepting, then Ready or Failed
//	old: Sessions, pauses, Commit  new: accepts, then Serving
//
// Up to here the old process has given up nothing, and goes on if the new one fails. It then sends SpoolLeft,
// its devices and DatabaseLeft, and its findings, activity and sessions as they come. A process that is upgraded
// in its turn passes on what its own predecessor sends.
//
// The two are different releases. Messages are gobs, so a field may be added, and one that is unknown is skipped.
package upgrade

import (
	"time"

	"github.com/mqttwarden/mqttwarden/internal/app/fleet"
	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/rules"
)

// protocol changes only if a release can no longer take over from the one before.
const protocol = 1

// Offer is what the new process needs to start.
type Offer struct {
	Protocol int
	PID      int
	// Listeners has the addresses of the sockets that follow the link, and Admin that of one more, if it is set.
	Listeners []string
	Admin     string
	Config    ConfigFile
	// Spool is the folder of the default spool, if the old process has that.
	Spool string
	// HasSessions says that they are in the old process and not in a store. Seed and Scopes go with them.
	HasSessions bool
	Seed        uint64
	Scopes      []string
	// FilledLists names the lists that hold a name.
	FilledLists []string
}

// ConfigFile is what the old process has read.
type ConfigFile struct {
	// HasText says that it was not empty.
	HasText bool
	// Piped says that it cannot be read again, and Text is set only then.
	Piped bool
	Text  string
}

// FromOld is a message to the new process. One field is set.
type FromOld struct {
	Sessions []rules.SessionState
	Commit   *Commit

	SpoolLeft    bool
	Devices      []devices.Device
	DevicesSent  bool
	DatabaseLeft *fleet.Saved

	Finding  *rules.Finding
	Activity *rules.Activity
	// Processes has the sender and those before it.
	Processes []Process
	// Reload passes on a SIGHUP.
	Reload  bool
	Goodbye bool
}

// Commit tells the new process to accept.
type Commit struct {
	// Reload says that a SIGHUP came while it started, so its settings may be out of date.
	Reload bool
}

// Process is an old one, as /status shows it.
type Process struct {
	PID         int    `json:"pid"`
	Version     string `json:"version"`
	Connections int    `json:"connections"`
	DryRun      bool   `json:"dry_run"`
}

// FromNew is a message to the old process. One field is set.
type FromNew struct {
	Ready   *Ready
	Failed  string
	Serving bool
	Follow  *Follow
	Stop    *Stop
}

// Ready says that the new process can accept, and what it has a use for.
type Ready struct {
	Version                                 string
	WantsSessions, WantsDevices, WantsSpool bool
	// Database is the path of its own, if it has one.
	Database string
}

// Follow says that the new process has read the settings. It carries the emergency stop, since an older release
// may not be able to read the file any more.
type Follow struct{ DryRun bool }

// Stop passes on a SIGTERM. One with no drain also ends a drain that has begun.
type Stop struct{ Drain time.Duration }
