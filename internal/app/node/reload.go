package node

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/mqttwarden/mqttwarden/internal/app/admin"
	"github.com/mqttwarden/mqttwarden/internal/app/upgrade"
	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/proxy"
	"github.com/mqttwarden/mqttwarden/rules"
)

// settings is a config with the files that it names. It never changes once it is in use.
type settings struct {
	*config.Config
	listeners []proxy.Listener
	policy    rules.Policy
	token     string
	rules     []rules.Rule
	review    config.Review
	status    admin.ConfigStatus
}

func (s *settings) setDryRun(on bool) { s.DryRun, s.policy.DryRun = on, on }

func (n *Node) load() (*settings, error) {
	cfg, err := n.options.Load()
	if err != nil {
		return nil, err
	}
	cfg.Format, cfg.Sensor = cmp.Or(cfg.Format, formatFor(n.options.Stdout)), cfg.SensorName()
	s := &settings{Config: cfg, policy: cfg.Policy(), rules: cfg.AllRules(), status: admin.ConfigStatus{Loaded: time.Now()}}
	if s.listeners, err = cfg.ProxyListeners(); err != nil {
		return nil, err
	}
	s.token, err = cfg.AdminToken()
	return s, err
}

// Reload reads the settings again, and applies those that can change while connections are open.
// On any error the old ones stay. The other processes of an upgrade reload too.
func (n *Node) Reload() {
	n.upgrades.reloaded.Store(true)
	if s := n.upgrades.successor.Load(); s != nil {
		go func() { _ = s.Send(upgrade.FromOld{Reload: true}) }() // a new process that hangs must not hold this one up
	}
	n.reloading.Lock()
	defer n.reloading.Unlock()
	if n.reload(nil) {
		n.predecessor.tell(upgrade.FromNew{Follow: &upgrade.Follow{DryRun: n.current.Load().DryRun}})
	}
}

// follow is Reload in an old process. The emergency stop comes first, and holds whatever the file says.
func (n *Node) follow(order upgrade.Follow) {
	n.reloading.Lock()
	defer n.reloading.Unlock()
	if next := *n.current.Load(); next.DryRun != order.DryRun {
		next.Config = new(*next.Config)
		next.setDryRun(order.DryRun)
		if err := n.engine.SetPolicy(next.policy); err != nil {
			n.log.Error().Err(err).Msg("cannot change dry_run")
		} else {
			n.current.Store(&next)
		}
	}
	if !n.configFile().Piped {
		n.reload(&order)
	}
}

// reload reports whether the new settings are in force. order is nil unless this is an old process.
func (n *Node) reload(order *upgrade.Follow) bool {
	old := n.current.Load()
	next, err := n.load()
	if err == nil {
		if order != nil {
			next.setDryRun(order.DryRun)
		}
		err = n.apply(old, next)
	}
	if err != nil {
		kept := *old
		kept.status.Err = err
		kept.status.Failures++
		n.current.Store(&kept)
		n.output.Reopen() // a rotated file must be let go whatever the config says
		// A caret under a quoted line means nothing in a log.
		cause, _, _ := strings.Cut(err.Error(), "\n ")
		event := n.log.Error().Str(zerolog.ErrorFieldName, cause)
		if hints := hint.Of(err); len(hints) > 0 {
			event.Str("hint", strings.Join(hints, "; "))
		}
		event.Msg("reload failed; the old settings stay")
		return false
	}
	next.review = next.Review() // once the policy is in force, since a long list of overrides takes time
	next.status.Failures, next.status.NeedRestart = old.status.Failures, n.initial.NeedRestart(next.Config)
	n.current.Store(next)
	if n.upgrades.successor.Load() != nil {
		n.log.Info().Func(next.logPolicy).Msg("this old process has the new settings too")
		return true
	}
	if keys := next.status.NeedRestart; len(keys) > 0 {
		n.log.Warn().Strs("keys", keys).Msg("some changes need a restart, and are not in force")
	}
	n.warnOfRisks(next)
	n.log.Info().Func(next.logPolicy).Msg("reloaded")
	return true
}

func (s *settings) logPolicy(line *zerolog.Event) {
	line.Stringer("mode", s.Mode).Bool("dry_run", s.DryRun)
	if filters := s.UniqueTopics(); len(filters) > 0 {
		line.Strs("unique_topics", filters)
	}
}

// apply changes the sinks first, the only change that can still fail once the settings have loaded.
func (n *Node) apply(old, next *settings) error {
	if err := cmp.Or(old.CheckReplacement(next.Config), next.CheckListsFit(n.initial.Limits.EngineLimits)); err != nil {
		return err
	}
	wanted := next.listeners
	next.policy, next.listeners = policyFor(old.listeners, wanted, &old.policy, next.policy), withNewTLS(old.listeners, wanted)
	if next.Admin.Listen != n.initial.Admin.Listen && next.token == "" {
		next.token = old.token // the old address is still served
	}
	if err := n.output.Reload(next.Config); err != nil {
		return err
	}
	if err := n.server.SetTLS(withEveryCRL(next.listeners, wanted)); err != nil {
		return err
	}
	return n.engine.SetPolicy(next.policy)
}

func (n *Node) warnOfRisks(s *settings) {
	if s.DryRun {
		n.log.Warn().Msg("this is a dry run: nothing is killed or repaired, under any override, and would_kill and would_repair mark what would be")
	}
	for _, warning := range slices.Concat(s.review.Warnings, config.Warnings(s.listeners, time.Now())) {
		n.log.Warn().Msg(warning)
	}
}
