package report

import (
	"net/netip"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
)

// maxText bounds one text, in bytes.
const maxText = 600

// wireText makes control characters and invalid UTF-8 visible, and cuts a long text short.
func wireText(text string) string { return terminal.Safe(terminal.Cut(text, maxText)) }

func address(addr netip.AddrPort) string {
	if !addr.IsValid() {
		return ""
	}
	return addr.String()
}

// micros returns Unix microseconds that JavaScript holds exactly, whatever time a capture claims.
func micros(t time.Time) int64 {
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
