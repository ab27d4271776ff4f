package analyze

import (
	"context"

	"github.com/mqttwarden/mqttwarden/pcap"
	"github.com/mqttwarden/mqttwarden/rules"
)

// Observe reads the input as Run does, for an observer alone. It writes only the log, with what was not inspected.
func Observe(ctx context.Context, options Options, observer rules.Observer) error {
	a, reading, done, err := newAnalysis(options)
	if err != nil {
		return err
	}
	defer done()
	reading.Rules = rules.Options{
		Policy: a.Config.Policy(), Limits: a.Config.Limits.EngineLimits, Sensor: a.Config.Sensor,
		Observer: observer, Report: func(finding rules.Finding) { a.summary.Add(&finding) },
	}
	analyzer, err := pcap.New(reading)
	if err != nil {
		return err
	}
	err = a.read(ctx, analyzer)
	a.summary.Summary, a.summary.Warnings = analyzer.Close(), nil // they are in the log already
	a.bar.clear()
	if err == nil && a.summary.Packets == 0 && a.summary.Findings == 0 {
		return a.summary.NoMQTT()
	}
	for _, omission := range a.summary.Omissions() {
		a.Log.Warn().Msg("not inspected: " + omission)
	}
	return err
}
