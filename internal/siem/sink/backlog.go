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
	line []byte
	kill bool
}

// backlog holds a sink's undelivered events, as lines of our JSON: the newest in memory and, with
// a spool, the rest on disk. Adding to it never waits for the disk.
type backlog struct {
	// disk is nil without a spool.
	disk *spool.Queue

	mu     sync.Mutex
	memory [][]byte
	// count and bytes cover memory, and what was taken from it and is not yet stored or delivered.
	count, bytes int64
	// maxMemory and maxDisk bound the bytes.
	maxMemory, maxDisk int64
	// diskErr is why the spool cannot be written. Events are then delivered from memory.
	diskErr error
	// progress is closed when events leave.
	progress chan struct{}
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
		maxMemory, maxDisk = maxMemory-maxMemory/killReserveDivisor, maxDisk-maxDisk/killReserveDivisor
	}
	switch {
	case b.lenLocked() == 0:
		// One event of any size may wait, or a large one could never be sent.
	case bytes > maxMemory && b.diskErr != nil:
		return "the spool cannot be written and the queue is full"
	case bytes > maxMemory && b.count > 0:
		return "the queue is full"
	case b.disk != nil && bytes+b.disk.Size() > maxDisk:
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
	b.count, b.bytes = b.count-int64(len(records)), b.bytes-recordBytes(records)
	if b.progress != nil {
		close(b.progress)
		b.progress = nil
	}
}

func (b *backlog) lenLocked() int64 {
	if b.disk == nil {
		return b.count
	}
	return b.count + b.disk.Len()
}

// usage returns how many events wait in memory and on disk, and the bytes of all of them.
func (b *backlog) usage() (inMemory, onDisk, bytes int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.disk == nil {
		return b.count, 0, b.bytes
	}
	return b.count, b.disk.Len(), b.bytes + b.disk.Size()
}

func (b *backlog) empty() bool {
	inMemory, onDisk, _ := b.usage()
	return inMemory+onDisk == 0
}

// moveToSpool moves the records in memory to the spool.
func (b *backlog) moveToSpool() error {
	b.mu.Lock()
	records := b.memory
	b.memory = nil
	b.mu.Unlock()
	if len(records) == 0 {
		return nil
	}
	stored, err := b.disk.Append(records)
	b.mu.Lock()
	if b.diskErr = err; err != nil {
		b.memory = slices.Concat(records[stored:], b.memory)
	}
	b.mu.Unlock()
	b.release(records[:stored])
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
