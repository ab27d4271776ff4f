// Package admin serves a proxy's metrics, its health, read-only JSON about its devices, and the dashboard.
package admin

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	stdlog "log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/net/netutil"

	"github.com/mqttwarden/mqttwarden/internal/app/dashboard"
	"github.com/mqttwarden/mqttwarden/internal/app/fleet"
	"github.com/mqttwarden/mqttwarden/internal/app/history"
	"github.com/mqttwarden/mqttwarden/internal/app/output"
	"github.com/mqttwarden/mqttwarden/internal/app/upgrade"
	"github.com/mqttwarden/mqttwarden/internal/cluster/store"
	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/wire/sharing"
	"github.com/mqttwarden/mqttwarden/proxy"
	"github.com/mqttwarden/mqttwarden/rules"
)

// Node is the running proxy that a Server shows.
type Node interface {
	Status() Status
	// Ready reports whether devices should be sent here.
	Ready() bool
	// Connections returns at most limit of the open connections, or all if limit is 0.
	Connections(limit int) []proxy.Connection
	// ConnectionsOf is Connections for one whole client identifier.
	ConnectionsOf(clientID string, limit int) []proxy.Connection
	History() *history.History
	Fleet() *fleet.Fleet
	// Token is what a request for JSON must show. It is empty if there is none.
	Token() string
}

// Status is a snapshot of a Node.
type Status struct {
	Version string
	Sensor  string
	Mode    rules.Mode
	DryRun  bool
	Review  config.Review
	// Rules lists those in force, built in and custom.
	Rules  []rules.Rule
	Engine rules.Stats
	// MemoryLimit is the budget of which Engine.Memory is in use.
	MemoryLimit int
	Proxy       proxy.Stats
	Output      output.Stats
	// Store is nil while sessions live in memory.
	Store      *store.Stats
	LogDropped uint64
	Config     ConfigStatus
	// CertificateExpiry is by listener.
	CertificateExpiry map[string]time.Time
	Upgrade           UpgradeStatus
}

// UpgradeStatus tells how the last upgrade went.
type UpgradeStatus struct {
	// Err is why this process is still the one that serves.
	Err      error
	Failures uint64
	// Old lists the processes from before, the newest first.
	Old []upgrade.Process
}

// ConfigStatus tells how the last reload went.
type ConfigStatus struct {
	// Loaded is when the settings in force were read.
	Loaded time.Time
	// Err is that of the last reload.
	Err      error
	Failures uint64
	// NeedRestart lists the keys whose new values are not in force.
	NeedRestart []string
}

// Scrapers and probes need few connections, and the proxy needs the descriptors.
const maxConnections = 64

// Server is the admin server.
type Server struct {
	listener net.Listener
	http     http.Server
	log      zerolog.Logger
	// open counts the connections, and the goroutine that accepts, since it may hold one that is not counted yet.
	open atomic.Int64
	// endTraces ends them ahead of the other requests.
	endTraces context.CancelFunc
}

// Listen binds the address. Requests wait until Serve.
func Listen(address string, log zerolog.Logger) (*Server, error) {
	listener, err := net.Listen("tcp", address)
	return newServer(listener, err, log)
}

// Inherit is Listen on what Socket has returned in another process. The caller still owns the file.
func Inherit(socket *os.File, log zerolog.Logger) (*Server, error) {
	listener, err := net.FileListener(socket)
	return newServer(listener, err, log)
}

func newServer(listener net.Listener, err error, log zerolog.Logger) (*Server, error) {
	if err != nil {
		return nil, fmt.Errorf("admin server: %w", err)
	}
	sampled := log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
	return &Server{listener: listener, log: log, http: http.Server{
		ReadTimeout:    5 * time.Second,
		WriteTimeout:   30 * time.Second,
		IdleTimeout:    90 * time.Second,
		MaxHeaderBytes: 256 << 10, // the longest client identifier, escaped
		ErrorLog:       stdlog.New(sampled, "admin server: ", 0),
	}}, nil
}

