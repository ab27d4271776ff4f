package inventory

import (
	"bufio"
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/rivo/uniseg"

	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
)

// aligned returns rows as lines with their cells in columns. Those at the places in numbers are set to the right.
// It makes every cell safe, since a server's answer is no more trusted than the wire.
func aligned(rows [][]string, numbers ...int) []string {
	var columns [][]int
	for _, row := range rows {
		for i := range row {
			if row[i] = terminal.Safe(row[i]); i == len(columns) {
				columns = append(columns, nil)
			}
			columns[i] = append(columns[i], uniseg.StringWidth(row[i]))
		}
	}
	widths := make([]int, len(columns))
	for i, column := range columns {
		widths[i] = usualWidth(column)
	}
	lines := make([]string, len(rows))
	for n, row := range rows {
		for i, cell := range row {
			padding := strings.Repeat(" ", max(widths[i]-uniseg.StringWidth(cell), 0))
			if row[i] = cell + padding; slices.Contains(numbers, i) {
				row[i] = padding + cell
			}
		}
		lines[n] = strings.TrimRight(strings.Join(row, "  "), " ")
	}
	return lines
}

// usualWidth is the widest but for those far beyond the rest, which stay whole and push only their own rows.
func usualWidth(widths []int) int {
	const neverTooWide = 48
	slices.Sort(widths)
	tooWide, _ := slices.BinarySearch(widths, max(neverTooWide, 2*widths[len(widths)/2])+1)
	return widths[tooWide-1]
}

func timeText(t time.Time) string { return t.UTC().Format(time.DateTime) }

// optional is for a text from the wire that may be absent.
func optional(text string) string {
	switch text {
	case "":
		return "-"
	case "-":
		return `"-"`
	default:
		return terminal.Value(text)
	}
}

func stateOf(d *devices.Device) string {
	switch {
	case d.Online:
		return "online"
	case d.Accepted:
		return "offline"
	case d.Unanswered():
		return "unanswered"
	default:
		return "refused"
	}
}

// notes are what an operator would look for first.
func notes(d *devices.Device) (list []string) {
	list = append(list, d.WhyOffline())
	if len(d.Faults) > 0 {
		list = append(list, d.Faults[0].Rule)
	}
	if len(d.Faults) > 1 {
		list[len(list)-1] += " and " + terminal.Count(len(d.Faults)-1, "other rule")
	}
	if d.Accepted && d.RefusalCount > 0 {
		list = append(list, terminal.Count(d.RefusalCount, "attempt")+" not accepted")
	}
	if d.PasswordInClear {
		list = append(list, "password in the clear")
	}
	// A name that is cut, or is no UTF-8, may look like another.
	if strings.ContainsAny(d.Name, "…\ufffd") {
		list = append(list, "id "+d.ID)
	}
	return slices.DeleteFunc(list, func(note string) bool { return note == "" })
}

// writeTable leaves errors to the Flush of out.
func writeTable(out *bufio.Writer, list []devices.Device, style terminal.Style) {
	rows := [][]string{{"DEVICE", "USER", "ADDRESS", "MQTT", "STATE", "LAST SEEN (UTC)", "MESSAGES", "TOPICS", "FINDINGS", "REPAIRS", "NOTES"}}
	var online, faulty int
	for i := range list {
		d := &list[i]
		rows = append(rows, []string{
			optional(d.ClientID), optional(d.Username), cmp.Or(cmp.Or(d.Addresses...), "-"), cmp.Or(d.Protocol, "-"), stateOf(d), timeText(d.LastSeen),
			terminal.Number(d.FromClient.Messages), terminal.Number(len(d.Topics)), terminal.Number(d.Findings), terminal.Number(d.Repairs),
			strings.Join(notes(d), "; "),
		})
		if d.Online {
			online++
		}
		if d.Findings > 0 {
			faulty++
		}
	}
	if len(list) > 0 {
		lines := aligned(rows, 6, 7, 8, 9)
		lines[0] = style.Bold(lines[0])
		_, _ = out.WriteString(strings.Join(lines, "\n") + "\n\n")
	}
	_, _ = out.WriteString(terminal.Count(len(list), "device") + ", " + terminal.Number(online) + " online, " + terminal.Number(faulty) + " faulty\n")
}
