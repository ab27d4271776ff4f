package pcap

import (
	"cmp"
	"io"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/capture"
	"github.com/mqttwarden/mqttwarden/internal/capture/dissect"
	"github.com/mqttwarden/mqttwarden/internal/capture/tlskeys"
	"github.com/mqttwarden/mqttwarden/rules"
)

// Options configures an Analyzer.
type Options struct {
	// Rules configures the engine, and its Report receives the findings. DryRun and Locate are set
	// by the Analyzer.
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

// timeouts holds the waits that differ between a file and a live interface, in nanoseconds.
type timeouts struct {
	// reorder is how far ahead to look for bytes that an ACK has vouched for.
	reorder int64
	// silence is how long a silent connection waits for a packet boundary to show.
	silence int64
	// live runs its timers then too. In a file they wait for its next segment, which may show that
	// the answer was only missed by the capture.
	live bool
	// sweep is the time between two looks at the silent connections.
	sweep int64
}

var fileTimeouts = timeouts{reorder: int64(5 * time.Second), silence: int64(2 * time.Minute), sweep: int64(10 * time.Second)}

// Analyzer judges one capture, which may come in several parts. Its callbacks run during its
// methods, on their goroutine. It is not safe for concurrent use.
type Analyzer struct {
	options  Options
	timeouts timeouts
	engine   *rules.Engine

	dissector dissect.Dissector
	// segment is reused for each frame.
	segment segment
	window  reorderWindow
	flows   flowTable
	keys    *tlskeys.Log
	// trialBytes is how much may still be decrypted in vain.
	trialBytes int
	// brokers holds the endpoints known to speak MQTT.
	brokers map[service]struct{}
	// clients holds the latest connections of each client identifier, oldest first.
	clients map[string][]*mqttStream
	// reconnects holds the flows whose client has connected again.
	reconnects []reconnect
	// held counts the bytes under Limits.HeldBytes.
	held int
	// searchWork adds up what the flows have spent of their allowances.
	searchWork uint64
	// unmasked and decrypted are reused for each chunk.
	unmasked, decrypted []byte

	// now is the time of the latest frame, and fileStart that of the latest file's first.
	now, fileStart int64
	// Frames may have been missed before these times: quietUntil perhaps, blindUntil surely.
	maybeMissedUntil, missedUntil int64
	// unrelated says that the next file does not continue the latest.
	unrelated bool

	tally
}

// New returns an Analyzer, or the error of rules.New. The caller must Close it.
func New(options Options) (*Analyzer, error) {
	defaults, limits := DefaultLimits(), &options.Limits
	limits.Connections = cmp.Or(max(limits.Connections, 0), defaults.Connections)
	limits.OtherFlows = cmp.Or(max(limits.OtherFlows, 0), defaults.OtherFlows)
	limits.HeldBytes = cmp.Or(max(limits.HeldBytes, 0), defaults.HeldBytes)
	a := &Analyzer{options: options, timeouts: fileTimeouts, tally: newTally()}
	a.keys, a.trialBytes = tlskeys.NewLog(options.KeyLog, a.warn), initialTrialBytes
	a.flows.byPath, a.window.byPath = map[dissect.Path]*flow{}, map[dissect.Path]*pathQueue{}
	a.brokers, a.clients = map[service]struct{}{}, map[string][]*mqttStream{}

	engine := &a.options.Rules
	engine.DryRun, engine.Locate = true, a.locate
	engine.Report = func(finding rules.Finding) {
		if a.summary.Findings += uint64(finding.Faults()); options.Rules.Report != nil {
			options.Rules.Report(finding)
		}
	}
	var err error
	if a.engine, err = rules.New(*engine); err != nil {
		return nil, err
	}
	return a, nil
}

// Close ends the capture, reports the findings that still waited for later frames, and returns the
// Summary. No wait runs on past the last frame. Only Close may be called again.
func (a *Analyzer) Close() Summary {
	if a.engine != nil {
		a.endCapture()
		a.engine = nil
	}
	return a.summarize()
}

func (a *Analyzer) endCapture() {
	a.drain(true)
	a.closeFlows()
	a.omitted[unjoinedFragments].count = a.dissector.Flush()
	a.addEngine(a.engine.Stats())
}

// startOver begins a capture that has nothing to do with the one before.
func (a *Analyzer) startOver() {
	a.endCapture()
	a.maybeMissedUntil, a.missedUntil = 0, 0
	if engine, err := rules.New(a.options.Rules); err == nil { // New has accepted these options.
		a.engine = engine
	}
}

// pause says that nothing was captured from the latest frame until a time.
func (a *Analyzer) pause(until int64) {
	const surelyStopped = int64(5 * time.Minute)
	a.drain(true)
	// The flows that were silent before the last pause have no timer to run.
	var first *flow
	for f := a.flows.mqtt.newest; f != nil && f.last.time >= a.maybeMissedUntil; f = f.older {
		first = f
	}
	for f := first; f != nil; f = f.newer {
		f.tickSilent(a.now)
	}
	if a.maybeMissedUntil = until; until-a.now > surelyStopped {
		a.missedUntil = until
	}
}

func (a *Analyzer) frame(f *capture.Frame, number uint64) {
	a.now = f.Time
	a.countFrame(f)
	found := a.dissector.Dissect(f, &a.segment.Segment)
	a.contents[found]++
	switch {
	case found == dissect.TCP:
		s := &a.segment
		s.at, s.guessed = moment{f.Time, number}, f.Doubtful
		if s.Missing > 0 {
			a.omitBytes(truncatedFrames, uint64(s.Missing))
		}
		a.offer(s)
		return
	case found == dissect.UnknownLink:
		a.countLink(f.Link)
	case found == dissect.Unreadable && f.Missing > 0:
		a.omitBytes(truncatedFrames, uint64(f.Missing))
	case found == dissect.Unreadable:
		a.omit(unreadableFrames, 1)
	}
	a.passTime()
}

// passTime acts on a.now when no segment came with it.
func (a *Analyzer) passTime() {
	if a.window.head != nil && a.overdue() {
		a.drain(false)
	}
	if a.window.head == nil {
		a.runDue(a.now)
	}
}

func (a *Analyzer) locate(frame uint64) (file string, number uint64) {
	if index := frame >> frameBits; index < uint64(len(a.summary.Files)) {
		file = a.summary.Files[index]
	}
	return file, frame & (1<<frameBits - 1)
}

func (a *Analyzer) warn(message string) {
	if a.options.Warn != nil {
		a.options.Warn(message)
	}
}

// overBudget reports whether more bytes wait than may.
func (a *Analyzer) overBudget() bool {
	if a.held <= a.options.Limits.HeldBytes {
		return false
	}
	a.omit(heldBytesLimit, 1)
	return true
}
