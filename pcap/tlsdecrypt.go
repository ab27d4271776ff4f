package pcap

import (
	"errors"

	"golang.org/x/crypto/cryptobyte"

	"github.com/mqttwarden/mqttwarden/internal/capture/tlskeys"
)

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
		first++ // In TLS 1.2, Finished is the first record under these keys.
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

// derive looks for a direction's keys, and notes the cause to report if nothing is ever decrypted.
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
