package pcap

import (
	"cmp"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/capture"
	"github.com/mqttwarden/mqttwarden/internal/capture/dissect"
	"github.com/mqttwarden/mqttwarden/internal/capture/tlskeys"
	"github.com/mqttwarden/mqttwarden/rules"
)

// Analyzer judges one capture, which may come in several parts. Its callbacks run during its
// methods, on their goroutine. It is not safe for concurrent use.
type Analyzer struct {
	options Options

	// A frame passes these in turn. latest is reused for each.
	dissector dissect.Dissector
	latest    frame
	window    reorderWindow
	flows     flowTable
	layers    layerEnv

	clock captureClock
	held  heldBytes
	// fileStart is the time of the first frame of the latest file.
	fileStart int64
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
	a := &Analyzer{options: options, tally: newTally()}
	brokers := brokerSet{}
	a.held = heldBytes{limit: limits.HeldBytes, tally: &a.tally}
	a.window = reorderWindow{flows: &a.flows, clock: &a.clock, byPath: map[dissect.Path]*pathQueue{}}
	a.flows.tcpEnv = tcpEnv{
		tally: &a.tally, held: &a.held, clock: &a.clock, brokers: brokers, limits: *limits, firstLayer: a.layers.firstLayer,
	}
	a.flows.byPath = map[dissect.Path]*flow{}
	a.layers = layerEnv{
		tally: &a.tally, held: &a.held, brokers: brokers,
		tls:  tlsEnv{keys: tlskeys.NewLog(options.KeyLog, a.warn), trialBytes: initialTrialBytes},
		mqtt: mqttEnv{brokerName: options.BrokerName, clock: &a.clock, clients: map[string][]*mqttStream{}},
	}
	a.setTimeouts(fileTimeouts)

	engine := &a.options.Rules
	engine.DryRun, engine.Edits, engine.OneCaller, engine.Locate = true, false, true, a.locate
	engine.Report = func(finding rules.Finding) {
		if a.summary.Findings += uint64(finding.Faults()); options.Rules.Report != nil {
			options.Rules.Report(finding)
		}
	}
	var err error
	if a.layers.mqtt.engine, err = rules.New(*engine); err != nil {
		return nil, err
	}
	return a, nil
}

func (a *Analyzer) setTimeouts(t timeouts) { a.window.maxWait, a.flows.timeouts = t.reorder, t }

// Close ends the capture, reports the findings that still waited for later frames, and returns the
// Summary. No wait runs on past the last frame. Only Close may be called again.
func (a *Analyzer) Close() Summary {
	if a.layers.mqtt.engine != nil {
		a.endCapture()
		a.layers.mqtt.engine = nil
	}
	return a.summarize()
}

func (a *Analyzer) endCapture() {
	a.window.drain(true)
	a.flows.closeAll()
	a.omitted[unjoinedFragments].count = a.dissector.Flush()
	a.addEngine(a.layers.mqtt.engine.Stats())
}

// startOver begins a capture that has nothing to do with the one before.
func (a *Analyzer) startOver() {
	a.endCapture()
	a.clock.maybeMissedUntil, a.clock.missedUntil = 0, 0
	if engine, err := rules.New(a.options.Rules); err == nil { // New has accepted these options.
		a.layers.mqtt.engine = engine
	}
}

// pause says that nothing was captured from the latest frame until a time.
func (a *Analyzer) pause(until int64) {
	const surelyStopped = int64(5 * time.Minute)
	a.window.drain(true)
	a.flows.tickBeforePause(a.clock.frame)
	if a.clock.maybeMissedUntil = until; until-a.clock.frame > surelyStopped {
		a.clock.missedUntil = until
	}
}

// frame dissects a frame, and judges it.
func (a *Analyzer) frame(captured *capture.Frame, number uint64) {
	a.latest.set(&a.dissector, captured, number)
	a.judge(&a.latest)
}

func (a *Analyzer) judge(f *frame) {
	a.clock.frame = f.at.time
	a.countFrame(f)
	if f.content == dissect.Fragment {
		f.join(&a.dissector)
	}
	a.contents[f.content]++
	switch {
	case f.content == dissect.TCP:
		if f.Missing > 0 {
			a.omitBytes(truncatedFrames, uint64(f.Missing))
		}
		a.window.offer(&f.segment)
		return
	case f.content == dissect.UnknownLink:
		a.countLink(f.link)
	case f.content == dissect.Unreadable && f.cut > 0:
		a.omitBytes(truncatedFrames, uint64(f.cut))
	case f.content == dissect.Unreadable:
		a.omit(unreadableFrames, 1)
	}
	a.passTime()
}

// passTime runs what is due when the clock has moved without a TCP segment.
func (a *Analyzer) passTime() {
	if a.window.drainOverdue() {
		a.flows.runDue(a.clock.frame)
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
