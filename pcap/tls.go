package pcap

import (
	"errors"

	"golang.org/x/crypto/cryptobyte"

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
	// After a gap, a record's number is found by trial. Each byte of a record earns trialsPerByte
	// bytes of trials, so that no capture can make them take long.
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
	// sawClientHello says that a ClientHello was read, and answered that the ServerHello to it was.
	sawClientHello, sawServerHello bool
	// failureCause says why nothing is decrypted, unless opened.
	failureCause omissionKind
	decrypted    bool
	// early is set while early data is announced, and its fate is open.
	early *earlyData
	// buffered is the size of the partial records, as counted in the Analyzer's held bytes.
	buffered int
}

type tlsHalf struct {
	// partial is the start of a record. skip counts what is left of one that a gap has spoilt.
	partial []byte
	skip    int
	// unframed says that the next byte may not start a record.
	unframed bool
	// encrypted says that TLS 1.2 has switched to its keys, and proven that they have fitted.
	encrypted, keysFit bool
	keys               *tlskeys.Keys
	// The next record has the number seq, or one up to slack higher.
	seq, maxMissed uint64
	failures       int
}

func newTLS(r flowInfo) *tlsStream {
	r.carriers |= overTLS
	return &tlsStream{flowInfo: r, inner: &classifier{flowInfo: r}, failureCause: encryptedFlows}
}

