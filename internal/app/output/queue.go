package output

import (
	"bytes"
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
	w io.Writer
	// resumed is told, outside the lock, how many records were lost once writing works again.
	resumed func(dropped uint64)
	done    chan struct{}

	mu       sync.Mutex
	work     sync.Cond
	backlog  backlog[record]
	stats    QueueStats
	reported uint64
	closed   bool
}

// record is a line of the log, a finding or an activity.
type record struct {
	text []byte
	counts
}

// counts says how many findings or lines, and how many activity events, some records stand for.
type counts struct {
	findings, activity int
}

// QueueStats counts lines of the log, or findings.
type QueueStats struct {
	Waiting          int
	Written, Dropped uint64
	// Activity events are counted apart.
	ActivityWaiting int
	ActivityDropped uint64
	// Err is that of the last write.
	Err error
}

// NewQueue starts a Queue that holds up to maxBytes for w. It calls resumed after a loss has ended.
func NewQueue(w io.Writer, maxBytes int, resumed func(dropped uint64)) *Queue {
	q := &Queue{w: w, resumed: resumed, done: make(chan struct{})}
	q.work.L, q.backlog = &q.mu, backlog[record]{maxBytes: maxBytes, drop: q.drop}
	go q.run()
	return q
}

// Write queues a copy of a logger's line. It never fails.
func (q *Queue) Write(line []byte) (int, error) {
	q.offer(record{bytes.Clone(line), counts{findings: 1}}, findingRank)
	return len(line), nil
}

func (q *Queue) offer(r record, rank rank) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stats.Waiting += r.findings
	q.stats.ActivityWaiting += r.activity
	if q.closed {
		q.drop(r)
		return
	}
	q.backlog.add(r, len(r.text), rank)
	q.work.Signal()
}

func (q *Queue) drop(r record) {
	q.stats.Waiting -= r.findings
	q.stats.Dropped += uint64(r.findings)
	q.stats.ActivityWaiting -= r.activity
	q.stats.ActivityDropped += uint64(r.activity)
}

// dropActivity counts events that were lost on their way here.
func (q *Queue) dropActivity(count int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stats.ActivityDropped += uint64(count)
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
	for records := q.take(nil); len(records) > 0; records = q.take(records[:0]) {
		var count counts
		batch = batch[:0]
		for _, r := range records {
			batch, count = append(batch, r.text...), counts{count.findings + r.findings, count.activity + r.activity}
		}
		_, err := q.w.Write(batch)
		if dropped := q.finish(len(batch), count, err); dropped > 0 {
			q.resumed(dropped)
		}
	}
}

// take waits for records, and appends as many as make one write. It appends none after Close.
func (q *Queue) take(records []record) []record {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.backlog.len() == 0 && !q.closed {
		q.work.Wait()
	}
	records, _ = q.backlog.take(records, atomicWrite)
	return records
}

// finish accounts for a write. Once the queue has caught up, it returns the losses not yet reported.
func (q *Queue) finish(size int, count counts, err error) (dropped uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.backlog.release(size)
	if q.stats.Err = err; err != nil {
		q.drop(record{counts: count})
		return 0
	}
	q.stats.Waiting -= count.findings
	q.stats.ActivityWaiting -= count.activity
	q.stats.Written += uint64(count.findings)
	if q.stats.Waiting == 0 {
		dropped, q.reported = q.stats.Dropped-q.reported, q.stats.Dropped
	}
	return dropped
}
