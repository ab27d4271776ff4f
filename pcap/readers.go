package pcap

import (
	"context"
	"io"
	"os"
)

// namedPipe opens a named pipe at the first read, since opening one blocks too.
type namedPipe struct {
	path string
	file *os.File
}

func (p *namedPipe) Read(data []byte) (n int, err error) {
	if p.file == nil {
		if p.file, err = os.Open(p.path); err != nil {
			return 0, err
		}
	}
	if n, err = p.file.Read(data); err != nil {
		_ = p.file.Close()
	}
	return n, err
}

// interruptibleReader lets a read from a pipe end with its context. The read itself then stays behind,
// with a buffer of its own, until the pipe yields.
type interruptibleReader struct {
	ctx    context.Context
	r      io.Reader
	buffer []byte
}

func (i *interruptibleReader) Read(p []byte) (int, error) {
	if err := i.ctx.Err(); err != nil {
		return 0, err
	}
	const readSize = 256 << 10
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

// progressReader reports each read, and fails once its context has ended. Without that, a file that
// unpacks to no frames could not be interrupted.
type progressReader struct {
	ctx context.Context
	r   io.Reader
	to  listener
}

func (w *progressReader) Read(p []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := w.r.Read(p)
	w.to.progress(n)
	return n, err
}
