package repair

import (
	"fmt"
	"strconv"
	"strings"
)

// tables prints the results as docs/simulation.md has them. A run that was left out has a nil Result.
func tables(results []*Result) string {
	var rates, causes, losses, effects table
	allEffects := Counts[SideEffect]{}
	rates.head("Case", "Histories", "Duplicates in `monitor`", "Stopped", "Of QoS 1", "Of QoS 2")
	var explained []*Result
	heads := []string{"Why a duplicate is left"}
	allCauses, with, without := Counts[Cause]{}, Counts[Loss]{}, Counts[Loss]{}
	var accepted [2]int
	lostByRepair := 0
	for i, r := range results {
		if r == nil {
			continue
		}
		letter := string(rune('A' + i))
		rates.row(letter+". "+runs[i].title, number(r.Histories), number(r.Monitor.Duplicates[1]+r.Monitor.Duplicates[2]),
			percent(r.Stopped(1, 2)), percent(r.Stopped(1)), percent(r.Stopped(2)))
		if runs[i].setup.UniqueTopics {
			explained, heads = append(explained, r), append(heads, letter)
			allCauses.merge(r.Repair.Causes)
		}
		allEffects.merge(r.Repair.SideEffects)
		with.merge(r.Repair.Losses)
		without.merge(r.Monitor.Losses)
		accepted[0], accepted[1] = accepted[0]+r.Monitor.Accepted, accepted[1]+r.Repair.Accepted
		for failure, count := range r.Failures {
			if failure.Property == NoLoss {
				lostByRepair += count.N
			}
		}
	}
	causes.head(heads...)
	for _, cause := range allCauses.Labels() {
		cells := []string{string(cause)}
		for _, r := range explained {
			cells = append(cells, number(r.Repair.Causes[cause].N))
		}
		causes.row(cells...)
	}
	losses.head("Messages", "`monitor`", "`repair`")
	losses.row("That the device saw accepted", number(accepted[0]), number(accepted[1]))
	losses.row("**Histories with one that is lost against the promise**", "", number(lostByRepair))
	for _, loss := range []Loss{BrokerForgot, IdentifierInUse, WrongAck, OriginalForgot, OriginalInUse, NotUnique} {
		losses.row("Lost: "+string(loss), number(without[loss].N), number(with[loss].N))
	}
	effects.head("A finding that only one side has", "Histories")
	for _, effect := range allEffects.Labels() {
		effects.row(string(effect), number(allEffects[effect].N))
	}
	return strings.Join([]string{rates.String(), causes.String(), losses.String(), effects.String()}, "\n")
}

type table struct{ strings.Builder }

func (t *table) head(cells ...string) {
	t.row(cells...)
	t.WriteString("|---" + strings.Repeat("|--:", len(cells)-1) + "|\n")
}

func (t *table) row(cells ...string) { t.WriteString("| " + strings.Join(cells, " | ") + " |\n") }

func percent(value float64) string { return fmt.Sprintf("%.1f%%", value) }

func number(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", number(n/1000), n%1000)
}
