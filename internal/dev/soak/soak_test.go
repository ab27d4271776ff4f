package main

import (
	"net"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/rules"
)

func TestOneChangedByteIsNoticed(t *testing.T) {
	client, proxyFront := net.Pipe()
	proxyBack, broker := net.Pipe()
	go func() {
		data := make([]byte, 5)
		_, _ = proxyFront.Read(data)
		data[4]++
		_, _ = proxyBack.Write(data)
	}()
	l := link{ends: [2]net.Conn{client, broker}, compared: new(atomic.Int64)}
	defer l.close()
	l.pass(transfer{from: rules.Client, data: []byte("hello")})
	require.ErrorContains(t, l.err, "the broker got 5 bytes (68 65 6c 6c 70) that differ")
}

func TestGrownMemoryIsNoticed(t *testing.T) {
	warm := usage{resident: 30 * mib, heapGoal: 8 * mib}
	assert.NoError(t, usage{resident: 33 * mib, heapGoal: 9 * mib}.memoryWithin(warm))
	assert.Error(t, usage{resident: 50 * mib, heapGoal: 8 * mib}.memoryWithin(warm))
	assert.Error(t, usage{resident: 30 * mib, heapGoal: 28 * mib}.memoryWithin(warm))
}

func TestWeightsAreShares(t *testing.T) {
	total := 0
	for _, s := range scenarios {
		total += s.weight
	}
	assert.Equal(t, 100, total)
}
