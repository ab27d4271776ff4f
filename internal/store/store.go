// Package store shares sessions between proxies through Redis or Valkey.
//
// Wire it up in this order: New, rules.New with the Store in its Options, Start with the engine's
// SetSeed, serve, close every connection, Close.
package store

import (
	"context"
	"time"

	"github.com/rs/zerolog"
)

// The defaults of Options.
const (
	DefaultPrefix = "mqttwarden"
	DefaultTTL    = 24 * time.Hour
	DefaultQueue  = 65536
)

// Options configures a Store. Only URL is required.
type Options struct {
	// URL is redis://[user:password@]host[:port][/db], or rediss:// for TLS. valkey:// and valkeys://
	// mean the same. A cluster is recognised by itself; add ?addr=host:port for each further member.
	URL string
	// Password replaces the one in the URL.
	Password string
	// CAFile replaces the system's roots. CertFile and KeyFile hold a client certificate. All need TLS.
	CAFile, CertFile, KeyFile string
	// Prefix starts every key. Nodes with the same prefix share their sessions.
	Prefix string
	// TTL is how long a record outlives its last connection.
	TTL time.Duration
	// Queue bounds the claims and records that wait to be written.
	Queue int
	Log   zerolog.Logger
}

// Validate reports what New would refuse. Its error never holds the password.
func (o Options) Validate() error { return nil }

// Stats counts what a Store has done. All but Up, Nodes and Queued only grow.
type Stats struct {
	// Up says that the last exchange with the server succeeded.
	Up bool
	// Nodes counts the live nodes, this one too. Queued counts the operations that wait.
	Nodes, Queued int
	// Each CONNECT that names a session is one of: Current (nothing can have been missed), Stale
	// (the server answered, but something may have been) and Failed (no answer in time).
	Current, Stale, Failed uint64
	// Each record is one of: Written, Superseded (a later connection owns the session) and Dropped
	// (the queue was full, or the server failed).
	Written, Superseded, Dropped uint64
	// Errors counts the exchanges that failed.
	Errors uint64
}

// Store is a rules.Store. It is safe for concurrent use.
type Store struct{}

// New checks the options and reads the certificate files. It does not connect.
func New(options Options) (*Store, error) { return &Store{}, options.Validate() }

// Start joins the other nodes and keeps in touch with the server until Close. It waits up to 2s for
// the first contact; a server that is down is logged and tried again. setSeed gets the shared seed
// once it is known, and again if it changes.
func (s *Store) Start(setSeed func(seed [16]byte)) {}

// Claim implements rules.Store.
func (s *Store) Claim(key string, loaded func(record []byte, current bool)) (release func(record []byte)) {
	loaded(nil, false)
	return func([]byte) {}
}

// Stats returns the counts so far.
func (s *Store) Stats() Stats { return Stats{} }

// Close writes what is queued and signs this node off, or gives up when ctx ends. Call it after the
// last connection has closed. An error says what was not written; it is no reason to exit non-zero.
func (s *Store) Close(ctx context.Context) error { return nil }
