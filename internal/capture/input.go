package capture

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
)

const readSize = 256 << 10

// input hands out records in place, and copies only those that exceed its buffer.
type input struct {
	reader *bufio.Reader
	source *source
	// unread is the end of reader's buffer. Records are cut from it, and reader is told only when it must
	// read again, which saves several calls for each frame.
	unread []byte
	large  bytes.Buffer
	// records counts those that have a frame number.
	records uint64
}

// source counts what is read, and keeps its first error, which a look ahead would use up.
type source struct {
	io.Reader
	size int64
	err  error
}

func (s *source) Read(p []byte) (n int, err error) {
	if s.err == nil {
		n, s.err = s.Reader.Read(p)
		s.size += int64(n)
	}
	return n, s.err
}

func newInput(from io.Reader) *input {
	s := &source{Reader: from}
	return &input{reader: bufio.NewReaderSize(s, readSize), source: s}
}

// offset returns the place of the next byte in the file.
func (in *input) offset() int64 { return in.source.size - int64(len(in.unread)) }

// peek returns the next n bytes and leaves them unread, or fewer with an error.
func (in *input) peek(n int) ([]byte, error) {
	if n <= len(in.unread) {
		return in.unread[:n], nil
	}
	return in.fill(n)
}

func (in *input) fill(n int) (data []byte, err error) {
	in.withReader(func() { data, err = in.reader.Peek(n) })
	return data, err
}

// withReader brings reader up to date for use, and unread after it.
func (in *input) withReader(use func()) {
	_, _ = in.reader.Discard(in.reader.Buffered() - len(in.unread)) // buffered bytes cannot fail
	use()
	in.unread, _ = in.reader.Peek(in.reader.Buffered())
}

// discard passes over n bytes that peek has returned.
func (in *input) discard(n int) { in.unread = in.unread[n:] }

// take returns the next n bytes, which expire at the next call. It returns io.EOF only if there are none.
func (in *input) take(n int) ([]byte, error) {
	data, _, err := in.takeAndPeek(n, 0)
	return data, err
}

// takeAndPeek is take that, if the bytes end in a zero, also returns up to so many that follow them.
func (in *input) takeAndPeek(n, more int) (data, next []byte, err error) {
	if n+more > readSize {
		// The buffer grows with the bytes that come, not with the length that is claimed.
		in.large.Reset()
		if in.withReader(func() { _, err = io.CopyN(&in.large, in.reader, int64(n)) }); err != nil {
			return nil, nil, inRecord(err)
		}
		if data = in.large.Bytes(); data[n-1] == 0 {
			next, _ = in.peek(more)
		}
		return data, next, nil
	}
	if data, err = in.look(n); err != nil {
		return nil, nil, err
	}
	if data[n-1] == 0 {
		data, _ = in.peek(n + more)
	}
	in.discard(n)
	return data[:n], data[n:], nil
}

// look is take that leaves the bytes unread, for a header.
func (in *input) look(n int) ([]byte, error) {
	if n <= len(in.unread) {
		return in.unread[:n], nil
	}
	data, err := in.fill(n)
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

// skipZeros reads on from a block of zeros, and returns the error for what follows it.
func (in *input) skipZeros() error {
	for {
		data, err := in.peek(max(len(in.unread), 1))
		switch {
		case !allZero(data):
			return errZeros
		case errors.Is(err, io.EOF):
			return ErrZeroEnd
		case err != nil:
			return err
		}
		in.discard(len(data))
	}
}

// trailingZeros counts the zeros at the end of data.
func trailingZeros(data []byte) int { return len(data) - len(bytes.TrimRight(data, "\x00")) }

func allZero(data []byte) bool {
	return !slices.ContainsFunc(data, func(b byte) bool { return b != 0 })
}
