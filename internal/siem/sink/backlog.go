package sink

import (
	"slices"
	"sync"

	"github.com/mqttwarden/mqttwarden/internal/siem/spool"
	"github.com/mqttwarden/mqttwarden/internal/text/scalar"
)

// batchBytes keeps a request under the limits that receivers have by default.
const batchBytes = 400 << 10

// killReserveDivisor reserves the last eighth of a queue or a spool for kills.
const killReserveDivisor = 8

// record is an event on its way into a backlog.
type record struct {
	line           []byte
	kill, activity bool
}

// backlog holds a sink's undelivered events, as lines of our JSON: the newest in memory and, with
// a spool, the rest on disk. Adding to it never waits for the disk.
type backlog struct {
	// disk is nil without a spool.
	disk *spool.Queue
	// yieldsTo, if set, shares the limits and has first claim on them. Its lock is taken after this one's.
	yieldsTo *backlog

	mu     sync.Mutex
	memory [][]byte
	// count and bytes cover memory, and what was taken from it and is not yet stored or delivered.
	count, bytes int64
	// beforeMove is what the disk held when records began to move to it, and nil at other times.
	beforeMove *diskUsage
	// maxMemory and maxDisk bound the bytes.
	maxMemory, maxDisk int64
	// diskErr is why the spool cannot be written. Events are then delivered from memory.
	diskErr error
	// progress is closed when events leave.
	progress chan struct{}
}

type diskUsage struct{ count, bytes int64 }

// onDisk leaves out the records that are being moved, which still count as memory. The caller holds the lock.
func (b *backlog) onDisk() diskUsage {
	if b.disk == nil {
		return diskUsage{}
	}
	now := diskUsage{b.disk.Len(), b.disk.Size()}
	if before := b.beforeMove; before != nil {
		return diskUsage{min(now.count, before.count), min(now.bytes, before.bytes)}
	}
	return now
}

// batch is a run of events in a backlog.
type batch struct {
	spool.Batch
	fromDisk bool
	bytes    int64
}

func (b *backlog) setLimits(memory, disk scalar.Size) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.maxMemory, b.maxDisk = int64(memory), int64(disk)
	if b.yieldsTo != nil && b.disk != nil {
		b.disk.LimitSegments(b.maxDisk)
	}
}

// room returns the limits for all but kills. The caller holds the lock.
func (b *backlog) room() (memory, disk int64) {
	memory, disk = b.maxMemory-b.maxMemory/killReserveDivisor, b.maxDisk-b.maxDisk/killReserveDivisor
	if first := b.yieldsTo; first != nil {
		first.mu.Lock()
		defer first.mu.Unlock()
		if memory -= first.bytes; first.disk != nil {
			disk -= first.bytes + first.onDisk().bytes
		}
	}
	return memory, disk
}

// yieldMemory drops the newest records in memory that have no room any more, and returns their number.
func (b *backlog) yieldMemory() (dropped int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.memory) == 0 {
		return 0
	}
	maxMemory, _ := b.room()
	for last := len(b.memory) - 1; last >= 0 && b.bytes > maxMemory; last-- {
		b.count, b.bytes = b.count-1, b.bytes-recordBytes(b.memory[last:])
		b.memory[last], b.memory = nil, b.memory[:last]
		dropped++
	}
	return dropped
}

func (b *backlog) diskRoom() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, maxDisk := b.room()
	return maxDisk
}

// keepInMemory has records delivered from memory until the next moveToSpool, as if that had failed.
func (b *backlog) keepInMemory(cause error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.diskErr = cause
}

// mustYieldFor reports whether records would be dropped if r joined the backlog that this one yields to.
func (b *backlog) mustYieldFor(r record) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	maxMemory, maxDisk := b.room()
	bytes := b.bytes + int64(len(r.line)+spool.Overhead)
	return b.count > 0 && bytes > maxMemory || b.disk != nil && b.lenLocked() > 0 && bytes+b.onDisk().bytes > maxDisk
}

func recordBytes(records [][]byte) (bytes int64) {
	for _, record := range records {
		bytes += int64(len(record) + spool.Overhead)
	}
	return bytes
}

