package logging

import (
	"sync"
	"time"

	"github.com/rs/zerolog"
)

// RuleFailures returns a rules.Options.RuleFailed that logs once a minute for each rule.
func RuleFailures(log zerolog.Logger) func(ruleID, connID string, err error) {
	var samplers sync.Map
	return func(ruleID, connID string, err error) {
		sampler, known := samplers.Load(ruleID)
		if !known {
			sampler, _ = samplers.LoadOrStore(ruleID, &zerolog.BurstSampler{Burst: 1, Period: time.Minute})
		}
		if sampler.(zerolog.Sampler).Sample(zerolog.WarnLevel) {
			log.Warn().Str("rule", ruleID).Str("conn_id", connID).Err(err).
				Msg("a custom rule's condition failed, and then only a rule whose action is kill fires; this is logged once a minute for each rule")
		}
	}
}