// Serve answers requests about node, in the background, until Close.
func (s *Server) Serve(node Node) {
	loopback := s.listener.Addr().(*net.TCPAddr).IP.IsLoopback()
	var tracing context.Context
	tracing, s.endTraces = context.WithCancel(context.Background())
	s.http.Handler = newHandler(tracing, node, loopback)
	s.log.Info().Stringer("address", s.listener.Addr()).Msg("serving metrics and health")
	if !loopback && node.Token() == "" {
		s.log.Warn().Msg("the admin server is not on loopback and has no token, so it refuses requests for JSON; see --admin-token-file")
	}
	s.http.ConnState = func(_ net.Conn, state http.ConnState) {
		s.open.Add(map[http.ConnState]int64{http.StateNew: 1, http.StateClosed: -1, http.StateHijacked: -1}[state])
	}
	s.open.Add(1)
	go func() {
		defer s.open.Add(-1)
		err := s.http.Serve(netutil.LimitListener(s.listener, maxConnections))
		if !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
			s.log.Error().Err(err).Msg("the admin server has stopped")
		}
	}()
}

// Socket returns a copy of the listening socket, for another process.
func (s *Server) Socket() (*os.File, error) { return sharing.File(s.listener.(syscall.Conn)) }

// Leave is Close for a server whose socket another process serves. It first answers the requests that it has
// accepted, for a second at most. http.Server.Shutdown would drop those that it has not read yet.
func (s *Server) Leave() {
	_ = s.listener.Close()
	s.http.SetKeepAlivesEnabled(false)
	s.endTraces()
	for end := time.Now().Add(time.Second); time.Now().Before(end); {
		if time.Sleep(10 * time.Millisecond); s.open.Load() == 0 {
			break
		}
	}
	s.Close()
}

// Close ends the server and its connections.
func (s *Server) Close() {
	// Neither has anything to flush, and one finds the listener closed by the other.
	_ = s.http.Close()
	_ = s.listener.Close()
}

// newHandler ends its traces with tracing.
func newHandler(tracing context.Context, node Node, loopback bool) http.Handler {
	mux := http.NewServeMux()
	page := dashboard.Handler()
	mux.Handle("GET /{$}", page)
	mux.Handle("GET /assets/", page)
	mux.Handle("GET /metrics", metricsHandler(node))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { writeText(w, "ok\n") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !node.Ready() {
			http.Error(w, "shutting down", http.StatusServiceUnavailable)
			return
		}
		writeText(w, "ready\n")
	})
	traces := make(chan struct{}, maxTraces)
	for path, route := range routes {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, r *http.Request) {
			token := node.Token()
			if !admit(w, r, token, loopback) {
				return
			}
			q, err := parseQuery(node, r.URL.RawQuery, route.parameters)
			if err != nil {
				http.Error(w, err.Error(), http.StatusBadRequest)
				return
			}
			q.id = r.PathValue("id")
			route.serve(w, r, &call{query: q, node: node, traces: traces, tracing: tracing, stillAdmitted: func() bool { return node.Token() == token }})
		})
	}
	return mux
}

func writeText(w http.ResponseWriter, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = w.Write([]byte(text)) // the client has gone
}

// admit reports whether a request may see what devices sent, and answers it if not.
func admit(w http.ResponseWriter, r *http.Request, token string, loopback bool) bool {
	switch {
	case token != "" && !showsToken(r, token):
		w.Header().Set("WWW-Authenticate", `Bearer realm="mqttwarden"`)
		http.Error(w, "send the admin token, as Authorization: Bearer TOKEN", http.StatusUnauthorized)
	case token == "" && !loopback:
		http.Error(w, "off loopback the JSON needs a token: start mqttwarden with --admin-token-file", http.StatusForbidden)
	case token == "" && !isLoopbackName(r.Host):
		// A web page could otherwise read it, by pointing its own name at 127.0.0.1.
		http.Error(w, "without a token the JSON is served only to localhost or a loopback address", http.StatusForbidden)
	default:
		return true
	}
	return false
}

func showsToken(r *http.Request, token string) bool {
	scheme, shown, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	// Digests have one length, so the time taken tells nothing of the token's.
	got, want := sha256.Sum256([]byte(shown)), sha256.Sum256([]byte(token))
	return strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

func isLoopbackName(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	addr, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return strings.EqualFold(host, "localhost") || err == nil && addr.IsLoopback()
}
