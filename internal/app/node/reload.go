package node

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/app/admin"
	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/proxy"
)

// settings is a config with the files that it names. It never changes once it is in use.
type settings struct {
	*config.Config
	listeners []proxy.Listener
	token     string
	review    config.Review
	status    admin.ConfigStatus
}

func (n *Node) load() (*settings, error) {
	cfg, err := n.options.Load()
	if err != nil {
		return nil, err
	}
	cfg.Format, cfg.Sensor = cmp.Or(cfg.Format, formatFor(n.options.Stdout)), cfg.SensorName()
	s := &settings{Config: cfg, status: admin.ConfigStatus{Loaded: time.Now()}}
	if s.listeners, err = cfg.ProxyListeners(); err != nil {
		return nil, err
	}
	s.token, err = cfg.AdminToken()
	return s, err
}

// Reload reads the settings again, and applies those that can change while connections are open.
// On any error the old ones stay. It must not be called twice at once.
func (n *Node) Reload() {
	old := n.current.Load()
	next, err := n.load()
	if err == nil {
		err = n.apply(old, next)
	}
	if err != nil {
		kept := *old
		kept.status.Err = err
		kept.status.Failures++
		n.current.Store(&kept)
		n.output.Reopen() // a rotated file must be let go whatever the config says
		event := n.log.Error().Err(err)
		if hints := hint.Of(err); len(hints) > 0 {
			event.Str("hint", strings.Join(hints, "; "))
		}
		event.Msg("reload failed; the old settings stay")
		return
	}
	next.review = next.Review() // once the policy is in force, since a long list of overrides takes time
	next.status.Failures, next.status.NeedRestart = old.status.Failures, n.initial.NeedRestart(next.Config)
	n.current.Store(next)
	if keys := next.status.NeedRestart; len(keys) > 0 {
		n.log.Warn().Strs("keys", keys).Msg("some changes need a restart, and are not in force")
	}
	n.warnOfRisks(next)
	n.log.Info().Stringer("mode", next.Mode).Bool("dry_run", next.DryRun).Msg("reloaded")
}

// apply changes the sinks first, the only change that can still fail once the settings have loaded.
func (n *Node) apply(old, next *settings) error {
	if err := old.CheckReplacement(next.Config); err != nil {
		return err
	}
	next.listeners = withNewTLS(old.listeners, next.listeners)
	if next.Admin.Listen != n.initial.Admin.Listen && next.token == "" {
		next.token = old.token // the old address is still served
	}
	if err := n.output.Reload(next.Config); err != nil {
		return err
	}
	if err := n.server.SetTLS(next.listeners); err != nil {
		return err
	}
	return n.engine.SetPolicy(next.Policy())
}

// withNewTLS returns the running listeners, each with the TLS settings that are wanted at its
// address. Those towards the broker apply only if it is still the same broker.
func withNewTLS(running, wanted []proxy.Listener) []proxy.Listener {
	updated := slices.Clone(running)
	for i := range updated {
		l := &updated[i]
		match := slices.IndexFunc(wanted, func(w proxy.Listener) bool { return w.URL == l.URL && w.Name == l.Name })
		if match < 0 {
			match = slices.IndexFunc(wanted, func(w proxy.Listener) bool { return w.URL == l.URL })
		}
		if match < 0 {
			continue
		}
		l.TLS = wanted[match].TLS
		if slices.Equal(wanted[match].Upstream.URLs, l.Upstream.URLs) {
			l.Upstream.TLS = wanted[match].Upstream.TLS
		}
	}
	return updated
}

func (n *Node) warnOfRisks(s *settings) {
	if s.DryRun {
		n.log.Warn().Msg("this is a dry run: nothing is killed, under any override, and would_kill marks what would be")
	}
	for _, warning := range slices.Concat(s.review.Warnings, config.Warnings(s.listeners, time.Now())) {
		n.log.Warn().Msg(warning)
	}
}
