package analyze

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheProgressBarMakesRoomForFindings(t *testing.T) {
	var screen strings.Builder
	assert.Nil(t, newProgressBar(&screen), "it is for terminals")
	bar := &progressBar{w: &screen}
	bar.show(25, 100)
	assert.Contains(t, screen.String(), "25%")
	bar.clear()
	assert.Regexp(t, `\r +\r$`, screen.String())
}
