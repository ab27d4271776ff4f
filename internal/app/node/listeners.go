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

// atSameAddress returns the wanted listener at a running one's address, or nil. Of several, it prefers that of its name.
func atSameAddress(l *proxy.Listener, wanted []proxy.Listener) *proxy.Listener {
	return cmp.Or(
		find(wanted, func(w proxy.Listener) bool { return w.URL == l.URL && w.Name == l.Name }),
		find(wanted, func(w proxy.Listener) bool { return w.URL == l.URL }))
}

func find(listeners []proxy.Listener, matches func(proxy.Listener) bool) *proxy.Listener {
	if i := slices.IndexFunc(listeners, matches); i >= 0 {
		return &listeners[i]
	}
	return nil
}

// policyFor returns next as it applies to the running listeners. One that is gone from the file keeps the overrides
// that named it, which the file can no longer hold.
func policyFor(running, wanted []proxy.Listener, old *rules.Policy, next rules.Policy) rules.Policy {
	next.ListenerNames = map[string]string{}
	for _, l := range running {
		name := cmp.Or(old.ListenerNames[l.Name], l.Name)
		namesake := find(wanted, func(w proxy.Listener) bool { return w.Name == l.Name })
		if w := cmp.Or(atSameAddress(&l, wanted), namesake); w != nil {
			name = w.Name
		} else {
			keepOverrides(name, old.Overrides, &next)
		}
		if name != l.Name {
			next.ListenerNames[l.Name] = name
		}
	}
	return next
}

// keepOverrides puts each ahead of the file's own, since the first that matches applies, but for those that were
// ahead of it before or that spare a device.
func keepOverrides(listener string, old []rules.Override, next *rules.Policy) {
	namesIt := func(o rules.Override) bool { return slices.Contains(o.Listeners, listener) }
	if slices.ContainsFunc(next.Overrides, namesIt) {
		return
	}
	for i, o := range old {
		if !namesIt(o) {
			continue
		}
		place := slices.IndexFunc(next.Overrides, func(a rules.Override) bool {
			wasAhead := slices.ContainsFunc(old[:i], func(b rules.Override) bool { return sameConditions(&a, &b) })
			return len(a.Listeners) == 0 && a.Mode != rules.Monitor && !wasAhead
		})
		if place < 0 {
			place = len(next.Overrides)
		}
		o.Listeners, o.Rules = []string{listener}, stillValid(o.Rules, next.Custom)
		next.Overrides = slices.Insert(next.Overrides, place, o)
	}
}

func sameConditions(a, b *rules.Override) bool {
	return slices.Equal(a.Listeners, b.Listeners) && slices.Equal(a.Networks, b.Networks) &&
		slices.Equal(a.ClientIDs, b.ClientIDs) && slices.Equal(a.Usernames, b.Usernames)
}

// stillValid leaves out the settings of custom rules that have gone or changed.
func stillValid(settings map[string]rules.Setting, custom []rules.CustomRule) map[string]rules.Setting {
	settings = maps.Clone(settings)
	maps.DeleteFunc(settings, func(id string, s rules.Setting) bool {
		return (&rules.Policy{Rules: map[string]rules.Setting{id: s}, Custom: custom}).Validate() != nil
	})
	return settings
}

// withNewTLS returns the running listeners, each with the TLS settings that are wanted at its
// address. Those towards the broker apply only if it is still the same broker.
func withNewTLS(running, wanted []proxy.Listener) []proxy.Listener {
	updated := slices.Clone(running)
	for i := range updated {
		l := &updated[i]
		if w := atSameAddress(l, wanted); w != nil {
			if l.TLS, l.CRL = w.TLS, w.CRL; slices.Equal(w.Upstream.URLs, l.Upstream.URLs) {
				l.Upstream.TLS, l.Upstream.Issuer = w.Upstream.TLS, w.Upstream.Issuer
			}
		}
	}
	return updated
}

// withEveryCRL has a listener whose address is gone from the file heed all the file's CRLs too.
func withEveryCRL(running, wanted []proxy.Listener) []proxy.Listener {
	var crls []*proxy.CRL
	for _, w := range wanted {
		crls = append(crls, w.CRL)
	}
	updated := slices.Clone(running)
	for i := range updated {
		l := &updated[i]
		if atSameAddress(l, wanted) == nil && l.TLS != nil && l.TLS.ClientCAs != nil {
			l.CRL = l.CRL.UpdatedBy(crls...)
		}
	}
	return updated
}
