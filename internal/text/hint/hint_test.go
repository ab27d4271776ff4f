package hint

import (
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestHintsSurviveWrapping(t *testing.T) {
	err := With(fmt.Errorf("reading: %w", With(io.EOF, "inner", "")), "outer")
	assert.EqualError(t, err, "reading: EOF")
	assert.ErrorIs(t, err, io.EOF)
	assert.Equal(t, []string{"inner", "outer"}, Of(err))
	assert.Empty(t, Of(io.EOF))
	assert.NoError(t, With(nil, "unused"))
}

func TestClosest(t *testing.T) {
	names := []string{"second-connect", "second-connect-accepted", "resend-new-id", "mode", "rules"}
	for typed, want := range map[string]string{
		"second-conect": "second-connect", "RESEND-NEW-ID": "resend-new-id", "resend": "resend-new-id", "mdoe": "mode", "rule": "rules",
	} {
		assert.Equal(t, fmt.Sprintf("the closest name is %q", want), Closest(typed, names), typed)
	}
	for _, typed := range []string{"", "x", "certificate"} {
		assert.Empty(t, Closest(typed, names), typed)
	}
}

func TestClosestAllowsForSwappedLetters(t *testing.T) {
	assert.Equal(t, `the closest name is "tls"`, Closest("tsl", []string{"topic", "tls"}))
}
