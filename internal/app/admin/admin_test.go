package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/app/fleet"
	"github.com/mqttwarden/mqttwarden/internal/app/history"
	"github.com/mqttwarden/mqttwarden/internal/app/output"
	"github.com/mqttwarden/mqttwarden/internal/cluster/store"
	"github.com/mqttwarden/mqttwarden/internal/dev/scripted"
	"github.com/mqttwarden/mqttwarden/internal/results/evidence"
	"github.com/mqttwarden/mqttwarden/internal/siem/sink"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/proxy"
	"github.com/mqttwarden/mqttwarden/rules"
)

const fromTheWire = "<script>wire\u202e"

// busyNode has every optional part, and has killed one device five times.
type busyNode struct {
	token    string
	draining bool
	history  *history.History
	fleet    *fleet.Fleet
	engine   *scripted.Engine
}

func newBusyNode() *busyNode {
	n := &busyNode{history: history.New(), fleet: fleet.New(fleet.Options{RecentFindings: 10, Trail: 16})}
	n.engine = scripted.New(rules.Options{}, n.fleet.Attach)
	n.engine.Connect(fromTheWire).Send(encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: fromTheWire, Clean: true}}).HangUp(rules.Broker)
	n.engine.Connect("other").Publish("plant/Flow", "1").Send(scripted.Message(0, "t", "x"))
	for range history.RepeatKills {
		n.history.Add(&rules.Finding{Time: time.Now(), Rule: "second-connect", Severity: rules.High, Action: rules.Kill, ClientID: fromTheWire, Topic: fromTheWire})
	}
	n.history.Add(&rules.Finding{Rule: "resend-new-id", Severity: rules.High, Action: rules.Flag, WouldKill: true, ClientID: "other"})
	return n
}

func (n *busyNode) Ready() bool               { return !n.draining }
func (n *busyNode) History() *history.History { return n.history }
func (n *busyNode) Fleet() *fleet.Fleet       { return n.fleet }
func (n *busyNode) Token() string             { return n.token }

func (n *busyNode) Status() Status {
	status := Status{
		Version: "1.2.3", Mode: rules.Enforce, Store: &store.Stats{Stale: 3},
		Config: ConfigStatus{Err: errors.New("w.yaml:1: bad"), Failures: 1, NeedRestart: []string{"listen"}},
		Engine: rules.Stats{Memory: 300, LimitsReached: map[rules.Limit]uint64{"sessions": 2, "memory": 6}}, MemoryLimit: 900,
		Proxy: proxy.Stats{LimitsReached: map[string]uint64{"descriptors": 4}, Listeners: []proxy.ListenerStats{{
			Name: "plant", Open: 2, Upstreams: []proxy.UpstreamStats{{URL: "mqtt://b:1", Up: true, Unanswered: 8, Denied: 11}, {URL: "mqtt://b:1"}},
		}}},
		Output:            output.Stats{Sinks: []sink.Stats{{Name: "siem", Dropped: 9}}, Evidence: &evidence.Stats{}},
		CertificateExpiry: map[string]time.Time{"plant": time.Unix(2000, 0)},
	}
	status.Engine.Packets[rules.Broker][decode.Puback] = 7
	status.Engine.Repairs, status.Engine.RuleErrors = someRepairs, map[string]uint64{"mine": 1}
	status.Rules = append(rules.All(), rules.Rule{ID: "own-tree"})
	return status
}

func (n *busyNode) Connections(limit int) []proxy.Connection {
	all := []proxy.Connection{
		{ConnState: rules.ConnState{ClientID: fromTheWire}},
		{
			ConnState:  rules.ConnState{ID: "c2", ClientID: "other", Protocol: decode.V5, Accepted: true, Mode: rules.Strict, Packets: [2]uint64{3, 4}, InFlight: [2]int{1, 0}},
			ClientAddr: netip.MustParseAddrPort("192.0.2.1:5"), Listener: "plant", Opened: time.Unix(0, 0), Bytes: [2]uint64{30, 40},
		},
	}
	if limit > 0 {
		return all[:min(limit, len(all))]
	}
	return all
}

