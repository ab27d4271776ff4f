package admin

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
	"github.com/mqttwarden/mqttwarden/proxy"
	"github.com/mqttwarden/mqttwarden/rules"
)

const defaultLimit, maxLimit = 1000, 10_000

// query narrows a list. An empty field matches all.
type query struct {
	limit          int
	clientID, rule string
}

type view func(Node, query) any

var views = map[string]view{"/status": status, "/connections": connections, "/findings": findings, "/killed": killed}

func serveView(w http.ResponseWriter, r *http.Request, node Node, show view) {
	values := r.URL.Query()
	q := query{limit: defaultLimit, clientID: values.Get("client_id"), rule: values.Get("rule")}
	if text := values.Get("limit"); text != "" {
		var err error
		if q.limit, err = strconv.Atoi(text); err != nil || q.limit < 1 || q.limit > maxLimit {
			http.Error(w, fmt.Sprintf("limit must be a number from 1 to %d", maxLimit), http.StatusBadRequest)
			return
		}
	}
	body, err := json.Marshal(show(node, q))
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	_, _ = w.Write(append(terminal.SafeJSON(body), '\n')) // the client has gone
}

func matches(wanted, value string) bool { return wanted == "" || wanted == value }

// names reports whether the query asks for a client. Either name may have been cut.
func (q query) names(clientID string) bool {
	return matches(q.clientID, clientID) || q.clientID == rules.CutText(clientID) || rules.CutText(q.clientID) == clientID
}

func status(node Node, _ query) any {
	s := node.Status()
	reloadError := ""
	if s.Config.Err != nil {
		reloadError = s.Config.Err.Error()
	}
	return struct {
		Version      string    `json:"version"`
		Mode         string    `json:"mode"`
		Ready        bool      `json:"ready"`
		Connections  int       `json:"connections"`
		ConfigLoaded time.Time `json:"config_loaded"`
		ReloadError  string    `json:"reload_error,omitempty"`
		NeedRestart  []string  `json:"need_restart,omitempty"`
		DryRun       bool      `json:"dry_run"`
		Killers      []string  `json:"overrides_can_kill,omitempty"`
		Warnings     []string  `json:"warnings,omitempty"`
	}{
		s.Version, s.Mode.String(), node.Ready(), openConnections(s.Proxy), s.Config.Loaded.UTC(), reloadError, s.Config.NeedRestart,
		s.DryRun, s.Review.Killers, s.Review.Warnings,
	}
}

func openConnections(stats proxy.Stats) (open int) {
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
func candidates(node Node, q query) []proxy.Connection {
	switch {
	case q.clientID == "":
		return node.Connections(q.limit)
	case strings.HasSuffix(q.clientID, "…"):
		return node.Connections(0)
	default:
		return node.ConnectionsOf(q.clientID, q.limit)
	}
}

func connections(node Node, q query) any {
	list, dryRun := []connection{}, node.Status().DryRun
	for _, c := range candidates(node, q) {
		if !q.names(c.ClientID) || len(list) == q.limit {
			continue
		}
		from := func(side rules.Side) traffic { return traffic{c.Bytes[side], c.Packets[side], c.InFlight[side]} }
		list = append(list, connection{
			ID: c.ID, ClientID: rules.CutText(c.ClientID), Username: rules.CutText(c.Username), Subject: rules.CutText(c.Subject),
			Protocol: c.Protocol.String(), ClientAddr: c.ClientAddr, BrokerAddr: c.BrokerAddr, Listener: c.Listener,
			Opened: c.Opened.UTC(), Accepted: c.Accepted, Mode: c.Mode.String(), DryRun: dryRun, Findings: c.Findings,
			FromClient: from(rules.Client), FromBroker: from(rules.Broker),
		})
	}
	return list
}

func findings(node Node, q query) any {
	list := []json.RawMessage{}
	for _, event := range node.History().Recent() {
		if q.names(event.ClientID) && matches(q.rule, event.Rule) && len(list) < q.limit {
			list = append(list, format.Encoder{}.Append(nil, event))
		}
	}
	return list
}

func killed(node Node, q query) any {
	devices := node.History().RepeatedlyKilled(time.Now())
	list := devices[:0]
	for _, device := range devices {
		if q.names(device.ClientID) && matches(q.rule, device.Rule) && len(list) < q.limit {
			list = append(list, device)
		}
	}
	return list
}
