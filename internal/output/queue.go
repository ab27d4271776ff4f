package output

import (
	"context"
	"io"
	"sync"
)

// atomicWrite is the most that a pipe takes in one piece. Within it, records are never mixed with
// those of another writer, as when findings and the log share a pipe.
const atomicWrite = 4096

// Queue is a writer that never blocks. Each Write is one record, which is written whole and in
// order, or dropped and counted if too much is waiting.
type Queue struct {
	w        io.Writer
	maxBytes int
	// resumed is told, outside the lock, how many records were lost once writing works again.
	resumed func(dropped uint64)
	done    chan struct{}

	mu       sync.Mutex
	work     sync.Cond
	records  [][]byte
	stats    QueueStats
	bytes    int
	reported uint64
	closed   bool
}

// QueueStats counts records.
type QueueStats struct {
	Waiting          int
	Written, Dropped uint64
	// Err is that of the last write.
	Err error
}

// NewQueue starts a Queue that holds up to maxBytes for w. It calls resumed after a loss has ended.
func NewQueue(w io.Writer, maxBytes int, resumed func(dropped uint64)) *Queue {
	q := &Queue{w: w, maxBytes: maxBytes, resumed: resumed, done: make(chan struct{})}
	q.work.L = &q.mu
	go q.run()
	return q
}

// Write is Offer for a logger. It never fails.
func (q *Queue) Write(record []byte) (int, error) {
	q.Offer(record)
	return len(record), nil
}

// Offer copies a record into the queue, and reports whether there was room.
func (q *Queue) Offer(record []byte) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed || q.bytes > 0 && q.bytes+len(record) > q.maxBytes {
		q.stats.Dropped++
		return false
	}
	q.records = append(q.records, append([]byte(nil), record...))
	q.bytes += len(record)
	q.stats.Waiting++
	q.work.Signal()
	return true
}

// Stats returns the counts so far.
func (q *Queue) Stats() QueueStats {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.stats
}

// Close waits until all is written, or ctx ends. What is left then shows in Stats as waiting.
func (q *Queue) Close(ctx context.Context) {
	q.mu.Lock()
	q.closed = true
	q.work.Signal()
	q.mu.Unlock()
	select {
	case <-q.done:
	case <-ctx.Done():
	}
}

func (q *Queue) run() {
	defer close(q.done)
	var batch []byte
	for {
		var count int
		if batch, count = q.take(batch[:0]); count == 0 {
			return
		}
		_, err := q.w.Write(batch)
		if dropped := q.finish(len(batch), count, err); dropped > 0 {
			q.resumed(dropped)
		}
	}
}

// take waits for records, and joins as many as make one write. It returns none after Close.
func (q *Queue) take(batch []byte) (joined []byte, count int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.records) == 0 && !q.closed {
		q.work.Wait()
	}
	for _, record := range q.records {
		if count > 0 && len(batch)+len(record) > atomicWrite {
			break
		}
		batch = append(batch, record...)
		count++
	}
	clear(q.records[:count])
	q.records = q.records[count:]
	return batch, count
}

// finish accounts for a write. Once the queue has caught up, it returns the losses not yet reported.
func (q *Queue) finish(bytes, count int, err error) (dropped uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.bytes -= bytes
	q.stats.Waiting -= count
	if q.stats.Err = err; err != nil {
		q.stats.Dropped += uint64(count)
		return 0
	}
	q.stats.Written += uint64(count)
	if q.stats.Waiting == 0 {
		dropped, q.reported = q.stats.Dropped-q.reported, q.stats.Dropped
	}
	return dropped
}