func (n *busyNode) ConnectionsOf(clientID string, _ int) []proxy.Connection {
	return slices.DeleteFunc(n.Connections(0), func(c proxy.Connection) bool { return c.ClientID != clientID })
}

func request(handler http.Handler, method, url, authorization string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, url, nil), httptest.NewRecorder()
	r.Header.Set("Authorization", authorization)
	handler.ServeHTTP(w, r)
	return w
}

func get(t *testing.T, path string) string {
	t.Helper()
	response := request(newHandler(context.Background(), newBusyNode(), true), http.MethodGet, "http://localhost"+path, "")
	require.Equal(t, http.StatusOK, response.Code)
	return response.Body.String()
}

func TestWhoMaySeeTheJSON(t *testing.T) {
	for _, c := range []struct {
		loopback           bool
		token, host, shown string
		want               int
	}{
		{true, "", "127.0.0.1:9883", "", http.StatusOK},
		{true, "", "[::1]:9883", "", http.StatusOK},
		{true, "", "rebound.example:9883", "", http.StatusForbidden},
		{false, "", "localhost", "Bearer ", http.StatusForbidden},
		{true, "secret", "localhost", "", http.StatusUnauthorized},
		{false, "secret", "node", "Bearer secre", http.StatusUnauthorized},
		{false, "secret", "node", "Basic secret", http.StatusUnauthorized},
		{false, "secret", "node", "Bearer secret", http.StatusOK},
	} {
		node := newBusyNode()
		node.token = c.token
		handler := newHandler(context.Background(), node, c.loopback)
		ids := map[string]string{"/devices/{id}": firstID(t, node, "/devices"), "/findings/{id}": firstID(t, node, "/findings")}
		for pattern := range routes {
			path := strings.Replace(strings.Replace(pattern, "{id}", ids[pattern], 1), "/trace", "/trace?name=other", 1)
			assert.Equal(t, c.want, request(handler, http.MethodHead, "http://"+c.host+path, c.shown).Code, "%s %+v", path, c)
			assert.Equal(t, http.StatusMethodNotAllowed, request(handler, http.MethodPost, "http://"+c.host+path, c.shown).Code)
		}
		assert.Equal(t, http.StatusOK, request(handler, http.MethodGet, "http://"+c.host+"/healthz", "").Code)
	}
}

func TestReadiness(t *testing.T) {
	node := newBusyNode()
	handler := newHandler(context.Background(), node, false)
	assert.Equal(t, http.StatusOK, request(handler, http.MethodGet, "/readyz", "").Code)
	node.draining = true
	assert.Equal(t, http.StatusServiceUnavailable, request(handler, http.MethodGet, "/readyz", "").Code)
	assert.Equal(t, http.StatusOK, request(handler, http.MethodGet, "/healthz", "").Code)
}

func TestLists(t *testing.T) {
	for path, want := range map[string][]string{
		"/connections":                                             {fromTheWire, "other"},
		"/connections?limit=1&client_id=other":                     {"other"},
		"/findings?limit=2":                                        {"other", fromTheWire},
		"/findings?limit=1&rule=second-connect":                    {fromTheWire},
		"/findings?client_id=nobody":                               {},
		"/findings?offset=1":                                       {fromTheWire},
		"/findings?severity=high&confidence=certain&sender=client": {fromTheWire},
		"/findings?q=IDENTIFIER+other":                             {"other"},
		"/findings?sender=broker":                                  {},
		"/findings?rule=own-tree":                                  {},
		"/devices":                                                 {fromTheWire, "other"},
		"/devices?sort=-name&limit=1":                              {"other"},
		"/devices?q=flow&state=online":                             {"other"},
		"/devices?rule=second-connect&q=":                          {fromTheWire},
		"/devices?group=packet-id-zero":                            {"other"},
		"/killed":                                                  {fromTheWire},
		"/killed?rule=resend-new-id":                               {},
	} {
		body, got := get(t, path), []string{}
		var items []map[string]any
		require.NoError(t, json.Unmarshal([]byte(body), &items))
		require.NotNil(t, items, "an empty list is [], not null")
		for _, item := range items {
			got = append(got, item["client_id"].(string))
		}
		assert.Equal(t, want, got, path)
		assert.False(t, strings.ContainsAny(body, "<\u202e"), body)
	}
}

