package model

import (
	"github.com/mqttwarden/mqttwarden/internal/dev/model/store"
	"github.com/mqttwarden/mqttwarden/rules"
)

// node is one inspector process.
type node struct {
	engine *rules.Engine
	// shared is nil without a store.
	shared *store.Node
}

func (t *Trial) newNode(place int) *node {
	n := new(node)
	options := rules.Options{Limits: t.View.Limits, Report: func(f rules.Finding) { t.Findings = append(t.Findings, f) }}
	options.Policy.Rules = map[string]rules.Setting{resendRule: t.setting}
	if t.store != nil {
		n.shared = t.store.Join(place, t.View.Limits != (rules.Limits{}))
		options.Store = n.shared
	}
	var err error
	if n.engine, err = rules.New(options); err != nil {
		panic(err) // The default policy is valid.
	}
	n.engine.SetSeed([16]byte{1})
	return n
}

func (t *Trial) replaceNode(place int, orderly bool) {
	t.nodes[place].shared.Stop(orderly)
	for i, tap := range t.taps {
		if tap != nil && t.Conns[i].Node == place {
			tap.conn = nil
		}
	}
	t.nodes[place] = t.newNode(place)
}
