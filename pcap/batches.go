package pcap

import (
	"context"
	"io"

	"github.com/mqttwarden/mqttwarden/internal/capture"
	"github.com/mqttwarden/mqttwarden/internal/capture/dissect"
)

const (
	// A batch is handed over once it has batchItems frames and calls, or batchBytes of data or of the file.
	batchItems = 1024
	batchBytes = 128 << 10
	// batchesAhead is how many a file has. Together they leave the engine room in a core's cache.
	batchesAhead = 4
	// maxFilesAhead is how many of the open files are read ahead: enough for one in each direction.
	maxFilesAhead = 2
)

// batch is a stretch of a file.
type batch struct {
	frames []frame
	data   []byte
	calls  []delayedCall
	// read counts the bytes of the file that were read meanwhile.
	read int
	// err is what ended the file behind these frames, or nil.
	err error
}

// delayedCall is a callback of the reading, to be made once so many frames of its batch are judged.
type delayedCall struct {
	after int
	call  func()
}

// batchReader reads, unpacks and dissects a file ahead, on a goroutine of its own. Its listener is called
// within next, between the same frames as that of a directReader. It is not for a pipe, where a frame would
// wait for its batch to fill.
type batchReader struct {
	filled, empty chan *batch
	stop          context.CancelFunc
	// current is the batch at hand, of which so many frames and calls are used.
	current       *batch
	frames, calls int
}

// newBatchReader starts to read the file that has this index. Its buffers are free again after close.
func newBatchReader(ctx context.Context, from io.Reader, index uint64, buffers *[batchesAhead]batch, to listener) *batchReader {
	ctx, stop := context.WithCancel(ctx)
	r := &batchReader{filled: make(chan *batch, batchesAhead), empty: make(chan *batch, batchesAhead), stop: stop}
	for i := range buffers {
		r.empty <- &buffers[i]
	}
	go (&batcher{filled: r.filled, empty: r.empty, to: to}).run(ctx, from, index)
	return r
}

func (r *batchReader) next() (*frame, error) {
	for {
		if r.current == nil {
			r.current, r.frames, r.calls = <-r.filled, 0, 0
		}
		b := r.current
		for ; r.calls < len(b.calls) && b.calls[r.calls].after == r.frames; r.calls++ {
			b.calls[r.calls].call()
		}
		switch {
		case r.frames < len(b.frames):
			r.frames++
			return &b.frames[r.frames-1], nil
		case b.err != nil:
			return nil, b.err
		}
		r.current = nil
		r.empty <- b
	}
}

// close waits for the goroutine, which ends at its next frame or read.
func (r *batchReader) close() {
	r.stop()
	for b := range r.filled {
		r.empty <- b
	}
}

// batcher is the goroutine of a batchReader. As a listener it delays each call to another.
type batcher struct {
	filled chan<- *batch
	empty  <-chan *batch
	to     listener
	batch  *batch
}

func (b *batcher) run(ctx context.Context, from io.Reader, index uint64) {
	defer close(b.filled)
	b.begin()
	err := b.read(ctx, from, index)
	b.batch.err = err
	b.filled <- b.batch
}

func (b *batcher) read(ctx context.Context, from io.Reader, index uint64) error {
	source, err := capture.NewReader(&progressReader{ctx: ctx, r: from, to: b}, b)
	if err != nil {
		return err
	}
	defer source.Close()
	var dissector dissect.Dissector
	var captured capture.Frame
	for ctx.Err() == nil {
		if err := source.Next(&captured); err != nil {
			return err
		}
		b.batch.frames = append(b.batch.frames, frame{})
		f := &b.batch.frames[len(b.batch.frames)-1]
		f.set(&dissector, &captured, index<<frameBits|captured.Number)
		f.Data = b.keep(f.Data)
		b.handOverIfFull()
	}
	return ctx.Err()
}

// keep copies data into the batch.
func (b *batcher) keep(data []byte) []byte {
	start := len(b.batch.data)
	b.batch.data = append(b.batch.data, data...)
	return b.batch.data[start:len(b.batch.data):len(b.batch.data)]
}

func (b *batcher) begin() {
	next := <-b.empty
	*next = batch{frames: next.frames[:0], data: next.data[:0], calls: next.calls[:0]}
	b.batch = next
}

func (b *batcher) handOverIfFull() {
	if len(b.batch.frames)+len(b.batch.calls) >= batchItems || max(len(b.batch.data), b.batch.read) >= batchBytes {
		b.filled <- b.batch
		b.begin()
	}
}

func (b *batcher) delay(call func()) {
	b.batch.calls = append(b.batch.calls, delayedCall{after: len(b.batch.frames), call: call})
	b.handOverIfFull()
}

func (b *batcher) Secrets(keyLog []byte) {
	keyLog = b.keep(keyLog)
	b.delay(func() { b.to.Secrets(keyLog) })
}

func (b *batcher) Dropped(frames uint64) { b.delay(func() { b.to.Dropped(frames) }) }

func (b *batcher) OtherRecord() { b.delay(b.to.OtherRecord) }

func (b *batcher) progress(n int) {
	b.batch.read += n
	b.delay(func() { b.to.progress(n) })
}
