package rules

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheIndexFindsWhatAScanDoes(t *testing.T) {
	e, err := New(Options{Limits: Limits{History: 200}})
	require.NoError(t, err)
	var h history
	r := rand.New(rand.NewPCG(1, 2))
	random := func() trace {
		return trace{content: digest{lo: r.Uint64N(150)}, id: uint16(r.IntN(40)), serial: r.Uint32N(3), marks: exactlyOnce * marks(r.IntN(2))}
	}
	indexed := 0
	for range 2000 {
		// Now and then a whole lap passes with no search.
		for range r.IntN(4) + 500*(r.IntN(200)/199) {
			*h.push(e) = settled{trace: random()}
		}
		wanted := random()
		for _, key := range []historyKey{{wanted.content, 0, byContent}, {wanted.content, wanted.id, byContentAndID}, {digest{}, wanted.id, byQoS2ID}} {
			wantPlace, want := h.scan(key.matches)
			place, found := h.find(key)
			require.True(t, place == wantPlace && found == want, "%v", key)
		}
		_, other := h.scan(func(s *settled) bool { return s.content == wanted.content && s.serial != wanted.serial })
		require.Equal(t, other != nil, h.repeats(&wanted))
		if h.index != nil {
			indexed++
		}
	}
	require.Greater(t, indexed, 1000)
}