// isTLSRecord reports whether data starts with a record's header.
func isTLSRecord(data []byte) bool {
	return len(data) >= recordHeader && data[0] >= recordChangeCipher && data[0] <= recordData &&
		data[1] == 3 && data[2] <= 4 && be.Uint16(data[3:]) <= maxRecordBody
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
	// A record that finds no room is skipped.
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

func (t *tlsStream) gap(e event) {
	h := &t.half[e.from]
	left := h.skip
	if len(h.partial) >= recordHeader {
		left = recordSize(h.partial) - len(h.partial)
	}
	if h.partial, h.skip = nil, 0; e.lost > 0 && e.lost <= uint64(left) {
		h.skip = left - int(e.lost)
	} else {
		h.unframed = true
	}
	t.miss(e, 1+e.lost/minRecord)
}

// miss accounts for up to so many records that were not decrypted.
func (t *tlsStream) miss(e event, records uint64) {
	h := &t.half[e.from]
	if t.early != nil && e.from == t.client {
		t.endEarly(e, earlyUnknown)
	}
	h.maxMissed = min(h.maxMissed+records, maxMissedRecords)
	// Before any record has fitted, the next one's number shows whether data was lost.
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

func recordSize(header []byte) int { return recordHeader + int(be.Uint16(header[3:])) }

func (t *tlsStream) read(e event) {
	h := &t.half[e.from]
	skipped := min(h.skip, len(e.data))
	h.skip -= skipped
	for data := e.data[skipped:]; len(data) > 0; {
		if h.unframed {
			data = h.seek(data)
			continue
		}
		var record []byte
		switch record, data = h.assemble(data); {
		case h.unframed:
			h.failures++
			t.miss(e, 1)
		case record != nil:
			t.record(e, record)
		}
	}
}

// seek returns data from the first record's header on.
func (h *tlsHalf) seek(data []byte) []byte {
	at := 0
	for at < len(data) && !isTLSRecord(data[at:]) {
		at++
	}
	h.unframed, h.maxMissed = at == len(data), min(h.maxMissed+uint64(at+minRecord-1)/minRecord, maxMissedRecords)
	return data[at:]
}

// assemble takes bytes towards one record, and returns that once it is whole.
func (h *tlsHalf) assemble(data []byte) (record, rest []byte) {
	if h.partial == nil && isTLSRecord(data) && recordSize(data) <= len(data) {
		return data[:recordSize(data)], data[recordSize(data):]
	}
	if len(h.partial) < recordHeader {
		n := min(recordHeader-len(h.partial), len(data))
		if h.partial, data = append(h.partial, data[:n]...), data[n:]; len(h.partial) < recordHeader {
			return nil, data
		}
		if !isTLSRecord(h.partial) {
			h.partial, h.unframed = nil, true
			return nil, data
		}
	}
	n := min(recordSize(h.partial)-len(h.partial), len(data))
	if h.partial = append(h.partial, data[:n]...); len(h.partial) == recordSize(h.partial) {
		record, h.partial = h.partial, nil
	}
	return record, data[n:]
}

func (t *tlsStream) record(e event, record []byte) {
	h, kind, tls13 := &t.half[e.from], record[0], t.hello.TLS13()
	switch {
	case kind == recordChangeCipher:
		if !tls13 && t.sawServerHello {
			h.encrypted, h.keys, h.seq, h.maxMissed = true, nil, 0, 0
		}
	case kind == recordData && t.early != nil && e.from == t.client && t.readEarly(e, record):
	case kind == recordData && !t.sawServerHello && !h.keysFit:
		// This is early data with no secret, or the ServerHello was missed.
		h.failures++
		t.emit(e.gap(0))
	case kind == recordData, h.encrypted:
		h.encrypted = !tls13
		t.decrypt(e, record)
	case kind == recordHandshake:
		t.handshake(e.from, record[recordHeader:])
	}
}

func (t *tlsStream) decrypt(e event, record []byte) {
	h := &t.half[e.from]
	if h.keys == nil && h.failures <= maxFailures {
		t.derive(e.from)
	}
	kind, plain, ok := t.open(h, record)
	if !ok {
		h.failures++
		if h.keysFit || h.keys == nil || !t.hello.TLS13() || t.decrypted && h.failures > maxFailures {
			t.miss(e, 1)
		}
		if !t.hello.TLS13() && record[0] == recordData {
			t.reportMissedRecords(e.at)
		}
		return
	}
	first := uint64(1)
	if !t.hello.TLS13() {
		first++ // Its Finished is the first.
	}
	if !h.keysFit && h.seq > first {
		t.emit(e.gap(0))
	}
	h.keysFit, t.decrypted, h.failures = true, true, 0
	switch {
	case kind == recordData && len(plain) > 0:
		t.emit(e.carrying(plain, false))
	case kind == recordHandshake:
		t.handshake(e.from, plain)
	}
}

// derive looks for a direction's keys, and notes what to blame if they open nothing.
func (t *tlsStream) derive(from direction) {
	keys, err := t.env.tls.keys.Derive(&t.hello, from == t.client)
	t.half[from].keys = keys
	switch {
	case err == nil:
		t.failureCause = wrongKeyFlows
	case errors.Is(err, tlskeys.ErrNoSecret):
		t.failureCause = encryptedFlows
	default:
		t.failureCause = unsupportedFlows
	}
}

// open decrypts a record under the first number that fits.
func (t *tlsStream) open(h *tlsHalf, record []byte) (kind byte, plain []byte, ok bool) {
	if h.keys == nil || h.failures > maxFailures {
		return 0, nil, false
	}
	tls := &t.env.tls
	tls.trialBytes = min(tls.trialBytes+trialsPerByte*(len(record)+trialOverhead), initialTrialBytes)
	for seq := h.seq; seq <= h.seq+h.maxMissed && (seq == h.seq || tls.trialBytes > 0); seq++ {
		if kind, plain, ok = h.keys.Open(tls.plainBuffer(), seq, record); ok {
			h.seq, h.maxMissed = seq+1, 0
			return kind, plain, true
		}
		tls.trialBytes -= len(record) + trialOverhead
	}
	return 0, nil, false
}

// handshake reads the messages that start in a record. Those of use here are short, and whole in one.
func (t *tlsStream) handshake(from direction, messages cryptobyte.String) {
	const bodyAt, randomAt = 4, 6
	h := &t.half[from]
	if from == t.client && len(messages) >= randomAt+32 && messages[0] == clientHello && (!t.sawClientHello || h.encrypted) {
		if !t.sawClientHello && tlskeys.OffersEarlyData(messages[bodyAt:]) {
			t.early = new(earlyData)
		}
		t.hello.ClientRandom, t.sawClientHello, t.sawServerHello = [32]byte(messages[randomAt:]), true, false
		return
	}
	var kind uint8
	var body cryptobyte.String
	for messages.ReadUint8(&kind) && messages.ReadUint24LengthPrefixed(&body) {
		switch {
		case kind == serverHello && from != t.client && t.sawClientHello && !t.sawServerHello:
			t.sawServerHello = t.hello.ReadServerHello(body)
		case kind == keyUpdate && h.keysFit && t.hello.TLS13():
			h.keys, h.seq = h.keys.Updated(), 0
			return // What follows is under the new keys, so in another record.
		}
	}
}
