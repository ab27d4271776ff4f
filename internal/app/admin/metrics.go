package admin

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/app/fleet"
	"github.com/mqttwarden/mqttwarden/internal/app/history"
	"github.com/mqttwarden/mqttwarden/internal/app/output"
	"github.com/mqttwarden/mqttwarden/internal/cluster/store"
	"github.com/mqttwarden/mqttwarden/proxy"
	"github.com/mqttwarden/mqttwarden/rules"
)

func metricsHandler(node Node) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{node}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	// Out of descriptors, the process collector fails, just when the other metrics matter most.
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
}

// collector reads the counts that the node keeps anyway, so no packet pays for a metric. Every label
// comes from the code or the config, and none from the wire.
type collector struct{ node Node }

// Describe says nothing, since the series change with a reload.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	s, status := scrape(out), c.node.Status()
	s.process(&status)
	s.upgrade(&status.Upgrade)
	s.engine(&status.Engine)
	s.repairs(&status.Engine.Repairs)
	s.limits(&status)
	for i := range status.Proxy.Listeners {
		s.listener(&status.Proxy.Listeners[i])
	}
	s.findings(c.node.History(), status.Rules)
	s.fleet(c.node.Fleet())
	s.output(&status.Output)
	if status.Store != nil {
		s.store(status.Store)
	}
}

type scrape chan<- prometheus.Metric

// add sends one sample. Labels alternate between names and values. A name in _total is a counter.
func (s scrape) add(name, help string, value float64, labels ...string) {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	var names, values []string
	for pair := range slices.Chunk(labels, 2) {
		names, values = append(names, pair[0]), append(values, strings.ToValidUTF8(pair[1], "?"))
	}
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc("mqttwarden_"+name, help, names, nil), kind, value, values...)
}

