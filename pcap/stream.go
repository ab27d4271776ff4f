package pcap

import (
	"encoding/binary"

	"github.com/mqttwarden/mqttwarden/rules"
)

var be = binary.BigEndian

type eventKind uint8

const (
	dataEvent eventKind = iota
	// gapEvent stands for bytes that were not seen.
	gapEvent
	// endEvent says that one direction has ended.
	endEvent
	// faultEvent carries a WebSocket fault to the engine.
	faultEvent
	// flushEvent asks for a decision on all that is held.
	flushEvent
	// closeEvent is the last event. A flushEvent precedes it.
	closeEvent
)

// event is one step of a conversation. Its data is borrowed for the call.
type event struct {
	kind  eventKind
	from  direction
	fault rules.CarrierFault
	// cut says that the snap length ended data, and not its sender.
	cut bool
	// reset says that an end was no orderly close.
	reset bool
	at    moment
	// tcpOffset is where the segment that brought the event starts in the TCP stream.
	tcpOffset int64
	data      []byte
	// lost is the size of a gap, or 0 if that is unknown.
	lost uint64
}

// carrying returns a data event of an inner layer, at the same place.
func (e event) carrying(data []byte, cut bool) event {
	return event{kind: dataEvent, from: e.from, at: e.at, tcpOffset: e.tcpOffset, data: data, cut: cut}
}

// gap returns a gap event of an inner layer, at the same place.
func (e event) gap(lost uint64) event {
	return event{kind: gapEvent, from: e.from, at: e.at, tcpOffset: e.tcpOffset, lost: lost}
}

// stream is one layer above TCP, for both directions.
type stream interface {
	// handle returns the stream that takes the next event, or nil if the flow has no more to give.
	handle(e event) stream
}

// decision is the result of a test on bytes of which more may come.
type decision uint8

const (
	no decision = iota
	yes
	needMore
)
