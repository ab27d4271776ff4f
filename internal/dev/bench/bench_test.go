package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRatioIsTakenWithinEachRound(t *testing.T) {
	// The noisy second round spoils the ratio of the medians, which is 2, and not that of each round.
	ratio := ratios([]float64{1, 10, 4}, []float64{1, 10, 2})
	assert.Equal(t, "1.00 (1.00–2.00)", spread(ratio))
}

func TestUnknownRowIsRefusedByName(t *testing.T) {
	_, err := choose("small,lagre")
	require.ErrorContains(t, err, `no row "lagre": there are small, pipelined, large`)
}

func TestBrokerWithholdsAcksAcrossTheWrapOfIdentifiers(t *testing.T) {
	work := workload{connections: 1, window: 512, payload: 8, withheld: identifiers - 512}
	lane := newLane(t, settings{}, direct, work)
	acked := lane.load(0) + lane.load(0)
	device := lane.devices[0]
	assert.Greater(t, device.sent, identifiers)
	assert.Equal(t, work.withheld, device.sent-acked)
}
