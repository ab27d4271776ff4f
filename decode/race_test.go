//go:build race

package decode_test

// Under the race detector a sync.Pool drops items at random.
const raceEnabled = true
