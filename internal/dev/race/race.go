// Package race tells tests whether they run under the race detector.
package race

// Rounds returns full, or few under the race detector. It is for bulk work on one goroutine, which the
// detector makes ten times as dear and in which it finds nothing. make test-real runs the full number.
func Rounds[N any](full, few N) N {
	if Enabled {
		return few
	}
	return full
}
