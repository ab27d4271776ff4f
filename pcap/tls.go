package pcap

import (
	"github.com/mqttwarden/mqttwarden/internal/capture/tlskeys"
)

const (
	recordHeader = tlskeys.RecordHeader
	// maxRecordBody is that of TLS 1.2, and minRecord the size of the smallest encrypted record.
	maxRecordBody = 16384 + 2048
	minRecord     = 14
	// maxFailures bounds the records in a row that a direction is tried on in vain. A TLS 1.3
	// handshake fails too, since only the keys of the application data are used.
	maxFailures      = 64
	maxMissedRecords = 1 << 16
	// After a gap, a record's sequence number is found by trying each. Each byte of a record allows
	// trialsPerByte more bytes of trials, so that their time stays linear in the size of the capture.
	initialTrialBytes = 256 << 20
	trialsPerByte     = 32
	// trialOverhead is what a trial costs beside the record's bytes.
	trialOverhead = 128
)

// The record types.
const (
	recordChangeCipher = 20
	recordHandshake    = 22
	recordData         = 23
)

// The handshake types.
const (
	clientHello    = 1
	serverHello    = 2
	endOfEarlyData = 5
	keyUpdate      = 24
)

// tlsStream decrypts a flow, if its secrets are known.
type tlsStream struct {
	flowInfo
	inner stream
	hello tlskeys.Hello
	half  [2]tlsHalf
	// sawServerHello says that the answer to the latest ClientHello was read.
	sawClientHello, sawServerHello bool
	// decrypted says that a record was decrypted. If none ever is, the flow is counted under failureCause.
	failureCause omissionKind
	decrypted    bool
	// early is set from a ClientHello that offers early data until the server is known to have accepted or
	// rejected it.
	early *earlyData
	// buffered is the size of the partial records, as counted in heldBytes.
	buffered int
}

type tlsHalf struct {
	// partial is the start of a record. skip counts what is left of one that a gap has spoilt.
	partial []byte
	skip    int
	// unframed says that the next byte may not start a record.
	unframed bool
	// encrypted says that TLS 1.2 has switched to its keys, and keysFit that they have decrypted a record.
	encrypted, keysFit bool
	keys               *tlskeys.Keys
	// The next record has the number seq, or one up to maxMissed higher.
	seq, maxMissed uint64
	failures       int
}

func newTLS(r flowInfo) *tlsStream {
	r.carriers |= overTLS
	return &tlsStream{flowInfo: r, inner: &classifier{flowInfo: r}, failureCause: encryptedFlows}
}

func (t *tlsStream) emit(e event) {
	if t.early != nil {
		t.holdEarly(e)
	} else if t.inner != nil {
		t.inner = t.inner.handle(e)
	}
}

func (t *tlsStream) handle(e event) stream {
	held, h := t.env.held, &t.half[e.from]
	next := t.apply(e)
	held.used -= t.buffered
	if t.buffered = 0; next == nil || e.kind == closeEvent {
		return next
	}
	// A partial record that exceeds the limit on held bytes is skipped.
	if len(h.partial) > recordHeader && e.kind == dataEvent && held.exceeded() {
		h.partial, h.skip = nil, recordSize(h.partial)-len(h.partial)
		t.miss(e, 1)
	}
	t.buffered = cap(t.half[0].partial) + cap(t.half[1].partial)
	held.used += t.buffered
	return next
}

func (t *tlsStream) apply(e event) stream {
	switch e.kind {
	case dataEvent:
		t.read(e)
	case gapEvent:
		t.gap(e)
	case closeEvent:
		if !t.decrypted {
			return t.giveUp(e)
		}
		t.emit(e)
	default:
		t.reportMissedRecords(e.at)
		t.emit(e)
	}
	switch {
	case !t.decrypted && max(t.half[0].failures, t.half[1].failures) > maxFailures:
		return t.giveUp(e)
	case t.inner == nil:
		return nil
	}
	return t
}

func (t *tlsStream) giveUp(e event) stream {
	t.env.tally.omit(t.failureCause, 1)
	t.emit(event{kind: closeEvent, at: e.at})
	return nil
}

// miss notes that up to so many records were not decrypted.
func (t *tlsStream) miss(e event, records uint64) {
	h := &t.half[e.from]
	if t.early != nil && e.from == t.client {
		t.endEarly(e, earlyUnknown)
	}
	h.maxMissed = min(h.maxMissed+records, maxMissedRecords)
	// Until the keys fit, a missed record may be one of the handshake. The number of the first that is
	// decrypted shows whether data was lost.
	if h.keysFit || t.decrypted && h.failures > maxFailures || !t.tcp.half[e.from].seen {
		t.emit(e.gap(0))
	}
}

// reportMissedRecords reports a gap in a direction that has missed records, and has had none since to show
// whether they held data.
func (t *tlsStream) reportMissedRecords(at moment) {
	for from := range direction(2) {
		if h := &t.half[from]; t.decrypted && !h.keysFit && h.maxMissed > 0 {
			t.emit(event{kind: gapEvent, from: from, at: at})
		}
	}
}
