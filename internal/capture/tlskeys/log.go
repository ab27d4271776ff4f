// Package tlskeys turns the secrets of a TLS key log into keys that open captured records.
package tlskeys

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
)

const (
	maxSecrets    = 2_000_000
	maxKeyLogLine = 1024
)

type secretKind uint8

const (
	masterSecret secretKind = iota
	clientTrafficSecret
	serverTrafficSecret
	earlyTrafficSecret
)

var secretLabels = map[string]secretKind{
	"CLIENT_RANDOM":               masterSecret,
	"CLIENT_TRAFFIC_SECRET_0":     clientTrafficSecret,
	"SERVER_TRAFFIC_SECRET_0":     serverTrafficSecret,
	"CLIENT_EARLY_TRAFFIC_SECRET": earlyTrafficSecret,
}

type secretName struct {
	clientRandom [32]byte
	kind         secretKind
}

// Log holds TLS secrets.
type Log struct {
	source  io.Reader
	warn    func(string)
	secrets map[secretName][]byte
	// unfinished is the last line read from source, if it had no end yet.
	unfinished []byte
	buffer     []byte
	full       bool
}

// NewLog returns a Log that reads source, which may be nil, to its end whenever a secret is missing.
func NewLog(source io.Reader, warn func(message string)) *Log {
	return &Log{source: source, warn: warn}
}

// find returns a secret, or nil.
func (k *Log) find(clientRandom [32]byte, kind secretKind) []byte {
	name := secretName{clientRandom, kind}
	if k.secrets[name] == nil && k.source != nil {
		k.readMore()
	}
	return k.secrets[name]
}

func (k *Log) readMore() {
	if k.buffer == nil {
		k.buffer = make([]byte, 32<<10)
	}
	// A file's own WriteTo would make a new buffer for each secret that is missing.
	if _, err := io.CopyBuffer(k, struct{ io.Reader }{k.source}, k.buffer); err != nil {
		k.source = nil
		k.warn(fmt.Sprintf("the key log cannot be read further: %v", err))
	}
	// The last line may lack its end for good. If it was only cut, the whole one replaces it.
	k.Add(k.unfinished)
}

// Write takes the next bytes of the source.
func (k *Log) Write(data []byte) (int, error) {
	text := append(k.unfinished, data...) //nolint:gocritic // The rest of it is stored below.
	end := bytes.LastIndexByte(text, '\n') + 1
	k.Add(text[:end])
	if len(text)-end > maxKeyLogLine {
		k.unfinished = nil
		return 0, errors.New("it has a line that is too long for a key log")
	}
	k.unfinished = bytes.Clone(text[end:])
	return len(data), nil
}

// Add takes the secrets in text, and passes over all other lines.
func (k *Log) Add(text []byte) {
	for line := range bytes.Lines(text) {
		fields := bytes.Fields(line)
		if len(fields) != 3 || len(fields[1]) != 64 || len(fields[2]) != 64 && len(fields[2]) != 96 {
			continue
		}
		kind, wanted := secretLabels[string(fields[0])]
		name := secretName{kind: kind}
		_, nameErr := hex.Decode(name.clientRandom[:], fields[1])
		if secret, err := hex.AppendDecode(nil, fields[2]); wanted && nameErr == nil && err == nil {
			k.store(name, secret)
		}
	}
}

func (k *Log) store(name secretName, secret []byte) {
	switch {
	case k.secrets == nil:
		k.secrets = map[secretName][]byte{name: secret}
	case len(k.secrets) < maxSecrets:
		k.secrets[name] = secret
	case !k.full:
		k.full = true
		k.warn(fmt.Sprintf("only the first %d TLS secrets are used", maxSecrets))
	}
}
