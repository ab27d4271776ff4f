// Package logging makes the log.
package logging

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
)

// New returns a log that writes each line to w in one call, as text unless told otherwise.
// No value can put a control character into it, and a long one is cut.
func New(w io.Writer, settings config.Log, style terminal.Style) zerolog.Logger {
	if settings.Format == "json" {
		w = safeJSON{w}
	} else {
		w = zerolog.ConsoleWriter{Out: w, NoColor: !style.Color, TimeFormat: time.TimeOnly, FormatPrepare: makeSafe}
	}
	level, _ := zerolog.ParseLevel(settings.Level) // the config has checked it
	return zerolog.New(cutValues{w}).Level(level).With().Timestamp().Logger()
}

func makeSafe(event map[string]any) error {
	for key, value := range event {
		switch v := value.(type) {
		case string:
			event[key] = terminal.Safe(v)
		case []any:
			event[key] = terminal.Safe(strings.Trim(fmt.Sprint(v), "[]"))
		}
	}
	return nil
}

type safeJSON struct{ io.Writer }

func (w safeJSON) Write(line []byte) (int, error) {
	_, err := w.Writer.Write(terminal.SafeJSON(line))
	return len(line), err
}
