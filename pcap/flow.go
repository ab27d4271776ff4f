package pcap

// flow is one TCP connection.
type flow struct {
	tcpState
	table *flowTable
	// handshake says that a SYN was seen, and opener is then the client's direction.
	handshake bool
	opener    direction
	// oneWay says that the other direction was waited for, and is not in the capture.
	oneWay bool
	// closed says that the layers have had their last event, and ignored that they want no more. Either
	// way the flow stays in the table only so that its late segments open no new one.
	closed, ignored bool
	// reused says that an earlier connection had the same ports. previousSeq holds its next sequence numbers.
	reused      bool
	previousSeq [2]uint32
	began       int64
	// stamps has the dissect.Segment.Stamp of each direction's SYN.
	stamps [2]uint32
	search searchBudget

	stream stream
	// timers is nil unless the flow carries MQTT, and is not closed.
	timers mqttTimers

	list         *flowList
	older, newer *flow
}

func (f *flow) attach(timers mqttTimers) { f.timers = timers }

func (f *flow) isMQTT() bool { return f.timers != nil }

func (f *flow) clientReconnected(sameAddress bool) {
	f.table.reconnects = append(f.table.reconnects, reconnect{f, sameAddress})
}

// emit passes an event to the layers above TCP.
func (f *flow) emit(e event) {
	if f.ignored {
		return
	}
	if f.stream == nil {
		if e.kind != dataEvent && e.kind != gapEvent {
			return
		}
		f.stream = f.table.firstLayer(&f.tcpState, f, &f.search, f.opener, f.handshake)
	}
	f.search.earn(&e)
	if f.stream = f.stream.handle(e); f.stream == nil {
		f.ignored = true
	}
}

// flush turns the open holes into gaps, and has the layers decide on all that they hold.
func (f *flow) flush() {
	if f.closed {
		return
	}
	for from := range direction(2) {
		f.skipTo(from, f.half[from].sent)
	}
	f.emit(event{kind: flushEvent, at: f.last})
}

func (f *flow) end(from direction, at moment, reset bool) {
	if h := &f.half[from]; !h.ended {
		h.ended = true
		f.emit(event{kind: endEvent, from: from, at: at, reset: reset})
	}
}

func (f *flow) close() {
	if f.closed {
		return
	}
	f.flush()
	f.emit(event{kind: closeEvent, at: f.last})
	f.closed, f.stream, f.timers = true, nil, nil
	if f.list == &f.table.mqtt {
		f.table.touch(f)
	}
}
