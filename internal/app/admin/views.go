package admin

import (
	"context"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/app/history"
	"github.com/mqttwarden/mqttwarden/internal/app/upgrade"
	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/proxy"
	"github.com/mqttwarden/mqttwarden/rules"
)

// This file has the views of what the proxy is doing now.

func matches(wanted, value string) bool { return wanted == "" || wanted == value }

// names reports whether the query asks for a client. Either name may have been cut.
func (q *query) names(clientID string) bool {
	return matches(q.ClientID, clientID) || q.ClientID == rules.CutText(clientID) || rules.CutText(q.ClientID) == clientID
}

func status(_ context.Context, r *call) any {
	node, s := r.node, r.node.Status()
	return struct {
		Version      string            `json:"version"`
		Mode         string            `json:"mode"`
		Ready        bool              `json:"ready"`
		Connections  int               `json:"connections"`
		ConfigLoaded time.Time         `json:"config_loaded"`
		ReloadError  string            `json:"reload_error,omitempty"`
		NeedRestart  []string          `json:"need_restart,omitempty"`
		DryRun       bool              `json:"dry_run"`
		Killers      []string          `json:"overrides_can_kill,omitempty"`
		Warnings     []string          `json:"warnings,omitempty"`
		PID          int               `json:"pid"`
		UpgradeError string            `json:"upgrade_error,omitempty"`
		Old          []upgrade.Process `json:"old_processes,omitempty"`
	}{
		s.Version, s.Mode.String(), node.Ready(), OpenConnections(s.Proxy), s.Config.Loaded.UTC(), textOf(s.Config.Err), s.Config.NeedRestart,
		s.DryRun, s.Review.Killers, s.Review.Warnings, os.Getpid(), textOf(s.Upgrade.Err), s.Upgrade.Old,
	}
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// OpenConnections adds up those of all listeners.
func OpenConnections(stats proxy.Stats) (open int) {
	for _, listener := range stats.Listeners {
		open += listener.Open
	}
	return open
}

type connection struct {
	ID         string         `json:"conn_id"`
	ClientID   string         `json:"client_id,omitempty"`
	Username   string         `json:"username,omitempty"`
	Subject    string         `json:"tls_subject,omitempty"`
	Protocol   string         `json:"protocol,omitempty"`
	ClientAddr netip.AddrPort `json:"client_addr"`
	BrokerAddr netip.AddrPort `json:"broker_addr,omitzero"`
	Listener   string         `json:"listener"`
	Opened     time.Time      `json:"opened"`
	Accepted   bool           `json:"accepted"`
	Mode       string         `json:"mode"`
	DryRun     bool           `json:"dry_run,omitempty"`
	Findings   int            `json:"findings"`
	FromClient traffic        `json:"from_client"`
	FromBroker traffic        `json:"from_broker"`
}

type traffic struct {
	Bytes    uint64 `json:"bytes"`
	Packets  uint64 `json:"packets"`
	InFlight int    `json:"in_flight"`
}

// candidates lists every connection only to find a name that was cut.
func candidates(node Node, q *query) []proxy.Connection {
	switch {
	case q.ClientID == "":
		return node.Connections(q.Limit)
	case strings.HasSuffix(q.ClientID, "…"):
		return node.Connections(0)
	default:
		return node.ConnectionsOf(q.ClientID, q.Limit)
	}
}

func connections(_ context.Context, r *call) (list []connection, total int) {
	q, dryRun := r.query, r.node.Status().DryRun
	for _, c := range candidates(r.node, q) {
		if !q.names(c.ClientID) || len(list) == q.Limit {
			continue
		}
		from := func(side rules.Side) traffic { return traffic{c.Bytes[side], c.Packets[side], c.InFlight[side]} }
		clientID, username := rules.CutNames(c.ClientID, c.Username)
		list = append(list, connection{
			ID: c.ID, ClientID: clientID, Username: username, Subject: rules.CutText(c.Subject),
			Protocol: c.Protocol.String(), ClientAddr: c.ClientAddr, BrokerAddr: c.BrokerAddr, Listener: c.Listener,
			Opened: c.Opened.UTC(), Accepted: c.Accepted, Mode: c.Mode.String(), DryRun: dryRun, Findings: c.Findings,
			FromClient: from(rules.Client), FromBroker: from(rules.Broker),
		})
	}
	return list, uncounted
}

func killed(_ context.Context, r *call) ([]history.KilledDevice, int) {
	all := slices.DeleteFunc(r.node.History().RepeatedlyKilled(time.Now()), func(device history.KilledDevice) bool {
		return !r.names(device.ClientID) || !matches(r.Rule, device.Rule)
	})
	return devices.Page(all, 0, r.Limit), len(all)
}
