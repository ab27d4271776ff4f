package admin

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/rules"
)

var someRepairs = rules.RepairStats{
	Repaired: map[rules.Remedy]uint64{rules.Answered: 5}, WouldRepair: map[rules.Remedy]uint64{rules.Restored: 4},
	Resends: 3, NotRepaired: map[string]uint64{"too_large": 2},
}

func TestMetricsCountRepairsAndDevices(t *testing.T) {
	page := get(t, "/metrics")
	for _, sample := range []string{
		`copies_repaired_total{remedy="answered"} 5`, `copies_would_repair_total{remedy="restored"} 4`,
		`copies_legal_total 3`, `copies_not_repaired_total{cause="too_large"} 2`, `mode{mode="repair"} 0`,
		"devices_online 1", "database_failing 0",
	} {
		assert.Contains(t, page, "\nmqttwarden_"+sample+"\n")
	}
}
