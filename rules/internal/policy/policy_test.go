package policy

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
)

var (
	flagging = &catalog.Rule{ID: "flagging"}
	killing  = &catalog.Rule{ID: "killing", Kills: true}
	unused   = &catalog.Rule{ID: "unused"}
	ownRules = catalog.Set{}.With(flagging, killing, unused)
)

func activeFor(t *testing.T, mode Mode, subject Subject, overrides ...Override) Active {
	t.Helper()
	snapshot, err := Compile(ownRules, nil, Settings{Mode: mode, Rules: map[string]Setting{"unused": {Action: Off}}}, overrides, nil, false)
	require.NoError(t, err)
	return snapshot.For(&subject)
}

func TestOnlyStrictKillsForAnythingButCertain(t *testing.T) {
	for mode, want := range map[Mode][3]Outcome{
		Monitor: {Flagged, Flagged, WouldKill}, Enforce: {Flagged, Flagged, Killed}, Strict: {Killed, Killed, Killed},
	} {
		a := activeFor(t, mode, Subject{})
		assert.Equal(t, want, [3]Outcome{a.Outcome(killing, 0), a.Outcome(killing, catalog.Suspected), a.Outcome(killing, catalog.Certain)})
		lenient := a.WithoutKills()
		assert.Equal(t, [2]Outcome{Flagged, Ignored}, [2]Outcome{lenient.Outcome(killing, catalog.Certain), lenient.Outcome(unused, catalog.Certain)})
	}
}

func TestANameExemptsOnlyOnceTheBrokerHasAcceptedIt(t *testing.T) {
	exempt := Override{ClientIDs: []string{"legacy-*"}, Settings: Settings{Mode: Monitor}}
	for _, accepted := range []bool{false, true} {
		a := activeFor(t, Enforce, Subject{HasNames: true, ClientID: "legacy-1", Accepted: accepted}, exempt)
		assert.Equal(t, !accepted, a.Kills(killing, catalog.Certain))
	}
}

func TestTheFirstCandidateIsPickedUnlessItHidesAKill(t *testing.T) {
	a := activeFor(t, Enforce, Subject{})
	certain := func(r *catalog.Rule) catalog.Candidate {
		return catalog.Candidate{Rule: r, Confidence: catalog.Certain}
	}
	assert.Equal(t, 1, a.Pick(certain(flagging), certain(killing), certain(killing)))
	assert.Equal(t, 0, a.Pick(certain(flagging), catalog.Candidate{Rule: killing, Confidence: catalog.Suspected}))
	assert.Equal(t, 0, a.Pick(certain(unused), certain(flagging)))
	assert.Equal(t, 1, a.PickHarshest(certain(unused), certain(flagging)))
}

func TestASetCanBeExtendedWithoutChangingIt(t *testing.T) {
	added := &catalog.Rule{ID: "added"}
	settings := Settings{Mode: Enforce, Rules: map[string]Setting{"added": {Action: Kill}}}
	snapshot, err := Compile(ownRules.With(added), nil, settings, nil, nil, false)
	require.NoError(t, err)
	a := snapshot.For(&Subject{})
	assert.True(t, a.Kills(added, catalog.Certain))

	_, err = Compile(ownRules, nil, settings, nil, nil, false)
	require.ErrorContains(t, err, `unknown rule "added"`)
	assert.Panics(t, func() { ownRules.With(&catalog.Rule{ID: "killing"}) })
}
