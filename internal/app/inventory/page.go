package inventory

import (
	"bufio"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
)

// writePages leaves errors to the Flush of out.
func writePages(out *bufio.Writer, list []devices.Device, style terminal.Style) {
	for i := range list {
		p := page{terminal.Page{Style: style}}
		if i > 0 {
			p.Line()
		}
		p.device(&list[i])
		_, _ = out.WriteString(p.String())
	}
}

// page shows all that is known of one device.
type page struct{ terminal.Page }

func (p *page) device(d *devices.Device) {
	p.Line(p.Bold(terminal.Value(d.Name)), stateOf(d))
	p.fact(d.WhyOffline() != "", "why", d.WhyOffline())
	p.fact(true, "id", d.ID)
	p.fact(d.ClientID == "", "client id", "none")
	p.fact(d.Username != "", "user", terminal.Value(d.Username))
	p.fact(d.Subject != "", "certificate", d.Subject)
	p.fact(true, "addresses", strings.Join(d.Addresses, ", "))
	p.fact(d.Protocol != "", "MQTT", d.Protocol)
	if all := slices.Concat(d.Connections, d.Refusals); len(all) > 0 {
		p.fact(all[0].BrokerAddr != "", "broker", brokerText(&all[0]))
	}
	p.fact(d.PasswordInClear, "password", "sent in the clear")
	p.fact(true, "seen", timeText(d.FirstSeen)+" to "+timeText(d.LastSeen)+" UTC")
	p.fact(true, "sent", trafficText(d.FromClient))
	p.fact(true, "received", trafficText(d.FromBroker))
	p.fact(d.Repairs > 0, "repaired", terminal.Count(d.Repairs, "duplicate"))
	p.fact(d.WouldRepair > 0, "repairable", terminal.Count(d.WouldRepair, "duplicate"))
	p.connections("Connections", d.Connections, d.ConnectionCount)
	p.connections("Not accepted", d.Refusals, d.RefusalCount)
	p.topics("Publishes", d.Topics, d.FromClient.Unlisted)
	p.topics("Receives", d.Received, d.FromBroker.Unlisted)
	p.subscriptions(d)
	p.faults("Findings", d.Faults)
	p.faults("Findings on the connections that were not accepted", d.RefusalFaults)
	p.faults("The broker's faults on its connections", d.BrokerFaults)
}

func (p *page) fact(applies bool, label, text string) {
	if applies {
		p.Row(label, terminal.Safe(text))
	}
}

// section writes nothing if there is only the row of headings.
func (p *page) section(title string, rows [][]string, numbers ...int) {
	if len(rows) == 1 {
		return
	}
	p.Line()
	p.Line(p.Bold(title))
	for i, line := range aligned(rows, numbers...) {
		if i == 0 {
			line = p.Dim(line)
		}
		p.Line("", line)
	}
}

// brokerText has the address by which the broker's log knows the device.
func brokerText(c *devices.Connection) string {
	if c.LocalAddr == "" {
		return c.BrokerAddr
	}
	return c.BrokerAddr + ", dialled from " + c.LocalAddr
}

func trafficText(t devices.Traffic) string {
	return terminal.Count(t.Messages, "message") + ", " + terminal.Count(t.Packets, "packet") + ", " + terminal.Count(t.Bytes, "byte")
}

func (p *page) connections(title string, list []devices.Connection, total uint64) {
	if total > uint64(len(list)) {
		title += fmt.Sprintf(", the latest %d of %s", len(list), terminal.Number(total))
	}
	rows := [][]string{{"OPENED (UTC)", "FROM", "MESSAGES", "CLOSED", "AFTER", "WHY"}}
	for _, c := range list {
		row := []string{timeText(c.Opened), c.ClientAddr, terminal.Number(c.FromClient.Messages), "-", "-", "still open"}
		if !c.Closed.IsZero() {
			row[3], row[4], row[5] = timeText(c.Closed), durationText(c.Closed.Sub(c.Opened)), c.Ending()
		}
		rows = append(rows, row)
	}
	p.section(title, rows, 2, 4)
}

func durationText(d time.Duration) string {
	if d < time.Minute {
		return d.Round(time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

func (p *page) topics(title string, list []devices.Topic, unlisted uint64) {
	if unlisted > 0 {
		title += ", but for " + terminal.Count(unlisted, "message") + " on other or unknown topics"
	}
	rows := [][]string{{"TOPIC", "MESSAGES", "BYTES", "SIZE", "QOS"}}
	if len(list) > 0 && list[0].Payloads != "" {
		rows[0] = append(rows[0], "PAYLOADS")
	}
	for _, t := range list {
		size := terminal.Number(t.MinSize)
		if t.MaxSize != t.MinSize {
			size += "-" + terminal.Number(t.MaxSize)
		}
		rows = append(rows, []string{terminal.Value(t.Topic), terminal.Number(t.Messages), terminal.Number(t.Bytes), size, fmt.Sprint(t.QoS), payloadsText(&t)})
	}
	p.section(title, rows, 1, 2, 3, 4)
}

func payloadsText(t *devices.Topic) string {
	switch t.Payloads {
	case devices.Repeat:
		return "repeat: not for --unique"
	case devices.Unique:
		return "no repeat among " + terminal.Number(t.Compared)
	case devices.Unknown:
		return "too little seen to tell"
	default:
		return ""
	}
}

func (p *page) subscriptions(d *devices.Device) {
	title, rows := "Subscriptions", [][]string{{"FILTER", "QOS"}}
	if d.MoreSubscriptions {
		title += ", as many as fit"
	}
	for _, s := range d.Subscriptions {
		row := []string{terminal.Value(s.Filter), fmt.Sprint(s.QoS)}
		if s.Unanswered {
			row = append(row, "no SUBACK was seen")
		}
		rows = append(rows, row)
	}
	p.section(title, rows, 1)
}

func (p *page) faults(title string, list []devices.Fault) {
	rows := [][]string{{"RULE", "SEVERITY", "COUNT", "CERTAIN", "KILLS", "REPAIRS", "LAST (UTC)"}}
	for _, f := range list {
		rows = append(rows, []string{
			f.Rule, f.Severity, terminal.Number(f.Count), terminal.Number(f.Certain), terminal.Number(f.Kills), terminal.Number(f.Repairs), timeText(f.LastSeen),
		})
	}
	p.section(title, rows, 2, 3, 4, 5)
}
