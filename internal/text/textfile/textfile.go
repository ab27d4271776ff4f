// Package textfile reads the small files that an operator writes: configs, certificates and secrets.
package textfile

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"unicode/utf16"
)

// maxBytes stops a wrong name from filling memory.
const maxBytes = 16 << 20

// Read returns a file as Decode gives it. Its error names the file, and unwraps to a cause that does not.
func Read(path string) (string, error) {
	raw, err := readBounded(path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if err != nil {
		return "", fmt.Errorf("cannot read %s: %w", path, err)
	}
	return Decode(raw), nil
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

func readBounded(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	raw, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	if len(raw) > maxBytes {
		return nil, fmt.Errorf("it is larger than %d MiB", maxBytes>>20)
	}
	return raw, err
}

// Decode returns a file as UTF-8 with \n line ends, however an editor saved it.
func Decode(raw []byte) string {
	if order := utf16Order(raw); order != nil {
		units := make([]uint16, len(raw)/2)
		for i := range units {
			units[i] = order.Uint16(raw[2*i:])
		}
		raw = []byte(string(utf16.Decode(units)))
	}
	const byteOrderMark, dosEndOfFile = "\ufeff", "\x1a"
	text := strings.TrimSuffix(strings.TrimLeft(string(raw), byteOrderMark), dosEndOfFile)
	return strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(text)
}

// utf16Order recognises UTF-16 by its byte-order mark, or by the zero beside an ASCII letter.
func utf16Order(raw []byte) binary.ByteOrder {
	switch {
	case len(raw) < 2:
		return nil
	case bytes.HasPrefix(raw, []byte{0xff, 0xfe}), raw[0] != 0 && raw[1] == 0:
		return binary.LittleEndian
	case bytes.HasPrefix(raw, []byte{0xfe, 0xff}), raw[0] == 0 && raw[1] != 0:
		return binary.BigEndian
	default:
		return nil
	}
}
