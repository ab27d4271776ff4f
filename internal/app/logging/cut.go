package logging

import (
	"encoding/json"
	"io"
	"regexp"

	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
)

// maxValue bounds each text in a line of the log, in bytes. An error may quote what a peer sent.
const maxValue = 1024

// jsonText matches a string, with its key if it is a stack trace, which is ours and is needed whole.
var jsonText = regexp.MustCompile(`(?:"stack":)?"(?:[^"\\]|\\.)*"`)

// cutValues shortens the texts in each JSON line that it passes on.
type cutValues struct{ io.Writer }

func (w cutValues) Write(line []byte) (int, error) {
	short := line
	if len(line) > maxValue {
		short = jsonText.ReplaceAllFunc(line, cutValue)
	}
	_, err := w.Writer.Write(short)
	return len(line), err
}

func cutValue(quoted []byte) []byte {
	var text string
	if len(quoted) <= maxValue || json.Unmarshal(quoted, &text) != nil {
		return quoted
	}
	short, _ := json.Marshal(terminal.Cut(text, maxValue)) // a string always encodes
	return short
}