func TestViews(t *testing.T) {
	assert.JSONEq(t, `[{"conn_id":"c2","client_id":"other","protocol":"5.0","client_addr":"192.0.2.1:5","listener":"plant",
		"opened":"1970-01-01T00:00:00Z","accepted":true,"mode":"strict","findings":0,
		"from_client":{"bytes":30,"packets":3,"in_flight":1},"from_broker":{"bytes":40,"packets":4,"in_flight":0}}]`, get(t, "/connections?client_id=other"))
	assert.JSONEq(t, `{"version":"1.2.3","mode":"enforce","ready":true,"connections":2,"config_loaded":"0001-01-01T00:00:00Z",
		"reload_error":"w.yaml:1: bad","need_restart":["listen"],"dry_run":false,"pid":`+fmt.Sprint(os.Getpid())+`}`, get(t, "/status"))
}

func TestMetrics(t *testing.T) {
	metrics := get(t, "/metrics")
	for _, sample := range []string{
		`findings_total{confidence="certain",rule="second-connect",severity="high"} 5`,
		`kills_total{rule="second-connect"} 5`, `kills_total{rule="packet-id-zero"} 0`, `would_kill_total{rule="resend-new-id"} 1`,
		`devices_killed_repeatedly 1`, `packets_total{sender="broker",type="PUBACK"} 7`, `connections_open{listener="plant"} 2`,
		`limits_reached_total{limit="sessions"} 2`, `limits_reached_total{limit="descriptors"} 4`, `sink_dropped_total{sink="siem"} 9`,
		`upstream_unanswered_total{listener="plant",upstream="mqtt://b:1"} 8`, `upstream_denied_total{listener="plant",upstream="mqtt://b:1"} 11`,
		`memory_used_bytes 300`, `memory_limit_bytes 900`, `limits_reached_total{limit="memory"} 6`,
		`store_claims_total{result="stale"} 3`, `config_last_reload_successful 0`, `mode{mode="enforce"} 1`, `mode{mode="monitor"} 0`,
		`upstream_up{listener="plant",upstream="mqtt://b:1"} 1`, `certificate_expiry_timestamp_seconds{listener="plant"} 2000`,
	} {
		assert.True(t, strings.Contains(metrics, "\nmqttwarden_"+sample+"\n"), sample)
	}
	assert.NotContains(t, metrics, "wire")
}

func TestTheManualAndTheAlertsNameTheRealMetrics(t *testing.T) {
	var served []string
	for _, match := range regexp.MustCompile(`# TYPE mqttwarden_(\w+)`).FindAllStringSubmatch(get(t, "/metrics"), -1) {
		served = append(served, match[1])
	}
	page, err := os.ReadFile("../../../docs/monitoring.md")
	require.NoError(t, err)
	var documented []string
	for _, cell := range regexp.MustCompile("(?m)^\\| (`\\w.*?) \\|").FindAllStringSubmatch(string(page), -1) {
		documented = append(documented, strings.Split(strings.ReplaceAll(cell[1], "`", ""), ", ")...)
	}
	assert.ElementsMatch(t, served, documented)

	alerts, err := os.ReadFile("../../../docs/alerts.yml")
	require.NoError(t, err)
	used := regexp.MustCompile(`mqttwarden_(\w+)`).FindAllStringSubmatch(string(alerts), -1)
	require.NotEmpty(t, used)
	for _, match := range used {
		assert.True(t, slices.Contains(served, match[1]), match[0])
	}
}
