package proxy

import (
	"container/heap"
)

// timerHeap orders connections by relay.due.
type timerHeap []*loopConn

const unscheduled = -1

func (h timerHeap) Len() int { return len(h) }

func (h timerHeap) Less(i, j int) bool { return h[i].due < h[j].due }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].timerIndex, h[j].timerIndex = int32(i), int32(j)
}

func (h *timerHeap) Push(item any) {
	c, _ := item.(*loopConn)
	c.timerIndex = int32(len(*h))
	*h = appendDoubling(*h, c)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	c := (*h)[last]
	(*h)[last], c.timerIndex = nil, unscheduled
	*h = (*h)[:last]
	return c
}

func (h *timerHeap) place(c *loopConn) {
	if c.timerIndex == unscheduled {
		heap.Push(h, c)
	} else {
		heap.Fix(h, int(c.timerIndex))
	}
}

func (h *timerHeap) drop(c *loopConn) {
	if c.timerIndex != unscheduled {
		heap.Remove(h, int(c.timerIndex))
	}
}
