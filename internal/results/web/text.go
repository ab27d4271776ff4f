package web

import (
	"net/netip"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
	"github.com/mqttwarden/mqttwarden/rules"
)

// maxText bounds one text, in bytes. It has room for a message that quotes a long topic.
const maxText = 1200

// Text makes control characters and invalid UTF-8 visible, and cuts a long text short with a mark.
func Text(text string) string { return terminal.Safe(terminal.Cut(text, maxText)) }

// wasCut reports whether the engine has cut a name short.
func wasCut(name string) bool { return len(name) >= rules.MaxText && strings.HasSuffix(name, "…") }

func address(addr netip.AddrPort) string {
	if !addr.IsValid() {
		return ""
	}
	return addr.String()
}

// Micros returns Unix microseconds that JavaScript holds exactly, whatever time a capture claims.
func Micros(t time.Time) int64 {
	const latest = 1<<53 - 1
	switch {
	case t.Unix() < 0:
		return 0
	case t.Unix() >= latest/1_000_000:
		return latest
	default:
		return t.UnixMicro()
	}
}
