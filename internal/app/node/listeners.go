package node

import (
	"cmp"
	"maps"
	"slices"

	"github.com/mqttwarden/mqttwarden/proxy"
	"github.com/mqttwarden/mqttwarden/rules"
)

// This file fits new settings to the listeners that run. The file may have renamed, moved or removed one, while
// its connections go on until a restart, or in the old process of an upgrade.

// counterpart returns the wanted listener at the same address, or else of the same name, or nil.
func counterpart(l *proxy.Listener, wanted []proxy.Listener) *proxy.Listener {
	for _, same := range []func(proxy.Listener) bool{
		func(w proxy.Listener) bool { return w.URL == l.URL && w.Name == l.Name },
		func(w proxy.Listener) bool { return w.URL == l.URL },
		func(w proxy.Listener) bool { return w.Name == l.Name },
	} {
		if i := slices.IndexFunc(wanted, same); i >= 0 {
			return &wanted[i]
		}
	}
	return nil
}

// policyFor returns next as it applies to the running listeners. One that is gone from the file keeps its overrides,
// which the file can no longer hold.
func policyFor(running, wanted []proxy.Listener, old *rules.Policy, next rules.Policy) rules.Policy {
	next.ListenerNames = map[string]string{}
	var kept []rules.Override
	for _, l := range running {
		name := cmp.Or(old.ListenerNames[l.Name], l.Name)
		namesIt := func(o rules.Override) bool { return slices.Contains(o.Listeners, name) }
		if w := counterpart(&l, wanted); w != nil {
			name = w.Name
		} else if last := lastIndex(old.Overrides, namesIt); !slices.ContainsFunc(next.Overrides, namesIt) {
			// The first that matches applies, so those ahead of its own stay ahead.
			for _, o := range old.Overrides[:last+1] {
				if namesIt(o) || len(o.Listeners) == 0 {
					o.Listeners, o.Rules = []string{name}, stillValid(o.Rules, next.Custom)
					kept = append(kept, o)
				}
			}
		}
		if name != l.Name {
			next.ListenerNames[l.Name] = name
		}
	}
	next.Overrides = append(kept, next.Overrides...)
	return next
}

func lastIndex[T any](list []T, matches func(T) bool) int {
	for i, item := range slices.Backward(list) {
		if matches(item) {
			return i
		}
	}
	return -1
}

// stillValid leaves out the settings of custom rules that have gone or changed.
func stillValid(settings map[string]rules.Setting, custom []rules.CustomRule) map[string]rules.Setting {
	settings = maps.Clone(settings)
	maps.DeleteFunc(settings, func(id string, s rules.Setting) bool {
		return (&rules.Policy{Rules: map[string]rules.Setting{id: s}, Custom: custom}).Validate() != nil
	})
	return settings
}

// withNewTLS returns the running listeners, each with the TLS settings that are wanted at its address. Those towards
// the broker apply only if it is still the same broker. One whose address is gone heeds every CRL in the file.
func withNewTLS(running, wanted []proxy.Listener) []proxy.Listener {
	var crls []*proxy.CRL
	for _, w := range wanted {
		crls = append(crls, w.CRL)
	}
	updated := slices.Clone(running)
	for i := range updated {
		l := &updated[i]
		switch w := counterpart(l, wanted); {
		case w != nil && w.URL == l.URL:
			if l.TLS, l.CRL = w.TLS, w.CRL; slices.Equal(w.Upstream.URLs, l.Upstream.URLs) {
				l.Upstream.TLS, l.Upstream.Issuer = w.Upstream.TLS, w.Upstream.Issuer
			}
		case l.TLS != nil && l.TLS.ClientCAs != nil:
			l.CRL = cmp.Or(proxy.JoinCRLs(crls...), l.CRL)
		}
	}
	return updated
}
