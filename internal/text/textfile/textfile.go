// Package textfile reads the small files that an operator writes: configs, certificates and secrets.
package textfile

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxBytes stops a wrong name from filling memory.
const maxBytes = 16 << 20

// ErrNotText is the cause for a file that holds a zero byte.
var ErrNotText = errors.New("it is not text: UTF-16 needs its byte-order mark, and any other file must be UTF-8")

// Read returns a file as Decode gives it. Its error names the file, and unwraps to a cause that does not.
func Read(path string) (string, error) { return ReadUpTo(path, maxBytes) }

// ReadUpTo is Read for a file that may have limit bytes.
func ReadUpTo(path string, limit int) (string, error) {
	text, err := readText(path, limit)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if err != nil {
		return "", fmt.Errorf("cannot read %s: %w", path, err)
	}
	return text, nil
}

// KeyPair reads a certificate and its key, both in PEM.
func KeyPair(certFile, keyFile string) (tls.Certificate, error) {
	cert, certErr := Read(certFile)
	key, keyErr := Read(keyFile)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair([]byte(cert), []byte(key))
}

func readText(path string, limit int) (string, error) {
	raw, err := ReadBytes(path, limit)
	if err != nil {
		return "", err
	}
	return Decode(raw)
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Decode returns a file as UTF-8 with \n line ends. It is UTF-16 only if its byte-order mark says so.
func Decode(raw []byte) (string, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil || bytes.IndexByte(text, 0) >= 0 {
		return "", ErrNotText
	}
	return lineEnds.Replace(string(text)), nil
}
