package ledger

import (
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/work"
)

// recentFilter is a Bloom filter of the contents of at least the Recent newest settled messages. On a unique topic
// every message is looked for among them, and this spares about 99 in 100 the search.
type recentFilter [32][2]uint64

func (f *recentFilter) place(content packet.Digest) (words *[2]uint64, bits uint64) {
	return &f[content.Hi%uint64(len(f))], 1<<(content.Hi>>8&63) | 1<<(content.Hi>>16&63) | 1<<(content.Hi>>24&63) | 1<<(content.Hi>>32&63)
}

// add takes the message at a place. The halves take turns, each for Recent messages.
func (f *recentFilter) add(place uint64, content packet.Digest) {
	half := place / Recent % 2
	if place%Recent == 0 {
		for i := range f {
			f[i][half] = 0
		}
	}
	words, bits := f.place(content)
	words[half] |= bits
}

// MayHoldRecently reports whether RecentWithContent is worth asking.
func (h *History) MayHoldRecently(content packet.Digest) bool {
	recent := h.long.get().recent
	if recent == nil {
		if h.count <= latestFirst {
			return h.count > 0
		}
		recent = h.startRecent()
	}
	words, bits := recent.place(content)
	return words[0]&bits == bits || words[1]&bits == bits
}

func (h *History) startRecent() *recentFilter {
	recent := new(recentFilter)
	for place := h.total - uint64(min(h.count, Recent)); place < h.total; place++ {
		recent.add(place, h.At(place).Content)
	}
	h.long.need().recent = recent
	return recent
}

// RecentWithContent is WithContent among the Recent newest messages.
func (h *History) RecentWithContent(content packet.Digest) (place uint64, found bool) {
	work.Count(min(h.Len(), Recent))
	for place, s := range h.Latest(Recent) {
		if s.Content == content {
			return place, true
		}
	}
	return 0, false
}
