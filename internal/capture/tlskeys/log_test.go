package tlskeys

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAKeyLogMayGrowInTheMiddleOfALine(t *testing.T) {
	var file bytes.Buffer
	keys := NewLog(&file, nil)
	line := fmt.Sprintf("CLIENT_RANDOM %064d %s\n", 0, strings.Repeat("ab", 48))
	file.WriteString(line[:90])
	assert.Nil(t, keys.find([32]byte{}, masterSecret))
	file.WriteString(line[90:])
	assert.Equal(t, bytes.Repeat([]byte{0xab}, 48), keys.find([32]byte{}, masterSecret))
}
