package ledger

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
)

func TestALogStaysInItsSizeClass(t *testing.T) {
	assert.LessOrEqual(t, int(unsafe.Sizeof(SenderLog{})), 208, "every connection that has sent a message has one")
}
