// Package format renders events as one line each: our JSON, CEF, LEEF 2.0, ECS or OCSF.
//
// Whatever the wire sent, a line is valid UTF-8 with no control character or bidirectional mark,
// and a value cannot end its field.
package format

import (
	"fmt"
	"strings"

	"github.com/mqttwarden/mqttwarden/rules"
)

// Format names a schema.
type Format string

// The formats.
const (
	JSON Format = "json"
	CEF  Format = "cef"
	LEEF Format = "leef"
	ECS  Format = "ecs"
	OCSF Format = "ocsf"
)

const product = "mqttwarden"

// Names lists the formats.
func Names() []string {
	return []string{string(JSON), string(CEF), string(LEEF), string(ECS), string(OCSF)}
}

// Parse returns the format with this name, in any case.
func Parse(name string) (Format, error) {
	for _, known := range Names() {
		if strings.EqualFold(name, known) {
			return Format(known), nil
		}
	}
	return "", fmt.Errorf("unknown format %q: want one of %s", name, strings.Join(Names(), ", "))
}

// UnmarshalText is Parse.
func (f *Format) UnmarshalText(text []byte) (err error) {
	*f, err = Parse(string(text))
	return err
}

// IsJSON reports whether a line of this format is a JSON object.
func (f Format) IsJSON() bool { return f != CEF && f != LEEF }

// Encoder renders events. The zero value writes our JSON. It is safe for concurrent use.
type Encoder struct {
	Format Format
	// Version is the program's, for the formats that name their producer.
	Version string
}

// AppendFinding appends a finding to dst, with no line break.
func (e Encoder) AppendFinding(dst []byte, finding *rules.Finding) []byte {
	return e.Append(dst, NewEvent(finding))
}

// Append appends an event to dst, with no line break.
func (e Encoder) Append(dst []byte, event *Event) []byte {
	switch e.Format {
	case CEF:
		return appendCEF(dst, event, e.version())
	case LEEF:
		return appendLEEF(dst, event, e.version())
	case ECS:
		return appendECS(dst, event, e.version())
	case OCSF:
		return appendOCSF(dst, event, e.version())
	default:
		return appendJSON(dst, event)
	}
}

// MinLimit is the least that AppendWithin can promise to fit in.
const MinLimit = 900

// AppendWithin is Append for a line of at most limit bytes, which must be MinLimit or more. It
// shortens values, never the line, so what it writes is well formed, and marked as truncated.
func (e Encoder) AppendWithin(dst []byte, event *Event, limit int) []byte {
	start := len(dst)
	dst = e.Append(dst, event)
	for width := 2048; len(dst)-start > limit; width /= 2 {
		if width < 32 {
			return e.Append(dst[:start], event.bare())
		}
		dst = e.Append(dst[:start], event.clipped(width))
	}
	return dst
}

// version fits the 31 bytes of a CEF header field.
func (e Encoder) version() string {
	if e.Version == "" {
		return "dev"
	}
	return clip(e.Version, 31)
}
