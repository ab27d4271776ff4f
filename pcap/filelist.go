package pcap

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

func listFiles(path string) ([]*file, error) {
	if path == "-" {
		return []*file{{name: path, stream: os.Stdin}}, nil
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, withoutPath(err))
	}
	if !info.IsDir() {
		f := &file{name: path, size: info.Size()}
		if !info.Mode().IsRegular() {
			f.size, f.stream = 0, &namedPipe{path: path}
		}
		return []*file{f}, nil
	}
	var files []*file
	// The separator makes the walk enter a folder that is named by a symbolic link.
	err = filepath.WalkDir(path+string(filepath.Separator), func(name string, _ fs.DirEntry, err error) error {
		if info, statErr := os.Stat(name); err == nil && statErr == nil && info.Mode().IsRegular() {
			files = append(files, &file{name: name, size: info.Size(), inFolder: true})
		}
		return err
	})
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("%s: the folder is empty", path)
	}
	return files, err
}

func withoutPath(err error) error {
	if inner := (*fs.PathError)(nil); errors.As(err, &inner) {
		return inner.Err
	}
	return err
}

// compareNames orders runs of digits by their value, so that capture.pcap2 precedes capture.pcap10.
func compareNames(x, y string) int {
	const digits = "0123456789"
	for x != "" && y != "" {
		n, m := len(x)-len(strings.TrimLeft(x, digits)), len(y)-len(strings.TrimLeft(y, digits))
		if n == 0 || m == 0 {
			n, m = 1, 1
		}
		if order := cmp.Or(cmp.Compare(n, m), cmp.Compare(x[:n], y[:m])); order != 0 {
			return order
		}
		x, y = x[n:], y[m:]
	}
	return cmp.Compare(x, y)
}
