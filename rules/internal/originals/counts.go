package originals

import (
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// This file holds what a Table knows of a client beside its messages.

const (
	// maxRepeating bounds the topics that have been found not to be unique. With that many, none is.
	maxRepeating = 64
	// maxKillCounts bounds the messages whose kills are counted, and killLife is how long after the last.
	maxKillCounts = 128
	killLife      = Life
)

// NoteRepeating notes that a topic, given as a hash, is not unique after all.
func (t *Table) NoteRepeating(topic uint64) {
	if !t.Repeats(topic) {
		t.repeating = append(t.repeating, topic)
	}
}

// AnyRepeats reports whether Repeats can be true.
func (t *Table) AnyRepeats() bool { return len(t.repeating) > 0 }

// Repeats reports whether NoteRepeating has had the topic.
func (t *Table) Repeats(topic uint64) bool {
	return len(t.repeating) >= maxRepeating || slices.Contains(t.repeating, topic)
}

type killCount struct {
	Content packet.Digest
	At      int64
	Count   uint32
}

// CountKill notes that a copy with this content has earned a kill, and returns how many have.
func (t *Table) CountKill(content packet.Digest, wall int64) int {
	t.kills = slices.DeleteFunc(t.kills, func(k killCount) bool { return time.Duration(wall-k.At) >= killLife })
	i := slices.IndexFunc(t.kills, func(k killCount) bool { return k.Content == content })
	if i < 0 {
		if len(t.kills) >= maxKillCounts {
			t.kills = slices.Delete(t.kills, 0, 1)
		}
		i, t.kills = len(t.kills), append(t.kills, killCount{Content: content})
	}
	k := &t.kills[i]
	k.At, k.Count = wall, min(k.Count, 1<<30)+1
	return int(k.Count)
}
