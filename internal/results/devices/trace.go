package devices

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/mqttwarden/mqttwarden/rules"
)

// queuedLines bounds the lines that wait for the reader of a Trace.
const queuedLines = 4096

// trace is somebody who follows one name.
type trace struct {
	name string
	// take, if set, gets each line at once. Otherwise they wait in queue, or are counted as missed.
	take   func(Line)
	queue  chan Line
	missed atomic.Uint64
}

// Follow calls take for everything that a device does, on the packet's path. name is as in Query.Name.
func (t *Table) Follow(name string, take func(Line)) {
	t.addTrace(&trace{name: name, take: take})
}

// Trace follows a device for a reader that may be slow, and holds up no packet.
type Trace struct {
	table *Table
	trace *trace
}

// Trace starts one, which the caller must Close. The device need not be known yet.
func (t *Table) Trace(name string) *Trace {
	tr := &trace{name: name, queue: make(chan Line, queuedLines)}
	t.addTrace(tr)
	return &Trace{t, tr}
}

// Read returns the lines that wait. If there are none it waits for one, until done is closed or wake fires.
// In the place of lines that did not fit, there is one that counts them.
func (t *Trace) Read(done <-chan struct{}, wake <-chan time.Time) (lines []Line) {
	add := func(line Line) {
		if line.Missed > 0 {
			lines, line.Missed = append(lines, missedLine(line.Missed, line.Time)), 0
		}
		lines = append(lines, line.described())
	}
	queue := t.trace.queue
	if len(queue) == 0 {
		if missed := t.trace.missed.Swap(0); missed > 0 {
			return []Line{missedLine(missed, time.Now().UTC())}
		}
	}
	select {
	case line := <-queue:
		add(line)
	case <-done:
	case <-wake:
	}
	const most = 256
	for range min(len(queue), most) {
		add(<-queue)
	}
	return lines
}

// Close ends the trace.
func (t *Trace) Close() {
	t.table.editTraces(func(all []*trace) []*trace {
		return slices.DeleteFunc(all, func(tr *trace) bool { return tr == t.trace })
	})
}

func (t *Table) addTrace(tr *trace) {
	t.editTraces(func(all []*trace) []*trace { return append(all, tr) })
}

// editTraces replaces the list, so that a packet reads it with no lock.
func (t *Table) editTraces(edit func([]*trace) []*trace) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var all []*trace
	if old := t.traces.Load(); old != nil {
		all = slices.Clone(*old)
	}
	if all = edit(all); len(all) == 0 {
		t.traces.Store(nil)
	} else {
		t.traces.Store(&all)
	}
}

// send builds a line for each trace of the connection that has room for it.
func (w *watcher) send(build func() Line) {
	all := w.table.traces.Load()
	if all == nil {
		return
	}
	for _, tr := range *all {
		switch {
		case !w.record.isNamed(tr.name):
		case tr.take != nil:
			tr.take(w.place(build()).described())
		case len(tr.queue) == cap(tr.queue):
			tr.missed.Add(1)
		default:
			line := w.place(build())
			line.Missed = tr.missed.Swap(0)
			select {
			case tr.queue <- line:
			default:
				tr.missed.Add(line.Missed + 1)
			}
		}
	}
}

func (w *watcher) place(line Line) Line {
	line.ConnID, line.ClientAddr = w.conn.ID, w.conn.ClientAddr
	return line
}

func (w *watcher) tracePacket(p rules.Packet) {
	w.send(func() Line { return Line{packet: new(p.Summary())} })
	for _, line := range w.heldLines {
		w.send(func() Line { return line })
	}
	w.heldLines = nil
}

func (w *watcher) traceFinding(f *rules.Finding, beforePacket bool) {
	if !beforePacket {
		w.send(func() Line { return findingLine(f) })
	} else if w.table.traces.Load() != nil && len(w.heldLines) < maxEarlyFindings {
		w.heldLines = append(w.heldLines, findingLine(f))
	}
}

func (w *watcher) traceActivity(a *rules.Activity) {
	w.send(func() Line {
		line := Line{Time: a.Time, Event: a.Event.String(), File: a.File, Frame: a.Frame, request: a.Request}
		if a.Request == nil {
			w.record.mu.Lock()
			defer w.record.mu.Unlock()
			line.Connection = new(*w.conn)
		}
		return line
	})
}
