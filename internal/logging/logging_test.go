package logging

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/terminal"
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
