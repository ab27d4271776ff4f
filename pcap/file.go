package pcap

import (
	"context"
	"io"
	"os"

	"github.com/mqttwarden/mqttwarden/internal/capture"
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

	handle *os.File
	source *capture.Reader
	frame  capture.Frame
	// index is its place in Summary.Files, and count the number of the latest frame.
	index, count uint64
}

// start opens the file and reads its first frame.
func (f *file) start(ctx context.Context, notes capture.Annotations, read func(int)) (err error) {
	f.count = 0
	input := f.stream
	switch {
	case f.stream == nil:
		if f.handle, err = os.Open(f.name); err != nil {
			return err
		}
		input = &progressReader{ctx: ctx, r: f.handle, read: read}
	case ctx.Done() != nil:
		input = &interruptibleReader{ctx: ctx, r: f.stream}
	}
	if f.source, err = capture.NewReader(input, notes); err != nil {
		return err
	}
	err = f.advance()
	f.evidence = f.source.IsEvidence()
	return err
}

func (f *file) advance() error {
	err := f.source.Next(&f.frame)
	if err == nil {
		f.count = f.frame.Number
	}
	return err
}

func (f *file) close() {
	if f.source != nil {
		f.source.Close()
	}
	if f.handle != nil {
		_ = f.handle.Close()
	}
	f.handle, f.source, f.frame.Data = nil, nil, nil
}
