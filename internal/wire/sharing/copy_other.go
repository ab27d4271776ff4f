//go:build !unix

package sharing

import (
	"errors"
	"os"
)

// Copy is File for a descriptor.
func Copy(uintptr) (*os.File, error) { return nil, errors.ErrUnsupported }
