package proxy

import (
	"sync"
)

// What a slow receiver does not take of one read is kept. Once a loop keeps backlogBudget, its reads
// shrink to smallRead, which then bounds what one more slow receiver can add.
const (
	backlogBudget = 8 << 20
	smallRead     = 16 << 10
)

var backlogBuffers = sync.Pool{New: func() any { return new([loopBuffer]byte) }}

// backlog is the unwritten rest of one write, or the uninspected rest of one read.
type backlog struct {
	data   []byte
	pooled *[loopBuffer]byte
	size   int
	last   bool
	// replies says that the write is a carrier's own, which the relay does not wait for.
	replies bool
}

func (l *loop) readSize() int {
	if l.backlogged > backlogBudget {
		return smallRead
	}
	return loopBuffer
}

func (l *loop) newBacklog(data []byte, last bool) *backlog {
	kept := &backlog{last: last}
	if len(data) > smallRead && len(data) <= loopBuffer {
		kept.pooled, _ = backlogBuffers.Get().(*[loopBuffer]byte)
		kept.data = kept.pooled[:0]
	}
	kept.data = append(kept.data, data...)
	kept.size = cap(kept.data)
	l.backlogged += kept.size
	return kept
}

func (l *loop) dropBacklog(end *loopEnd) {
	if kept := end.backlog; kept != nil {
		end.backlog = nil
		l.freeBacklog(kept)
	}
}

func (l *loop) freeBacklog(kept *backlog) {
	l.backlogged -= kept.size
	if kept.pooled != nil {
		backlogBuffers.Put(kept.pooled)
	}
}
