package counts

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
)

func TestAWindowNeverCountsTooManyNorLooksBackTooLittle(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, within := range []time.Duration{time.Millisecond, 1001 * time.Millisecond, time.Minute} {
		var w Window
		var times []int64
		now := time.Unix(1_700_000_000, 0).UnixNano()
		since := func(d time.Duration) (count int) {
			for i := len(times) - 1; i >= 0 && now-times[i] < int64(d); i-- {
				count++
			}
			return count
		}
		for range 5000 {
			now += random.Int64N(int64(within) >> random.IntN(9) * 5 / 4)
			total := w.Total(now, within)
			require.LessOrEqual(t, total, since(within))
			require.GreaterOrEqual(t, total, since(within/8*7))
			w.Add(1)
			times = append(times, now)
		}
	}
}

func TestAWindowIsExactForAShortRunAndStartsAnewWhenTheClockIsSetBack(t *testing.T) {
	var w Window
	start := int64(time.Hour + 123)
	w.Total(start, time.Minute)
	w.Add(3)
	assert.Equal(t, 3, w.Total(start+int64(time.Minute)-1, time.Minute))
	assert.Zero(t, w.Total(start-int64(time.Minute), time.Minute))
}

func TestAFloodStaysWithinItsPartAndSparesTheKeysThatComeOften(t *testing.T) {
	var b budget.Budget
	scale := race.Rounds(4, 1)
	memory := scale * 2 << 20
	b.Init(budget.Limits{Memory: memory})
	var table Table[int]
	table.Init(&b, &b.Accepted, 16)
	now := int64(time.Hour)
	add := func(key uint64) (count int) {
		table.Update(key, now, func(e *Entry[int]) {
			e.Value++
			count = e.Value
			e.Keep(now, time.Minute, count)
		})
		return count
	}
	random := rand.New(rand.NewPCG(3, 4))
	for i := range scale * 50_000 {
		if now++; i%1000 == 0 {
			require.Equal(t, i/1000+1, add(42))
		}
		require.Equal(t, 1, add(random.Uint64()))
	}
	assert.InDelta(t, memory/16, b.MemoryUsed(), float64(memory/32))
	assert.LessOrEqual(t, b.MemoryUsed(), memory/16)
	assert.NotZero(t, b.TimesReached(budget.Memory))

	now += int64(time.Minute)
	assert.Equal(t, 1, add(42), "it has expired")
	for shard := range uint64(len(table.shards)) {
		table.Visit(shard<<(64-shardBits), now, func(*Entry[int]) { t.Error("nothing has this key") })
	}
	assert.Zero(t, b.MemoryUsed())
}
