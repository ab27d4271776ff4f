package output

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/siem/sink"
	"github.com/mqttwarden/mqttwarden/internal/siem/spool"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/rules"
)

// handOverTime is how long the sinks of a Set that is replaced have to finish.
const handOverTime = time.Second

// sinks is a sink.Set that gains the default spool with its first network sink. A Set keeps the spool
// that it was opened with, so a new one then takes over.
type sinks struct {
	options *Options

	// changing guards the three flags. spoolDue says that the default spool has not been tried yet, spooled that
	// the Set has a spool, and spoolElsewhere that another process of an upgrade has it.
	changing                          sync.Mutex
	spoolDue, spooled, spoolElsewhere bool
	// defaultSpool is the folder of that, once it is in use. changing guards it too.
	defaultSpool string

	mu     sync.RWMutex
	set    *sink.Set
	closed bool
}

func openSinks(options *Options) (s *sinks, err error) {
	s = &sinks{options: options, spoolDue: options.DefaultSpool}
	if s.spoolElsewhere = s.movedSpool() != ""; !s.spoolElsewhere {
		s.set, err = s.open(options.Config)
		s.spoolElsewhere = s.heldByPredecessor(err)
	}
	if s.spoolElsewhere {
		s.set, err = s.openUnspooled(options.Config)
	}
	return s, err
}

func (s *sinks) heldByPredecessor(err error) bool {
	return s.options.Inherits && s.set == nil && errors.Is(err, spool.ErrLocked)
}

// optionsFor takes the spool from the settings of the start, which no reload changes.
func (s *sinks) optionsFor(cfg *config.Config) sink.Options {
	options := s.options.Config.SinkOptions(s.options.Version, s.options.Log)
	options.Sinks, options.Fold = cfg.Sinks, cfg.Fold
	return options
}

func (s *sinks) open(cfg *config.Config) (*sink.Set, error) {
	if set, err := s.openSpooled(cfg); set != nil || err != nil {
		return set, err
	}
	options := s.optionsFor(cfg)
	set, err := sink.Open(options)
	s.spooled = err == nil && options.SpoolDir != ""
	return set, err
}

func (s *sinks) openUnspooled(cfg *config.Config) (*sink.Set, error) {
	options := s.optionsFor(cfg)
	options.SpoolDir = ""
	return sink.Open(options)
}

// openSpooled opens the sinks of cfg on the default spool. It returns nil if they need none, or must do
// without.
func (s *sinks) openSpooled(cfg *config.Config) (*sink.Set, error) {
	if !s.spoolDue || s.spoolElsewhere || !cfg.HasNetworkSink() {
		return nil, nil
	}
	initial, log, options := s.options.Config, s.options.Log, s.optionsFor(cfg)
	var set *sink.Set
	dirs, err := initial.DefaultSpools()
	for _, options.SpoolDir = range dirs {
		if set, err = sink.Open(options); err == nil {
			break
		}
		if s.heldByPredecessor(err) {
			return nil, err
		}
		if !strings.Contains(err.Error(), options.SpoolDir) {
			return nil, err // a sink is at fault, and not the folder
		}
	}
	switch {
	case set != nil:
		s.defaultSpool = options.SpoolDir
		log.Info().Str("folder", options.SpoolDir).Msg("undelivered findings are kept in the spool")
	case err == nil:
	case initial.Data != "":
		return nil, hint.With(fmt.Errorf("cannot use the data folder: %w", err), `give --data another folder, or "off" to store nothing`)
	default:
		log.Warn().Err(err).Msg("cannot use the default data folder, so findings that are undelivered at the exit are lost; see --data")
	}
	s.spoolDue, s.spooled = false, set != nil
	return set, nil
}

func (s *sinks) reload(cfg *config.Config) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	next, err := s.openSpooled(cfg)
	if err != nil {
		return err
	}
	if next == nil {
		return s.current().Reload(cfg.Sinks, cfg.Fold)
	}
	return s.replace(next, handOverTime, s.logError("some findings from before the reload were not delivered"))
}

func (s *sinks) logError(message string) func(error) {
	return func(err error) { s.options.Log.Error().Err(err).Msg(message) }
}

// replace gives the Set in use a time to finish, and tells of what it has left undelivered.
func (s *sinks) replace(next *sink.Set, patience time.Duration, undelivered func(error)) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	s.mu.Lock()
	old, closed := s.set, s.closed
	if !closed {
		s.set = next
	}
	s.mu.Unlock()
	if closed {
		return errors.Join(errors.New("the sinks are closed"), next.Close(ctx))
	}
	if err := old.Close(ctx); err != nil {
		undelivered(err)
	}
	return nil
}

func (s *sinks) current() *sink.Set {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.set
}

// offer holds the lock, so that no finding goes to a Set that has been replaced and closed.
func (s *sinks) offer(finding *rules.Finding) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	s.set.Offer(*finding)
}

func (s *sinks) offerActivity(a *rules.Activity) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	s.set.OfferActivity(a)
}

func (s *sinks) close(ctx context.Context) error {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	return s.current().Close(ctx)
}
