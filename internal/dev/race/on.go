//go:build race

package race

// Enabled says whether the race detector is built in. Under it a sync.Pool drops items at random.
const Enabled = true
