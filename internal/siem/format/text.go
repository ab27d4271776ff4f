package format

import (
	"fmt"
	"net/netip"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// unsafeRune reports whether a reader might take r for a line break, a command or a change of direction.
func unsafeRune(r rune) bool {
	if r <= 0x9f {
		return r < ' ' || r >= 0x7f
	}
	return r == '\u2028' || r == '\u2029' || r == '\ufeff' || unicode.Is(unicode.Bidi_Control, r)
}

// appendText appends text for a format that has no escape for most characters. Those in escapes
// are replaced; unsafe ones and invalid bytes are spelled out, as \x1b or \u202e.
func appendText(dst []byte, text string, escapes map[rune]string) []byte {
	backslash := `\`
	if escaped, ok := escapes['\\']; ok {
		backslash = escaped
	}
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch escaped, ok := escapes[r]; {
		case ok:
			dst = append(dst, escaped...)
		case size == 1 && (r == utf8.RuneError || unsafeRune(r)):
			dst = fmt.Appendf(dst, "%sx%02x", backslash, text[0])
		case unsafeRune(r):
			dst = fmt.Appendf(dst, "%su%04x", backslash, r)
		default:
			dst = append(dst, text[:size]...)
		}
		text = text[size:]
	}
	return dst
}

// clip cuts text to width bytes, between characters, and ends it with an ellipsis if it was longer.
func clip(text string, width int) string {
	const ellipsis = "..."
	if len(text) <= width {
		return text
	}
	end := width - len(ellipsis)
	for back := 1; back < utf8.UTFMax && !utf8.RuneStart(text[end]); back++ {
		end--
	}
	return text[:end] + ellipsis
}

// Timestamp writes t in UTC for RFC 3339 and RFC 5424: to the millisecond, or the microsecond if t has one.
func Timestamp(t time.Time) string {
	if t.Nanosecond()/1e3%1e3 == 0 {
		return fourDigitYear(t).Format("2006-01-02T15:04:05.000Z")
	}
	return fourDigitYear(t).Format("2006-01-02T15:04:05.000000Z")
}

// fourDigitYear bounds the time of a capture with a wild clock to what receivers can parse.
func fourDigitYear(t time.Time) time.Time {
	switch t = t.UTC(); {
	case t.Year() > 9999:
		return time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC)
	case t.Year() < 1:
		return time.Time{}
	default:
		return t
	}
}

func epochMillis(t time.Time) int64 { return fourDigitYear(t).UnixMilli() }

// ipText suits a field typed as an address, which takes no zone.
func ipText(addr netip.Addr) string {
	if !addr.IsValid() {
		return ""
	}
	return addr.Unmap().WithZone("").String()
}

func endpointText(endpoint netip.AddrPort) string {
	if !endpoint.IsValid() {
		return ""
	}
	return netip.AddrPortFrom(endpoint.Addr().Unmap(), endpoint.Port()).String()
}

func commaList(items []string) string { return strings.Join(items, ",") }
