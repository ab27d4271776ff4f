package node

import (
	"cmp"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/app/admin"
	"github.com/mqttwarden/mqttwarden/internal/app/history"
	"github.com/mqttwarden/mqttwarden/proxy"
	"github.com/mqttwarden/mqttwarden/rules"
)

// Status implements admin.Node.
func (n *Node) Status() admin.Status {
	current := n.current.Load()
	status := admin.Status{
		Version: n.options.Version, Sensor: n.initial.Sensor, Mode: current.Mode, DryRun: current.DryRun, Review: current.review, Config: current.status,
		Engine: n.engine.Stats(), Proxy: n.server.Stats(), Output: n.output.Stats(),
		MemoryLimit: cmp.Or(n.initial.Limits.Memory, rules.DefaultLimits().Memory),
		LogDropped:  n.logQueue.Stats().Dropped, CertificateExpiry: map[string]time.Time{},
	}
	status.Rules = current.rules
	status.Upgrade = admin.UpgradeStatus{Failures: n.upgrades.failures.Load(), Old: n.predecessor.processes()}
	if failure := n.upgrades.failure.Load(); failure != nil {
		status.Upgrade.Err = *failure
	}
	if n.store != nil {
		status.Store = new(n.store.Stats())
	}
	for _, l := range current.listeners {
		if l.TLS != nil {
			status.CertificateExpiry[l.Name] = l.TLS.Certificates[0].Leaf.NotAfter
		}
	}
	return status
}

// Ready implements admin.Node.
func (n *Node) Ready() bool { return n.server.Ready() }

// Connections implements admin.Node.
func (n *Node) Connections(limit int) []proxy.Connection { return n.server.Connections(limit) }

// ConnectionsOf implements admin.Node.
func (n *Node) ConnectionsOf(clientID string, limit int) []proxy.Connection {
	return n.server.ConnectionsOf(clientID, limit)
}

// History implements admin.Node.
func (n *Node) History() *history.History { return n.history }

// Token implements admin.Node.
func (n *Node) Token() string { return n.current.Load().token }
