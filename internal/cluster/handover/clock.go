package handover

import "time"

const (
	// driftRatio is the inverse of the most that two clocks run apart: 500 parts in a million.
	driftRatio = 2000
	// stepTolerance is how far a reading may miss the expected range without counting as a step.
	stepTolerance = Stamp(5000)
	firstReadings = 8
)

// clock bounds the server's time at any local moment, so the nodes' own clocks need not agree.
type clock struct {
	at        time.Time
	low, high Stamp
	readings  int
}

// settled reports whether there have been enough readings for one of them to be quick.
func (c *clock) settled() bool { return c.readings >= firstReadings }

func (c *clock) known() bool { return !c.at.IsZero() }

func (c *clock) bounds(at time.Time) (earliest, latest Stamp) {
	elapsed := Stamp(at.Sub(c.at).Microseconds())
	drift := max(elapsed, -elapsed)/driftRatio + 1
	return c.low + elapsed - drift, c.high + elapsed + drift
}

// observe takes a reading that the server made between sent and received, and reports whether its
// clock has stepped.
func (c *clock) observe(sent, received time.Time, reading Stamp) (stepped bool) {
	trip := Stamp(received.Sub(sent).Microseconds())
	low, high := reading, reading+trip+trip/driftRatio+1
	if c.known() {
		earliest, latest := c.bounds(received)
		apart := max(earliest-high, low-latest)
		stepped = apart > stepTolerance
		if apart <= 0 {
			low, high = max(low, earliest), min(high, latest)
		}
	}
	*c = clock{at: received, low: low, high: high, readings: min(c.readings+1, firstReadings)}
	return stepped
}
