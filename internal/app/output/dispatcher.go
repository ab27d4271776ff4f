package output

import (
	"maps"
	"slices"
	"sync"
	"unsafe"

	"github.com/mqttwarden/mqttwarden/rules"
)

const (
	// dispatchBytes bounds the findings that wait to be rendered.
	dispatchBytes = 16 << 20
	// dispatchBatchBytes is how much is taken from them under one lock.
	dispatchBatchBytes = 64 << 10
)

// dispatcher takes findings from the goroutines that forward traffic, and hands them on in order from
// one of its own. Those that do not fit become counts that name no device, so every total stays true.
// Activity goes the same way, and is dropped first.
type dispatcher struct {
	receivers
	done chan struct{}

	mu      sync.Mutex
	work    sync.Cond
	backlog backlog[item]
	counts  map[faultKind]*rules.Finding
	// countsDue is how many more findings are handed on ahead of the counts.
	countsDue int
	counted   uint64
	// lostActivity counts what was dropped and not yet told.
	lostActivity map[rules.Event]int
	// closing asks the goroutine to end once all is handed on, and closed says that it has.
	closing, closed bool
}

// receivers are called from the dispatcher's goroutine, outside its lock.
type receivers struct {
	deliver func(item)
	// overflowed is told how many findings were handed on as counts.
	overflowed      func(faults uint64)
	activityDropped func(event rules.Event, count int)
}

// item has one of the two.
type item struct {
	finding  *rules.Finding
	activity *rules.Activity
}

// faultKind is what the findings of one count share. None of it comes from the wire.
type faultKind struct {
	rule                   string
	severity               rules.Severity
	confidence             rules.Confidence
	sender                 rules.Side
	action                 rules.Action
	wouldKill, wouldRepair bool
}

func startDispatcher(maxBytes int, to receivers) *dispatcher {
	d := &dispatcher{receivers: to, done: make(chan struct{}), counts: map[faultKind]*rules.Finding{}}
	d.work.L, d.backlog = &d.mu, backlog[item]{maxBytes: maxBytes, drop: d.drop}
	go d.run()
	return d
}

func (d *dispatcher) offer(f *rules.Finding) { d.add(item{finding: f}, sizeOf(f), rankOf(f)) }

func (d *dispatcher) offerActivity(a *rules.Activity) {
	d.add(item{activity: a}, sizeOfActivity(a), activityRank)
}

// add never blocks. After close, when no traffic can be held up, it delivers the item itself.
func (d *dispatcher) add(it item, size int, r rank) {
	d.mu.Lock()
	closed := d.closed
	if !closed {
		d.backlog.add(it, size, r)
		d.work.Signal()
	}
	d.mu.Unlock()
	if closed {
		d.deliver(it)
	}
}

func (d *dispatcher) drop(it item) {
	if it.finding != nil {
		d.count(it.finding)
		return
	}
	if d.lostActivity == nil {
		d.lostActivity = map[rules.Event]int{}
	}
	d.lostActivity[it.activity.Event]++
}

func (d *dispatcher) count(f *rules.Finding) {
	if len(d.counts) == 0 {
		d.countsDue = d.backlog.len()
	}
	first := f.Time
	if f.Count > 0 {
		first = f.FirstTime
	}
	kind := faultKind{f.Rule, f.Severity, f.Confidence, f.Sender, f.Action, f.WouldKill, f.WouldRepair}
	count := d.counts[kind]
	if count == nil {
		count = &rules.Finding{
			ID: f.ID, Time: f.Time, FirstTime: first, Sensor: f.Sensor,
			Rule: f.Rule, Custom: f.Custom, Severity: f.Severity, Confidence: f.Confidence, Sender: f.Sender, Action: f.Action,
			WouldKill: f.WouldKill, WouldRepair: f.WouldRepair,
			Message: "these findings came faster than they could be written, and are counted without their devices",
		}
		d.counts[kind] = count
	}
	if first.Before(count.FirstTime) {
		count.FirstTime = first
	}
	if f.Time.After(count.Time) {
		count.Time = f.Time
	}
	count.Count += f.Faults()
	d.counted += uint64(f.Faults())
}

func (d *dispatcher) run() {
	defer close(d.done)
	var batch []item
	for {
		var overflow uint64
		var lostActivity map[rules.Event]int
		if batch, overflow, lostActivity = d.take(batch[:0]); len(batch) == 0 {
			return
		}
		for _, it := range batch {
			d.deliver(it)
		}
		clear(batch)
		for event, count := range lostActivity {
			d.activityDropped(event, count)
		}
		if overflow > 0 {
			d.overflowed(overflow)
		}
	}
}

// take waits for findings. The counts follow those that were waiting when the first was begun, so
// that a flood which never ends cannot hold them back. It returns none after close.
func (d *dispatcher) take(batch []item) (taken []item, overflow uint64, lostActivity map[rules.Event]int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.backlog.len() == 0 && !d.closing {
		d.work.Wait()
	}
	batch, bytes := d.backlog.take(batch, dispatchBatchBytes)
	d.backlog.release(bytes)
	if d.countsDue = max(d.countsDue-len(batch), 0); d.countsDue == 0 || d.backlog.len() == 0 {
		for _, count := range slices.SortedFunc(maps.Values(d.counts), byTime) {
			batch, overflow = append(batch, item{finding: count}), overflow+uint64(count.Count)
		}
		clear(d.counts)
	}
	d.closed = len(batch) == 0
	lostActivity, d.lostActivity = d.lostActivity, nil
	return batch, overflow, lostActivity
}

func byTime(a, b *rules.Finding) int { return a.Time.Compare(b.Time) }

func (d *dispatcher) setBound(maxBytes int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.backlog.maxBytes = maxBytes
}

func (d *dispatcher) hasFindings() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.backlog.findings() > 0
}

// overflow returns how many findings have been counted for want of room.
func (d *dispatcher) overflow() uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.counted
}

// close returns once all is handed on. It needs no deadline, since no destination blocks.
func (d *dispatcher) close() {
	d.mu.Lock()
	d.closing = true
	d.work.Signal()
	d.mu.Unlock()
	<-d.done
}

// sizeOf estimates the memory that a finding holds.
func sizeOf(f *rules.Finding) int {
	// The first is for IDs, statements and an empty map, and the second for an entry of that map.
	const fixedBytes, detailBytes = 512, 64
	size := int(unsafe.Sizeof(*f)) + fixedBytes + len(f.Message) + len(f.ClientID) + len(f.Username) + len(f.Subject) + len(f.Topic)
	for _, value := range f.Details {
		size += detailBytes
		switch value := value.(type) {
		case string:
			size += len(value)
		case []string:
			for _, text := range value {
				size += int(unsafe.Sizeof(text)) + len(text)
			}
		}
	}
	for i := range f.Trail {
		packet := &f.Trail[i]
		size += int(unsafe.Sizeof(*packet)) + len(packet.Topic)
		if c := packet.Connect; c != nil {
			size += int(unsafe.Sizeof(*c)) + len(c.ClientID) + len(c.Username)
		}
	}
	return size
}
