package capture

import (
	"bufio"
	"bytes"
	"compress/bzip2"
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
	magicSize     = 4
	maxWrappings  = 2
	readSize      = 256 << 10
)

var (
	// ErrNotCapture is wrapped by the error for input that is neither pcap nor pcapng.
	ErrNotCapture = errors.New("not a pcap or pcapng capture")
	// ErrEmpty is the ErrNotCapture for no input at all.
	ErrEmpty = fmt.Errorf("%w: it is empty", ErrNotCapture)
	// ErrZeros marks the end of a file whose writer crashed.
	ErrZeros = errors.New("only zeros stand where a record should be")
)

// format reads the frames of one file.
type format interface {
	next(f *Frame) error
}

// Annotations receives what a pcapng holds beside frames.
type Annotations interface {
	Secrets(keyLog []byte)
	Dropped(frames uint64)
}

// Reader reads one capture file.
type Reader struct {
	format  format
	release []func()
}

// Next reads a frame. It returns io.EOF at the end, and io.ErrUnexpectedEOF if the file is cut short.
func (r *Reader) Next(f *Frame) error { return r.format.next(f) }

// Close releases the decompressors. It leaves the input open.
func (r *Reader) Close() {
	for _, release := range r.release {
		release()
	}
	r.release = nil
}

// NewReader takes any compression off its input, and reads the file's header.
func NewReader(from io.Reader, notes Annotations) (*Reader, error) {
	r := &Reader{}
	for depth := 0; ; depth++ {
		in := &input{Reader: bufio.NewReaderSize(from, readSize)}
		magic, err := in.Peek(magicSize)
		switch {
		case len(magic) == 0 && errors.Is(err, io.EOF):
			err = ErrEmpty
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			err = fmt.Errorf("%w: it ends before its header does", ErrNotCapture)
		case err != nil:
		case string(magic) == sectionMagic:
			r.format = &pcapng{in: in, notes: notes}
		case isClassic(magic):
			r.format, err = newClassic(in)
		case depth == maxWrappings:
			err = notCapture(magic)
		default:
			from, err = r.unwrap(in, magic)
		}
		if err != nil {
			r.Close()
			return nil, err
		}
		if r.format != nil {
			return r, nil
		}
	}
}

// Recognize reports whether the input starts as a capture does, or as a compressed one may.
func Recognize(from io.Reader) bool {
	magic := make([]byte, magicSize)
	_, err := io.ReadFull(from, magic)
	return err == nil && (string(magic) == sectionMagic || isClassic(magic) || isGzip(magic) || isBzip2(magic) || isZstd(magic))
}

func isGzip(magic []byte) bool { return bytes.HasPrefix(magic, []byte("\x1f\x8b")) }

func isBzip2(magic []byte) bool { return bytes.HasPrefix(magic, []byte("BZh")) }

func isZstd(magic []byte) bool {
	skippable := magic[0]&0xf0 == 0x50 && string(magic[1:]) == "\x2a\x4d\x18"
	return skippable || string(magic) == "\x28\xb5\x2f\xfd"
}

func (r *Reader) unwrap(in io.Reader, magic []byte) (io.Reader, error) {
	switch {
	case isGzip(magic):
		return gzip.NewReader(in)
	case isBzip2(magic):
		return bzip2.NewReader(in), nil
	case isZstd(magic):
		decoder, err := zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, err
		}
		r.release = append(r.release, decoder.Close)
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
