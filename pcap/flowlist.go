package pcap

// flowList orders flows by their latest segment.
type flowList struct {
	oldest, newest *flow
	count          int
}

func (l *flowList) append(f *flow) {
	f.list, f.older, f.newer = l, l.newest, nil
	if l.newest == nil {
		l.oldest = f
	} else {
		l.newest.newer = f
	}
	l.newest = f
	l.count++
}

func (f *flow) unlink() {
	l := f.list
	if l == nil {
		return
	}
	if f.older == nil {
		l.oldest = f.newer
	} else {
		f.older.newer = f.newer
	}
	if f.newer == nil {
		l.newest = f.older
	} else {
		f.newer.older = f.older
	}
	f.list, f.older, f.newer = nil, nil, nil
	l.count--
}