// byLabel sends a count for each value of one more label.
func (s scrape) byLabel(name, help, label string, counts map[string]uint64, labels ...string) {
	for value, count := range counts {
		s.add(name, help, float64(count), append([]string{label, value}, labels...)...)
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

var sides = []rules.Side{rules.Client, rules.Broker}

func (s scrape) process(status *Status) {
	s.add("build_info", "Always 1.", 1, "version", status.Version)
	for _, mode := range []rules.Mode{rules.Monitor, rules.RepairMode, rules.Enforce, rules.Strict} {
		s.add("mode", "1 for the mode in force, before overrides.", oneIf(mode == status.Mode), "mode", mode.String())
	}
	s.add("dry_run", "1 while kills and repairs are only marked, under any override.", oneIf(status.DryRun))
	config := status.Config
	s.add("config_last_reload_successful", "0 if the last reload failed, and the settings before it are in force.", oneIf(config.Err == nil))
	s.add("config_last_reload_success_timestamp_seconds", "When the settings in force were read.", float64(config.Loaded.Unix()))
	s.add("config_reload_failures_total", "Reloads that failed.", float64(config.Failures))
	s.add("config_restart_needed", "1 if the file has changes that only a restart applies.", oneIf(len(config.NeedRestart) > 0))
	s.add("log_dropped_total", "Log lines that standard error did not take.", float64(status.LogDropped))
	s.add("panics_total", "Connections that a bug in mqttwarden ended.", float64(status.Proxy.Panics))
	s.add("connections_capacity", "Connections that the limits and the descriptors allow.", float64(status.Proxy.Capacity))
	for listener, expiry := range status.CertificateExpiry {
		s.add("certificate_expiry_timestamp_seconds", "When a listener's certificate expires.", float64(expiry.Unix()), "listener", listener)
	}
}

func (s scrape) upgrade(status *UpgradeStatus) {
	connections := 0
	for _, old := range status.Old {
		connections += old.Connections
	}
	s.add("upgrade_failures_total", "Upgrades that failed or were refused, and left this process serving.", float64(status.Failures))
	s.add("old_processes", "Processes from before an upgrade that still run.", float64(len(status.Old)))
	s.add("old_connections", "Device connections that those processes hold.", float64(connections))
}

func (s scrape) engine(stats *rules.Stats) {
	for _, side := range sides {
		for packetType, count := range stats.Packets[side] {
			s.add("packets_total", "MQTT packets inspected.", float64(count), "sender", side.String(), "type", decode.Type(packetType).String())
		}
	}
	s.byLabel("rule_errors_total", "Packets on which the condition of a custom rule failed.", "rule", stats.RuleErrors)
	s.add("uninspected_bytes_total", "Bytes that passed unread.", float64(stats.UninspectedBytes))
	s.add("sessions", "Sessions remembered.", float64(stats.Sessions))
	s.add("history_messages", "Messages remembered in all sessions.", float64(stats.History))
}

func (s scrape) repairs(stats *rules.RepairStats) {
	for remedy, count := range stats.Repaired {
		s.add("copies_repaired_total", "Copies of a message that were kept from subscribers.", float64(count), "remedy", string(remedy))
	}
	for remedy, count := range stats.WouldRepair {
		s.add("copies_would_repair_total", "Copies that would have been repaired, but for monitor mode or a dry run.", float64(count), "remedy", string(remedy))
	}
	s.add("copies_legal_total", "Those among the repaired and marked copies that were legal re-sends, and had no finding.", float64(stats.Resends))
	s.byLabel("copies_not_repaired_total", "Copies that passed although the policy repairs.", "cause", stats.NotRepaired)
}

func (s scrape) limits(status *Status) {
	reached := map[string]uint64{}
	maps.Copy(reached, status.Proxy.LimitsReached)
	for limit, count := range status.Engine.LimitsReached {
		reached[string(limit)] += count
	}
	s.add("memory_used_bytes", "What traffic makes the engine remember, as counted against limits.memory.", float64(status.Engine.Memory))
	s.add("memory_limit_bytes", "The budget, limits.memory.", float64(status.MemoryLimit))
	s.byLabel("limits_reached_total", "Times that a limit of mqttwarden's own was reached.", "limit", reached)
}

func (s scrape) listener(l *proxy.ListenerStats) {
	s.add("connections_open", "Device connections open now.", float64(l.Open), "listener", l.Name)
	s.add("connections_total", "Device connections accepted.", float64(l.Accepted), "listener", l.Name)
	s.add("probes_total", "Connections that closed without sending anything.", float64(l.Probes), "listener", l.Name)
	s.add("connections_killed_total", "Connections cut for a finding.", float64(l.Kills), "listener", l.Name)
	s.byLabel("connections_failed_total", "Connections that never reached a broker.", "reason",
		map[string]uint64{"handshake": l.HandshakeFailures, "loop": l.Loops, "unreachable": l.Unreachable}, "listener", l.Name)
	for _, side := range sides {
		s.add("forwarded_bytes_total", "MQTT bytes forwarded.", float64(l.Bytes[side]), "listener", l.Name, "sender", side.String())
	}
	for i, u := range l.Upstreams {
		if slices.ContainsFunc(l.Upstreams[:i], func(earlier proxy.UpstreamStats) bool { return earlier.URL == u.URL }) {
			continue
		}
		labels := []string{"listener", l.Name, "upstream", u.URL}
		s.add("upstream_up", "0 from a failed attempt to reach a broker until one succeeds, and from an unanswered CONNECT until an answer.", oneIf(u.Up), labels...)
		s.add("upstream_dials_total", "Attempts to reach a broker.", float64(u.Dials), labels...)
		s.add("upstream_dial_failures_total", "Attempts to reach a broker that failed.", float64(u.Failures), labels...)
		s.add("upstream_unanswered_total", "Times that a broker was found down because it left a CONNECT unanswered, and answered nobody else.", float64(u.Unanswered), labels...)
		s.add("upstream_denied_total", "WebSocket upgrades and TLS handshakes that a broker refused for one device.", float64(u.Denied), labels...)
	}
}

func (s scrape) findings(findings *history.History, inForce []rules.Rule) {
	tallies := findings.Tallies()
	// A series that is absent until its first finding would hide that finding from a rate.
	for _, rule := range inForce {
		class := history.Class{Rule: rule.ID, Severity: rule.Severity, Confidence: rules.Certain}
		if _, counted := tallies[class]; !counted && rule.Kind == rules.CustomKind {
			tallies[class] = history.Tally{}
		}
	}
	kills, wouldKill := map[string]uint64{}, map[string]uint64{}
	for class, tally := range tallies {
		s.add("findings_total", "Findings.", float64(tally.Findings),
			"rule", class.Rule, "severity", class.Severity.String(), "confidence", class.Confidence.String())
		kills[class.Rule] += tally.Kills
		wouldKill[class.Rule] += tally.WouldKill
	}
	s.byLabel("kills_total", "Findings that cut their connection.", "rule", kills)
	s.byLabel("would_kill_total", "Findings that would have cut their connection, but for the mode or a dry run.", "rule", wouldKill)
	s.add("devices_killed_repeatedly", "Devices that are killed again and again, as /killed lists them.", float64(len(findings.RepeatedlyKilled(time.Now()))))
}

func (s scrape) fleet(f *fleet.Fleet) {
	s.add("devices_online", "Devices with an accepted connection open.", float64(f.Table().Online()))
	s.add("devices_forgotten_total", "Devices dropped from the table for want of room.", float64(f.Table().Forgotten()))
	database := f.Database()
	s.add("database_failing", "1 while the database of devices cannot be written, or is slow.", oneIf(database.State == fleet.DatabaseFailing))
	s.add("database_bytes", "Size of the database.", float64(database.Bytes))
	s.add("database_dropped_total", "Findings and connections that came faster than the database took them.", float64(database.Dropped))
}

func (s scrape) output(stats *output.Stats) {
	s.add("findings_overflow_total", "Findings that came faster than they could be written, and went out as counts with no device.", float64(stats.Overflow))
	s.add("stdout_queued_findings", "Findings that wait for standard output.", float64(stats.Stdout.Waiting))
	s.add("stdout_dropped_total", "Findings that standard output did not take.", float64(stats.Stdout.Dropped))
	s.add("stdout_activity_dropped_total", "Activity events that standard output did not take.", float64(stats.Stdout.ActivityDropped))
	if stats.Evidence != nil {
		s.add("evidence_written_total", "Evidence files written.", float64(stats.Evidence.Written))
		s.add("evidence_skipped_total", "Findings that should have had an evidence file and got none.", float64(stats.Evidence.Skipped))
	}
	for _, sink := range stats.Sinks {
		s.add("sink_up", "0 from a failed delivery until one succeeds.", oneIf(sink.Up), "sink", sink.Name)
		s.add("sink_queued_events", "Events that wait, in memory and in the spool.", float64(sink.Queued), "sink", sink.Name)
		s.add("sink_queued_bytes", "Size of the events that wait.", float64(sink.QueuedBytes), "sink", sink.Name)
		s.add("sink_delivered_total", "Events delivered.", float64(sink.Delivered), "sink", sink.Name)
		s.add("sink_folded_total", "Findings that became part of a count.", float64(sink.Folded), "sink", sink.Name)
		s.add("sink_retries_total", "Deliveries that failed.", float64(sink.Retries), "sink", sink.Name)
		s.add("sink_dropped_total", "Events lost.", float64(sink.Dropped), "sink", sink.Name)
		s.add("sink_activity_queued_events", "Activity events that wait.", float64(sink.Activity.Queued), "sink", sink.Name)
		s.add("sink_activity_delivered_total", "Activity events delivered.", float64(sink.Activity.Delivered), "sink", sink.Name)
		s.add("sink_activity_dropped_total", "Activity events lost.", float64(sink.Activity.Dropped), "sink", sink.Name)
	}
}

func (s scrape) store(stats *store.Stats) {
	s.add("store_up", "1 if the last exchange with the store succeeded.", oneIf(stats.Up))
	s.add("store_nodes", "Live nodes that share the store.", float64(stats.Nodes))
	s.add("store_queued_operations", "Operations that wait for the store.", float64(stats.Queued))
	s.add("store_errors_total", "Exchanges with the store that failed.", float64(stats.Errors))
	s.byLabel("store_claims_total", "Sessions looked up at CONNECT.", "result",
		map[string]uint64{"current": stats.Current, "stale": stats.Stale, "failed": stats.Failed})
	s.byLabel("store_records_total", "Sessions handed over at the end of a connection.", "result",
		map[string]uint64{"written": stats.Written, "superseded": stats.Superseded, "dropped": stats.Dropped})
}
