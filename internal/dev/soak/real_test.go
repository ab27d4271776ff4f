//go:build real && linux

package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestShortSoak(t *testing.T) {
	done := soak(t, settings{duration: 5 * time.Second, rate: 100, devices: 32, seed: 1})
	t.Log(done)
	assert.Positive(t, done.traced)
	for _, s := range scenarios {
		assert.Positive(t, done.played[s.name], s.name)
	}
}
