package summary

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
	"github.com/mqttwarden/mqttwarden/rules"
)

// Repair says what a proxy with the same settings would have done about the copies in a capture.
type Repair struct {
	WouldRepair uint64            `json:"would_repair"`
	ByRemedy    map[string]uint64 `json:"by_remedy"`
	// LegalResends counts those among WouldRepair that have no finding.
	LegalResends uint64            `json:"legal_resends"`
	WouldPass    uint64            `json:"would_pass"`
	ByCause      map[string]uint64 `json:"by_cause"`
}

// NewRepair sums up the counts of a dry run.
func NewRepair(stats rules.RepairStats) *Repair {
	r := &Repair{LegalResends: stats.Resends}
	r.WouldRepair, r.ByRemedy = sum(stats.WouldRepair)
	r.WouldPass, r.ByCause = sum(stats.NotRepaired)
	return r
}

// sum returns the total, and the counts above 0.
func sum[Key ~string](counts map[Key]uint64) (total uint64, present map[string]uint64) {
	present = map[string]uint64{}
	for key, count := range counts {
		if total += count; count > 0 {
			present[string(key)] = count
		}
	}
	return total, present
}

// Sentences returns one for the copies that would be stopped, and one for any that would pass. r may be nil.
func (r *Repair) Sentences() []string {
	if r == nil {
		return nil
	}
	if r.WouldRepair+r.WouldPass == 0 {
		return []string{"no duplicate was seen"}
	}
	stopped := fmt.Sprintf("%s of %s would be stopped", terminal.Number(r.WouldRepair), terminal.Count(r.WouldRepair+r.WouldPass, "duplicate"))
	if r.WouldRepair > 0 {
		stopped += ": " + listCounts(r.ByRemedy)
	}
	if r.LegalResends > 0 {
		stopped += fmt.Sprintf(" (%s, with no finding)", terminal.Count(r.LegalResends, "legal re-send"))
	}
	if r.WouldPass == 0 {
		return []string{stopped}
	}
	return []string{stopped, fmt.Sprintf("%s would pass: %s", terminal.Number(r.WouldPass), listCounts(r.ByCause))}
}

// causePhrases follow a count of copies.
var causePhrases = map[string]string{
	"not_unique":  "on a topic that is not set to be unique",
	"repeats":     "on a topic whose payloads turned out to repeat",
	"no_original": "whose original no longer counts",
	"id_reused":   "whose identifier also carried other content",
	"refused":     "whose original the broker refused",
	"unconfirmed": "whose original may not have been delivered",
	"expired":     "whose original has expired",
	"retained":    "retained on an earlier connection",
	"too_large":   "too large to hold",
	"timeout":     "that would wait too long",
	"memory":      "with too much waiting",
}

func listCounts(counts map[string]uint64) string {
	var parts []string
	for _, key := range byCount(counts) {
		parts = append(parts, terminal.Number(counts[key])+" "+cmp.Or(causePhrases[key], key))
	}
	return strings.Join(parts, ", ")
}

// writeRepair writes the counts, and the next step on the way from a capture to a proxy that repairs.
func (r *Run) writeRepair(page *terminal.Page) {
	label := "repair"
	for _, sentence := range r.Repair.Sentences() {
		page.Prose(label, sentence)
		label = ""
	}
	switch flags := r.copied.uniqueFlags(r.UniqueTopics); {
	case flags != "":
		page.Prose("next", "if the payloads on these topics never repeat, as with a timestamp, count the duplicates that repair would stop, with:")
		page.Row("", "--mode repair "+flags)
	case r.Repair == nil && len(r.copied) > 0:
		page.Prose("next", "count the duplicates that repair would stop, with --mode repair")
	case r.Repair != nil && r.Repair.WouldRepair > 0:
		page.Prose("next", `to stop them, run "mqttwarden proxy" with the same settings between the devices and their broker`)
	}
}
