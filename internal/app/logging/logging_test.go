package logging

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
)

func TestTheLogIsSafeForATerminal(t *testing.T) {
	const hostile = "\x1b[2J\nforged\u009b\u202e"
	for _, format := range []string{"text", "json"} {
		var written bytes.Buffer
		log := New(&written, config.Log{Level: "warn", Format: format}, terminal.Style{})
		log.Info().Msg("below the level")
		log.Warn().Err(errors.New(hostile)).Str("text", hostile).Strs("list", []string{hostile}).Msg(hostile)
		line := strings.TrimSuffix(written.String(), "\n")
		assert.Equal(t, terminal.Safe(line), line)
		assert.Equal(t, 4, strings.Count(line, "forged"))
	}
}

func TestLongValuesAreCut(t *testing.T) {
	long := strings.Repeat(`é"`, 30_000)
	for _, format := range []string{"text", "json"} {
		var written bytes.Buffer
		log := New(&written, config.Log{Level: "warn", Format: format}, terminal.Style{})
		log.Warn().Err(errors.New(long)).Strs("list", []string{long}).Str("stack", strings.Repeat("s", 5000)).Str("last", "kept").Msg(long)
		line := written.String()
		assert.Equal(t, 3, strings.Count(line, "…"))
		assert.Equal(t, 3*(maxValue/3), strings.Count(line, "é"))
		assert.Contains(t, line, strings.Repeat("s", 5000))
		assert.Contains(t, line, "kept")
	}
}
