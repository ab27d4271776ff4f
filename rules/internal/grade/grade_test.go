package grade

import (
	"math/bits"
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCopy(t *testing.T) {
	// The least evidence that proves a copy, by row 1 and by row 2.
	onClean := Evidence{Dup: true, CleanNoGaps: true, NextID: true}
	afterReconnect := Evidence{Dup: true, Original: Original{Unacked: true, FromEarlierConn: true, SentAfterResends: true}}
	withDup, withoutDup := Evidence{Dup: true}, Evidence{FromClient: true}
	for _, c := range []struct {
		name   string
		base   Evidence
		change func(*Evidence)
		want   Verdict
	}{
		{"row 1", onClean, func(*Evidence) {}, Certain},
		{"row 1, though the content repeats", onClean, func(e *Evidence) { e.ContentRepeats = true }, Certain},
		{"row 1, with a history that was cut", onClean, func(e *Evidence) { e.HistoryCut = true }, Suspected},
		{"row 3: the original was itself replayed", onClean, func(e *Evidence) { e.FirstHadDup = true }, DupWithoutOriginal},
		{"row 3: an identifier out of sequence", onClean, func(e *Evidence) { e.NextID = false }, DupWithoutOriginal},
		{"row 3: a sender that does not count", onClean, func(e *Evidence) { e.IDsJump = true }, DupWithoutOriginal},
		{"row 3: an ended session used the identifier", onClean, func(e *Evidence) { e.IDLeftOver = true }, DupWithoutOriginal},
		{"row 3: a sender that replays", onClean, func(e *Evidence) { e.HadDupWithoutOriginal = true }, DupWithoutOriginal},

		{"row 2", afterReconnect, func(*Evidence) {}, CertainUnlessResent},
		{"row 2, with a history that was cut", afterReconnect, func(e *Evidence) { e.HistoryCut = true }, Suspected},
		{"row 5: the original has settled", afterReconnect, func(e *Evidence) { e.Unacked = false }, Suspected},
		{"row 5: it is from this connection", afterReconnect, func(e *Evidence) { e.FromEarlierConn = false }, Suspected},
		{"row 5: it is in doubt", afterReconnect, func(e *Evidence) { e.InDoubt = true }, Suspected},
		{"row 5: it has had a PUBREC", afterReconnect, func(e *Evidence) { e.HadPubrec = true }, Suspected},
		{"row 5: it may have overtaken a re-send", afterReconnect, func(e *Evidence) { e.SentAfterResends = false }, Suspected},
		{"row 5: its content repeats", afterReconnect, func(e *Evidence) { e.ContentRepeats = true }, Suspected},
		{"row 5: the sender re-sends in any order", afterReconnect, func(e *Evidence) { e.ResentOutOfOrder = true }, Suspected},
		{"row 5: another CONNECT is unanswered", afterReconnect, func(e *Evidence) { e.ConnectUnanswered = true }, Suspected},

		{"row 4", withDup, func(e *Evidence) { e.ResentHere, e.Unacked = true, true }, NewMessage},
		{"row 4, but payloads are unique", withDup, func(e *Evidence) { e.ResentHere, e.UniquePayloads = true, true }, Suspected},
		{"its first copy may be in a gap", withDup, func(e *Evidence) { e.BeforeGap = true }, NewMessage},
		{"a gap, but the original's ack was lost", withDup, func(e *Evidence) { e.BeforeGap, e.AckLost = true, true }, Suspected},
		{"row 7: a settled content that repeats", withDup, func(e *Evidence) { e.ContentRepeats = true }, NewMessage},

		{"row 6: the original is unacknowledged", withoutDup, func(e *Evidence) { e.Unacked = true }, Suspected},
		{"row 6: its ack was lost", withoutDup, func(e *Evidence) { e.AckLost = true }, Suspected},
		{"row 6: payloads are unique", withoutDup, func(e *Evidence) { e.ContentRepeats, e.UniquePayloads = true, true }, Suspected},
		{"row 7: its ack arrived", withoutDup, func(*Evidence) {}, NewMessage},
		{"row 7: its content repeats", withoutDup, func(e *Evidence) { e.AckLost, e.ContentRepeats = true, true }, NewMessage},
		{"row 7: a broker sent it", withoutDup, func(e *Evidence) { e.Unacked, e.FromClient = true, false }, NewMessage},
	} {
		c.change(&c.base)
		assert.Equal(t, c.want, Copy(&c.base), c.name)
	}
}

// flags returns each boolean of a struct.
func flags(v reflect.Value) (all []*bool) {
	for _, field := range v.Fields() {
		if flag, ok := field.Addr().Interface().(*bool); ok {
			all = append(all, flag)
		} else {
			all = append(all, flags(field)...)
		}
	}
	return all
}

func TestNoEvidenceIsProofWithoutDupOrWithACutHistory(t *testing.T) {
	var e Evidence
	all := flags(reflect.ValueOf(&e).Elem())
	for set := range 1 << len(all) {
		// In the order of a Gray code, each set is one flag away from the last.
		if set > 0 {
			flag := all[bits.TrailingZeros(uint(set))]
			*flag = !*flag
		}
		if Copy(&e) >= CertainUnlessResent && (!e.Dup || e.HistoryCut) {
			t.Fatalf("%+v", e)
		}
	}
}
