package pcap

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

const (
	// maxRecord bounds one frame or block. The largest real ones, of BIG TCP, have 512 KiB.
	maxRecord = 16 << 20
	// maxZstdWindow is what "zstd --long" and the highest levels use.
	maxZstdWindow = 128 << 20
	maxWrappings  = 2
	readSize      = 256 << 10
)

// ErrNotCapture is wrapped by the error for input that is neither pcap nor pcapng.
var ErrNotCapture = errors.New("not a pcap or pcapng capture")

var (
	errEmpty = fmt.Errorf("%w: it is empty", ErrNotCapture)
	errZeros = errors.New("only zeros stand where a record should be")
)

// frame is one captured frame. Its data expires at the next read.
type frame struct {
	data []byte
	// missing counts the bytes that the snap length cut off.
	missing int
	link    linkType
	// time is in nanoseconds since 1970.
	time int64
}

// format reads the frames of one file. It returns io.ErrUnexpectedEOF if the file is cut short.
type format interface {
	next(f *frame) error
}

// annotations receives what a pcapng holds beside frames.
type annotations interface {
	secrets(keyLog []byte)
	dropped(frames uint64)
}

// source is an open capture.
type source struct {
	format
	release []func()
}

func (s *source) close() {
	for _, release := range s.release {
		release()
	}
	s.release = nil
}

// openSource takes any compression off r, and reads the file's header.
func openSource(r io.Reader, notes annotations) (*source, error) {
	s := &source{}
	for depth := 0; ; depth++ {
		in := &input{Reader: bufio.NewReaderSize(r, readSize)}
		magic, err := in.Peek(4)
		switch {
		case len(magic) == 0 && errors.Is(err, io.EOF):
			err = errEmpty
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			err = fmt.Errorf("%w: it ends before its header does", ErrNotCapture)
		case err != nil:
		case string(magic) == sectionMagic:
			s.format = &pcapng{in: in, notes: notes}
		case isClassic(magic):
			s.format, err = newClassic(in)
		case depth == maxWrappings:
			err = notCapture(magic)
		default:
			r, err = s.unwrap(in, magic)
		}
		if err != nil {
			s.close()
			return nil, err
		}
		if s.format != nil {
			return s, nil
		}
	}
}

func (s *source) unwrap(in io.Reader, magic []byte) (io.Reader, error) {
	skippableZstd := magic[0]&0xf0 == 0x50 && string(magic[1:]) == "\x2a\x4d\x18"
	switch {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		return gzip.NewReader(in)
	case bytes.HasPrefix(magic, []byte("BZh")):
		return bzip2.NewReader(in), nil
	case string(magic) == "\x28\xb5\x2f\xfd" || skippableZstd:
		decoder, err := zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, err
		}
		s.release = append(s.release, decoder.Close)
		return decoder, nil
	}
	return nil, notCapture(magic)
}

var foreignFormats = map[string]string{
	"\xfd7zX":          "it is compressed with xz, so unpack it first",
	"\x04\x22\x4d\x18": "it is compressed with lz4, so unpack it first",
	"PK\x03\x04":       "it is a zip archive, so unpack it first",
	"7z\xbc\xaf":       "it is a 7-Zip archive, so unpack it first",
	"snoo":             "it is a snoop capture, which editcap converts",
	"GMBU":             "it is a Network Monitor capture, which editcap converts",
}

func notCapture(magic []byte) error {
	if what, ok := foreignFormats[string(magic)]; ok {
		return fmt.Errorf("%w: %s", ErrNotCapture, what)
	}
	return fmt.Errorf("%w: it starts with the bytes % x", ErrNotCapture, magic)
}

// input hands out records in place, and copies only those that exceed its buffer.
type input struct {
	*bufio.Reader
	large bytes.Buffer
}

// take returns the next n bytes, which expire at the next call. It returns io.EOF only if there are none.
func (in *input) take(n int) ([]byte, error) {
	if n > in.Size() {
		// The buffer grows with the bytes that come, not with the length that is claimed.
		in.large.Reset()
		_, err := io.CopyN(&in.large, in.Reader, int64(n))
		return in.large.Bytes(), inRecord(err)
	}
	data, err := in.look(n)
	if err == nil {
		_, err = in.Discard(n)
	}
	return data, err
}

// look is take that leaves the bytes unread, for a header.
func (in *input) look(n int) ([]byte, error) {
	data, err := in.Peek(n)
	if err != nil && len(data) > 0 {
		err = inRecord(err)
	}
	return data, err
}

// inRecord corrects the error of a read that had to succeed.
func inRecord(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

func tooLarge(what string, size uint32) error {
	return fmt.Errorf("%s claims %d bytes, and no real one exceeds %d MiB", what, size, maxRecord>>20)
}

// interruptible lets a read from a pipe end with its context. The read itself then stays behind,
// with a buffer of its own, until the pipe yields.
type interruptible struct {
	ctx    context.Context
	r      io.Reader
	buffer []byte
}

func (i *interruptible) Read(p []byte) (int, error) {
	if err := i.ctx.Err(); err != nil {
		return 0, err
	}
	if i.buffer == nil {
		i.buffer = make([]byte, readSize)
	}
	var n int
	done := make(chan error, 1)
	go func(buffer []byte) {
		var err error
		n, err = i.r.Read(buffer)
		done <- err
	}(i.buffer[:min(len(p), readSize)])
	select {
	case err := <-done:
		return copy(p, i.buffer[:n]), err
	case <-i.ctx.Done():
		return 0, i.ctx.Err()
	}
}

// watched reports each read, and fails once its context has ended. Without that, a file that
// unpacks to no frames could not be interrupted.
type watched struct {
	ctx  context.Context
	r    io.Reader
	read func(n int)
}

func (w *watched) Read(p []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := w.r.Read(p)
	w.read(n)
	return n, err
}
