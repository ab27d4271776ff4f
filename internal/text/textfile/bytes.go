package textfile

import (
	"fmt"
	"io"
	"io/fs"
	"os"
)

// ReadBytes returns a file that may not be text, such as DER, and may have limit bytes.
func ReadBytes(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	raw, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if len(raw) > limit {
		return nil, &fs.PathError{Op: "read", Path: path, Err: fmt.Errorf("it is larger than %d MiB", limit>>20)}
	}
	return raw, err
}