// push adds a record, or returns why there is no room.
func (b *backlog) push(r record) (full string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	bytes, maxMemory, maxDisk := b.bytes+int64(len(r.line)+spool.Overhead), b.maxMemory, b.maxDisk
	if !r.kill {
		maxMemory, maxDisk = b.room()
	}
	alone := b.yieldsTo == nil || b.yieldsTo.empty()
	switch {
	case b.lenLocked() == 0 && alone:
		// One event of any size may wait, or a large one could never be sent.
	case bytes > maxMemory && b.diskErr != nil:
		return "the spool cannot be written and the queue is full"
	case bytes > maxMemory && (b.count > 0 || !alone):
		return "the queue is full"
	case b.disk != nil && bytes+b.onDisk().bytes > maxDisk:
		return "the spool is full"
	}
	b.memory, b.count, b.bytes = append(b.memory, r.line), b.count+1, bytes
	return ""
}

// changed returns a channel that is closed when events next leave memory or the disk.
func (b *backlog) changed() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.progress == nil {
		b.progress = make(chan struct{})
	}
	return b.progress
}

// release accounts for records that were taken from memory and are now stored or delivered.
func (b *backlog) release(records [][]byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.releaseLocked(records)
}

func (b *backlog) releaseLocked(records [][]byte) {
	b.count, b.bytes = b.count-int64(len(records)), b.bytes-recordBytes(records)
	if b.progress != nil {
		close(b.progress)
		b.progress = nil
	}
}

func (b *backlog) lenLocked() int64 { return b.count + b.onDisk().count }

// usage returns how many events wait in memory and on disk, and the bytes of all of them.
func (b *backlog) usage() (inMemory, onDisk, bytes int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	disk := b.onDisk()
	return b.count, disk.count, b.bytes + disk.bytes
}

func (b *backlog) empty() bool {
	inMemory, onDisk, _ := b.usage()
	return inMemory+onDisk == 0
}

// moveToSpool moves the records in memory to the spool, and tries again for as long as makeRoom cures a failure.
// The sender must not learn of such a failure, or it would take records from memory and keep them off the disk.
func (b *backlog) moveToSpool(makeRoom func(error) bool) error {
	b.mu.Lock()
	records := b.memory
	if len(records) == 0 {
		b.mu.Unlock()
		return nil
	}
	b.memory, b.beforeMove = nil, new(b.onDisk())
	b.mu.Unlock()
	stored, err := b.disk.Append(records)
	for err != nil && makeRoom(err) {
		var more int
		more, err = b.disk.Append(records[stored:])
		stored += more
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.diskErr = err; err != nil {
		b.memory = slices.Concat(records[stored:], b.memory)
	}
	b.beforeMove = nil
	b.releaseLocked(records[:stored])
	return err
}

// take returns the oldest events after the batches that the caller holds. They stay in the backlog
// until commit, which must get the batches in the order that they were taken.
func (b *backlog) take(limit int, held []batch) (batch, error) {
	if b.disk != nil {
		var read []spool.Batch
		for _, each := range held {
			if each.fromDisk {
				read = append(read, each.Batch)
			}
		}
		if stored, err := b.disk.Peek(limit, batchBytes, read...); err != nil || stored.Len() > 0 {
			return batch{stored, true, recordBytes(stored.Records)}, err
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.disk != nil && b.diskErr == nil {
		return batch{}, nil
	}
	count := 0
	for bytes := 0; count < min(limit, len(b.memory)) && bytes < batchBytes; count++ {
		bytes += len(b.memory[count])
	}
	records := slices.Clone(b.memory[:count])
	clear(b.memory[:count])
	b.memory = b.memory[count:]
	return batch{Batch: spool.Batch{Records: records}, bytes: recordBytes(records)}, nil
}

// commit removes a batch that was delivered.
func (b *backlog) commit(done batch) error {
	if !done.fromDisk {
		b.release(done.Records)
		return nil
	}
	defer b.release(nil)
	return b.disk.Commit(done.Batch)
}

// requeue returns a batch that was not delivered.
func (b *backlog) requeue(undelivered batch) {
	if !undelivered.fromDisk {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.memory = slices.Concat(undelivered.Records, b.memory)
	}
}
