package pcap

import (
	"context"
	"io"
	"os"

	"github.com/mqttwarden/mqttwarden/internal/capture"
	"github.com/mqttwarden/mqttwarden/internal/capture/dissect"
)

// file is one input, and the frame that it offers next.
type file struct {
	name string
	// stream is set for what can be read only once, which then stays open from the first look.
	stream io.Reader
	// inFolder says that it was found in a folder, and is skipped if it is no capture.
	inFolder bool
	// evidence says that mqttwarden wrote it to show one finding, so that it is no part of any capture.
	evidence bool
	size     int64
	first    int64
	// buffers is set for a file that is read ahead.
	buffers *[batchesAhead]batch

	handle *os.File
	// An open file has one of these.
	ahead  *batchReader
	direct *directReader
	frame  *frame
	// index is its place in Summary.Files, and count the number of the latest frame.
	index, count uint64
}

// start opens the file and reads its first frame.
func (f *file) start(ctx context.Context, to listener) (err error) {
	f.count = 0
	input := f.stream
	switch {
	case f.stream == nil:
		if f.handle, err = os.Open(f.name); err != nil {
			return err
		}
		if f.buffers != nil {
			f.ahead = newBatchReader(ctx, f.handle, f.index, f.buffers, to)
			return f.advance()
		}
		input = &progressReader{ctx: ctx, r: f.handle, to: to}
	case ctx.Done() != nil:
		input = &interruptibleReader{ctx: ctx, r: f.stream}
	}
	reader, err := capture.NewReader(input, to)
	if err != nil {
		return err
	}
	f.direct = &directReader{reader: reader}
	err = f.advance()
	f.evidence = reader.IsEvidence()
	return err
}

// advance reads the next frame, and the one before expires.
func (f *file) advance() (err error) {
	if f.ahead != nil {
		f.frame, err = f.ahead.next()
	} else {
		f.frame, err = f.direct.next(f.index)
	}
	if err == nil {
		f.count = f.frame.at.frame & (1<<frameBits - 1)
	}
	return err
}

func (f *file) close() {
	if f.ahead != nil {
		f.ahead.close()
	}
	if f.direct != nil {
		f.direct.reader.Close()
	}
	if f.handle != nil {
		_ = f.handle.Close()
	}
	f.handle, f.ahead, f.direct, f.frame = nil, nil, nil, nil
}

// directReader reads a frame only when it is asked for one.
type directReader struct {
	reader    *capture.Reader
	dissector dissect.Dissector
	captured  capture.Frame
	frame     frame
}

// next returns the next frame of the file that has this index.
func (r *directReader) next(index uint64) (*frame, error) {
	if err := r.reader.Next(&r.captured); err != nil {
		return nil, err
	}
	r.frame.set(&r.dissector, &r.captured, index<<frameBits|r.captured.Number)
	return &r.frame, nil
}
