package pcap

// isTLSRecord reports whether data starts with a record's header.
func isTLSRecord(data []byte) bool {
	return len(data) >= recordHeader && data[0] >= recordChangeCipher && data[0] <= recordData &&
		data[1] == 3 && data[2] <= 4 && be.Uint16(data[3:]) <= maxRecordBody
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
