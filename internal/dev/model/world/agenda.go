package world

import (
	"container/heap"
	"math/rand/v2"
	"time"
)

// Epoch is the date of simulated time 0.
var Epoch = time.Date(2026, time.March, 1, 10, 0, 0, 0, time.UTC)

// Agenda runs actions in the order of simulated time, and those of one time in the order of their arrival.
type Agenda struct {
	Now     time.Duration
	entries entries
	added   int
}

type entry struct {
	at    time.Duration
	order int
	do    func()
}

type entries []entry

func (e entries) Len() int      { return len(e) }
func (e entries) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e entries) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].order < e[j].order
}

// Push and Pop only complete heap.Interface: At and Run use heap.Fix, which does not allocate.
func (e *entries) Push(x any) { *e = append(*e, x.(entry)) }
func (e *entries) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

// Time returns Now as a date.
func (a *Agenda) Time() time.Time { return Epoch.Add(a.Now) }

// At plans an action, unless its time is Never.
func (a *Agenda) At(at time.Duration, do func()) {
	if at != Never {
		a.added++
		a.entries = append(a.entries, entry{max(at, a.Now), a.added, do})
		heap.Fix(&a.entries, len(a.entries)-1)
	}
}

// After plans an action relative to Now.
func (a *Agenda) After(delay time.Duration, do func()) { a.At(a.Now+delay, do) }

// Run carries out what is planned up to a time, and moves Now there.
func (a *Agenda) Run(until time.Duration) {
	for len(a.entries) > 0 && a.entries[0].at <= until {
		next, last := a.entries[0], len(a.entries)-1
		a.entries[0] = a.entries[last]
		if a.entries = a.entries[:last]; last > 0 {
			heap.Fix(&a.entries, 0)
		}
		a.Now = next.at
		next.do()
	}
	a.Now = until
}

// Dice is a seeded source of choices.
type Dice struct{ *rand.Rand }

// NewDice returns one of a seed's independent streams.
func NewDice(seed, stream uint64) Dice { return Dice{rand.New(rand.NewPCG(seed, stream))} }

// Chance is true so many times in a hundred.
func (d Dice) Chance(percent int) bool { return d.IntN(100) < percent }

// Millis returns a time from low to high milliseconds.
func (d Dice) Millis(low, high float64) time.Duration {
	return time.Duration((low + d.Float64()*(high-low)) * float64(time.Millisecond))
}

// Around returns the wait for an event that comes at random, once in mean.
func (d Dice) Around(mean time.Duration) time.Duration {
	return time.Duration(d.ExpFloat64() * float64(mean))
}

// Pick returns one of the choices.
func Pick[T any](d Dice, choices ...T) T { return choices[d.IntN(len(choices))] }
