package capture

import (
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
)

var (
	// ErrNotCapture is wrapped by the error for input that is neither pcap nor pcapng.
	ErrNotCapture = errors.New("not a pcap or pcapng capture")
	// ErrEmpty is the ErrNotCapture for no input at all.
	ErrEmpty = fmt.Errorf("%w: it is empty", ErrNotCapture)
	// ErrZeroEnd marks the end of a file whose writer crashed.
	ErrZeroEnd = errors.New("only zeros stand where a record should be")
	errZeros   = errors.New("a block of zeros stands in place of its records, and more data follows")
)

// format reads the frames of one file.
type format interface {
	next(f *Frame) error
}

// Annotations receives what a pcapng holds beside frames.
type Annotations interface {
	Secrets(keyLog []byte)
	Dropped(frames uint64)
	// OtherRecord is told of a block that Wireshark numbers as a frame, and that holds no packet.
	OtherRecord()
}

// Reader reads one capture file.
type Reader struct {
	in      *input
	format  format
	release []func()
}

// Next reads a frame. It returns io.EOF at the end, and io.ErrUnexpectedEOF if the file is cut short.
// A frame that runs into a block of zeros is not returned.
func (r *Reader) Next(f *Frame) error {
	err := r.format.next(f)
	if err == nil {
		r.in.records++
		f.Number = r.in.records
	} else if errors.Is(err, errZeros) {
		return r.in.skipZeros()
	}
	return err
}

// IsEvidence reports whether mqttwarden made the file up to show one finding. Call it after Next.
func (r *Reader) IsEvidence() bool {
	p, ok := r.format.(*pcapng)
	return ok && p.evidence
}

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
		in := newInput(from)
		magic, err := in.peek(magicSize)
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
			from, err = r.unwrap(in.reader, magic)
		}
		if err != nil {
			r.Close()
			return nil, err
		}
		if r.in = in; r.format != nil {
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

func tooLarge(what string, size uint32) error {
	return fmt.Errorf("%s claims %d bytes, and no real one exceeds %d MiB", what, size, maxRecord>>20)
}
