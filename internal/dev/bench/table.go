package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const tableHeader = "| Work | mqttwarden | HAProxy | nginx | Ratio (middle half) |\n|---|--:|--:|--:|--:|\n"

// line is one line of the table.
type line struct {
	work string
	// cells are in the order of programs.
	cells [3]string
	ratio string
}

func (l line) String() string {
	return "| " + strings.Join([]string{l.work, l.cells[0], l.cells[1], l.cells[2], l.ratio}, " | ") + " |"
}

// quantile returns the value that a fraction q of the samples lie below.
func quantile[V cmp.Ordered](samples []V, q float64) V {
	return slices.Sorted(slices.Values(samples))[int(q*float64(len(samples)-1)+0.5)]
}

func median(samples []float64) float64 { return quantile(samples, 0.5) }

// ratios divides slices of the same round, which met much the same noise.
func ratios(dividends, divisors []float64) []float64 {
	quotients := make([]float64, len(dividends))
	for i := range quotients {
		quotients[i] = dividends[i] / divisors[i]
	}
	return quotients
}

func spread(samples []float64) string {
	return fmt.Sprintf("%.2f (%.2f–%.2f)", median(samples), quantile(samples, 0.25), quantile(samples, 0.75))
}

func microseconds(nanoseconds float64) string {
	if nanoseconds < 1000 {
		return fmt.Sprintf("%.2f µs", nanoseconds/1000)
	}
	return fmt.Sprintf("%.1f µs", nanoseconds/1000)
}

func kilobytes(bytes float64) string { return fmt.Sprintf("%.2f kB", bytes/1000) }
