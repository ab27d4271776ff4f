package pcap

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
	// After a gap, a record's number is found by trial. Each byte of a record earns trialsPerByte
	// bytes of trials, so that no capture can make them take long.
	initialTrialBytes = 256 << 20
	trialsPerByte     = 32
)

type secretKind uint8

const (
	masterSecret secretKind = iota
	clientTrafficSecret
	serverTrafficSecret
)

var secretLabels = map[string]secretKind{
	"CLIENT_RANDOM":           masterSecret,
	"CLIENT_TRAFFIC_SECRET_0": clientTrafficSecret,
	"SERVER_TRAFFIC_SECRET_0": serverTrafficSecret,
}

type secretName struct {
	clientRandom [32]byte
	kind         secretKind
}

// keyLog holds TLS secrets.
type keyLog struct {
	source  io.Reader
	warn    func(string)
	secrets map[secretName][]byte
	// unfinished is the last line read from source, if it had no end yet.
	unfinished []byte
	trials     int
	full       bool
}

// find returns a secret, or nil.
func (k *keyLog) find(clientRandom [32]byte, kind secretKind) []byte {
	name := secretName{clientRandom, kind}
	if k.secrets[name] == nil && k.source != nil {
		k.readMore()
	}
	return k.secrets[name]
}

func (k *keyLog) readMore() {
	if _, err := io.Copy(k, k.source); err != nil {
		k.source = nil
		k.warn(fmt.Sprintf("the key log cannot be read further: %v", withoutPath(err)))
	}
	// The last line may lack its end for good. If it was only cut, the whole one replaces it.
	k.addLines(k.unfinished)
}

// Write takes the next bytes of the source.
func (k *keyLog) Write(data []byte) (int, error) {
	text := append(k.unfinished, data...) //nolint:gocritic // The rest of it is stored below.
	end := bytes.LastIndexByte(text, '\n') + 1
	k.addLines(text[:end])
	if len(text)-end > maxKeyLogLine {
		k.unfinished = nil
		return 0, errors.New("it has a line that is too long for a key log")
	}
	k.unfinished = bytes.Clone(text[end:])
	return len(data), nil
}

// addLines takes the secrets in text, and passes over all other lines.
func (k *keyLog) addLines(text []byte) {
	for line := range bytes.Lines(text) {
		fields := bytes.Fields(line)
		if len(fields) != 3 || len(fields[1]) != 64 || len(fields[2]) != 64 && len(fields[2]) != 96 {
			continue
		}
		kind, wanted := secretLabels[string(fields[0])]
		name := secretName{kind: kind}
		_, nameErr := hex.Decode(name.clientRandom[:], fields[1])
		if secret, err := hex.AppendDecode(nil, fields[2]); wanted && nameErr == nil && err == nil {
			k.add(name, secret)
		}
	}
}

func (k *keyLog) add(name secretName, secret []byte) {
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
