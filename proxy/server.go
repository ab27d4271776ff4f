// Package proxy stands between MQTT devices and their broker. It shows every byte to a rules.Engine,
// forwards it unchanged, and cuts the connections that the engine condemns.
//
// Listeners and brokers speak TCP, TLS, WebSocket or secure WebSocket, in any pairing. On Linux plain
// connections are served by an event loop for each core, and hold no goroutine or buffer while idle.
package proxy

import (
	"context"
	"errors"
	"net/netip"
)

// Server is a running proxy. It is safe for concurrent use.
type Server struct{}

// Start binds every listener and serves them until Close. On an error nothing stays bound.
func Start(config Config) (*Server, error) { return nil, errors.ErrUnsupported }

// Addrs returns the bound addresses, in the order of Config.Listeners.
func (s *Server) Addrs() []netip.AddrPort { return nil }

// SetTLS takes TLS and Upstream.TLS from each of the listeners, matched by name, for the handshakes
// from now on. Open connections go on. On an error nothing changes.
func (s *Server) SetTLS(listeners []Listener) error { return nil }

// Stats returns the counts so far.
func (s *Server) Stats() Stats { return Stats{} }

// Connections returns the open connections, oldest first: at most limit of them, if that is positive.
func (s *Server) Connections(limit int) []Connection { return nil }

// Ready reports whether the server accepts connections, which it does until Drain or Close.
func (s *Server) Ready() bool { return false }

// Drain stops accepting, and waits until the open connections have ended or ctx is done. It returns
// ctx's error if some remain. Call Close afterwards.
func (s *Server) Drain(ctx context.Context) error { return nil }

// Close ends every connection and releases all that the server holds. When it returns, the Engine has
// reported its last finding. It waits for no peer, and may be called again.
func (s *Server) Close() {}
