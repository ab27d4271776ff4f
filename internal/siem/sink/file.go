package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
	"github.com/mqttwarden/mqttwarden/internal/text/scalar"
)

const (
	defaultMaxSize scalar.Size = 100 << 20
	defaultKeep                = 5
)

var fileScheme = scheme{
	protocol:     fileProtocol,
	keys:         []string{"max_size", "keep"},
	parseAddress: parseFileAddress,
	destination:  fileDestination,
	open:         openFile,
}

// misplacedPassword finds the credentials of a URL that was given the scheme of a file.
var misplacedPassword = regexp.MustCompile(`^(//|[\w+]+://)[^/]*:[^@]*@`)

func parseFileAddress(t *target, _, rest string) error {
	if misplacedPassword.MatchString(rest) {
		return errCredentials
	}
	t.address.Path = filePath(rest)
	if t.displayName = "file:" + t.address.Path; t.address.Path == "" {
		return errors.New("the URL names no file: write file:///var/log/findings.json")
	}
	return nil
}

// filePath reads file:///absolute, file:relative, file://relative and file:///C:/windows.
func filePath(rest string) string {
	path := strings.TrimPrefix(rest, "//")
	if unescaped, err := url.PathUnescape(path); err == nil {
		path = unescaped
	}
	if len(path) > 2 && path[0] == '/' && path[2] == ':' {
		return path[1:]
	}
	return path
}

func fileDestination(t *target) (address, index string) {
	path, _ := filepath.Abs(t.address.Path)
	return path, ""
}

// fileTransport appends lines to a file, and rotates it to NAME.1, NAME.2 and so on.
type fileTransport struct {
	*target
	file *os.File
	size int64
	// regular is false for a pipe or a device, which is neither rotated nor synced.
	regular bool
}

func openFile(t *target) (transport, error) {
	f := &fileTransport{target: t}
	if info, err := os.Stat(t.address.Path); err == nil && info.Mode()&fs.ModeNamedPipe != 0 {
		// Opening it waits for a reader, which only the sink's own goroutine may do.
		return f, nil
	}
	// A path that cannot be written is a mistake in the config, and best told at the start.
	err := f.open()
	f.close()
	return f, err
}

func (f *fileTransport) open() error {
	file, err := os.OpenFile(f.address.Path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return errors.Join(err, file.Close())
	}
	f.file, f.size, f.regular = file, info.Size(), info.Mode().IsRegular()
	if link, err := os.Lstat(f.address.Path); err == nil && !link.Mode().IsRegular() {
		// Rotating a link, such as /dev/stdout, would rename the link.
		f.regular = false
	}
	return nil
}

// ensureOpen opens the file if need be, also if it was moved or deleted under us.
func (f *fileTransport) ensureOpen() error {
	if f.file != nil {
		held, _ := f.file.Stat()
		if named, err := os.Stat(f.address.Path); err == nil && held != nil && os.SameFile(held, named) {
			f.size = held.Size()
			return nil
		}
		f.close()
	}
	if err := f.open(); err != nil {
		return err
	}
	if f.regular && f.size > 0 && lacksFinalNewline(f.address.Path, f.size) {
		return f.write([]byte("\n"))
	}
	return nil
}

// lacksFinalNewline reports whether a crash left the last line unfinished.
func lacksFinalNewline(path string, size int64) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	var last [1]byte
	_, err = file.ReadAt(last[:], size-1)
	return err == nil && last[0] != '\n'
}

func (f *fileTransport) send(_ context.Context, events []*format.Event) attempt {
	if err := f.ensureOpen(); err != nil {
		return failed(events, err)
	}
	var lines []byte
	for i, event := range events {
		before := len(lines)
		lines = append(f.encoder.Append(lines, event), '\n')
		if !f.regular || f.size+int64(len(lines)) <= int64(cmp.Or(f.MaxSize, defaultMaxSize)) {
			continue
		}
		if i > 0 {
			if err := f.write(lines[:before]); err != nil {
				return failed(events, err)
			}
			return attempt{retry: events[i:]}
		}
		if f.size > 0 {
			return attempt{retry: events, err: f.rotate()}
		}
	}
	return failed(events, f.write(lines))
}

// write stores all of lines, or takes back what it wrote.
func (f *fileTransport) write(lines []byte) error {
	_, err := f.file.Write(lines)
	if err == nil && f.regular {
		err = f.file.Sync()
	}
	if err != nil {
		if f.regular {
			_ = f.file.Truncate(f.size)
		}
		f.close()
		return err
	}
	f.size += int64(len(lines))
	return nil
}

func (f *fileTransport) rotate() error {
	f.close()
	numbered := func(n int) string { return fmt.Sprintf("%s.%d", f.address.Path, n) }
	// Only the files up to the first free number move, so a rotation that is retried deletes no more.
	last := 1
	for ; last < cmp.Or(f.Keep, defaultKeep); last++ {
		if _, err := os.Lstat(numbered(last)); err != nil {
			break
		}
	}
	for n := last; n > 1; n-- {
		if err := os.Rename(numbered(n-1), numbered(n)); err != nil {
			return err
		}
	}
	return os.Rename(f.address.Path, numbered(1))
}

func (f *fileTransport) close() {
	if f.file != nil {
		_ = f.file.Close()
		f.file = nil
	}
}
