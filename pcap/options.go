package pcap

import (
	"io"

	"github.com/mqttwarden/mqttwarden/rules"
)

// Options configures an Analyzer.
type Options struct {
	// Rules configures the engine, and its Report receives the findings. DryRun, Edits, OneCaller and
	// Locate are set by the Analyzer: kills and repairs are only marked.
	Rules  rules.Options
	Limits Limits
	// BrokerName says that all broker addresses in the capture are those of one broker. Without it, a
	// session that is resumed at another address gives only suspected findings.
	BrokerName string
	// KeyLog holds TLS secrets in the format of SSLKEYLOGFILE. It is read to its end whenever a
	// secret is missing, so a file may grow meanwhile. The secrets inside a pcapng need no option.
	KeyLog io.Reader
	// Warn is told of input that was passed over, such as the end of a file that is cut short.
	Warn func(message string)
	// Progress is told now and then how many bytes of the files are read. Pipes do not count.
	Progress func(done, total int64)
}

// Limits bounds the memory that a capture can take. A zero field takes its value from DefaultLimits.
// The Summary says when one was reached.
type Limits struct {
	// Connections bounds the open MQTT connections. The longest silent is closed first.
	Connections int
	// OtherFlows bounds the TCP flows that are not known to be MQTT, or have ended.
	OtherFlows int
	// HeldBytes bounds all the bytes that wait, behind a hole or for a packet boundary.
	HeldBytes int
}

// DefaultLimits returns the limits that apply where none is set.
func DefaultLimits() Limits {
	return Limits{Connections: 1_000_000, OtherFlows: 32_768, HeldBytes: 32 << 20}
}
