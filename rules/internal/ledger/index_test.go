package ledger

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

func TestTheIndexFindsWhatAScanDoes(t *testing.T) {
	var h History
	b, r := newBudget(200), rand.New(rand.NewPCG(1, 2))
	random := func() Entry {
		return Entry{Content: content(r.Uint64N(150)), ID: uint16(r.IntN(40)), Serial: r.Uint32N(3), flags: QoS2 * Flags(r.IntN(2))}
	}
	indexed := 0
	for range 2000 {
		// Now and then a whole lap passes with no search.
		for range r.IntN(4) + 500*(r.IntN(200)/199) {
			*h.push(b) = Settled{Entry: random()}
		}
		wanted := random()
		for _, key := range []historyKey{{wanted.Content, 0, byContent}, {wanted.Content, wanted.ID, byContentAndID}, {packet.Digest{}, wanted.ID, byQoS2ID}} {
			wantPlace, want := h.scan(key.matches)
			place, found := h.find(key)
			require.True(t, place == wantPlace && found == want, "%v", key)
		}
		_, other := h.scan(func(s *Settled) bool { return s.Content == wanted.Content && s.Serial != wanted.Serial })
		require.Equal(t, other != nil, h.ContentRepeats(&wanted))
		if h.long.get().index != nil {
			indexed++
		}
	}
	require.Greater(t, indexed, 1000)
}

func TestASenderOfEqualPayloadsGetsNoIndex(t *testing.T) {
	var h History
	b := newBudget(200)
	for serial := range uint32(1000) {
		e := Entry{Content: content(uint64(serial % 3)), Serial: serial}
		require.Equal(t, serial >= 3, h.ContentRepeats(&e))
		*h.push(b) = Settled{Entry: e}
	}
	require.Nil(t, h.long.get().index)
}
