package rules

import (
	"math/bits"
	"sync/atomic"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/repair"
)

// Stats counts what an Engine has seen.
type Stats struct {
	Connections uint64
	// Packets is indexed by the sending Side and the decode.Type.
	Packets [2][16]uint64
	// UninspectedBytes passed unread: after lost framing, or in a packet too large to hold.
	UninspectedBytes uint64
	// LimitsReached has an entry for every Limit.
	LimitsReached map[Limit]uint64
	// Sessions and History are what is held now: sessions, and the room for messages in them.
	Sessions, History int
	// Memory is how much of Limits.Memory is in use.
	Memory  int
	Repairs RepairStats
	// RuleErrors counts the failures of conditions. It has an entry for the ID of every custom rule in force.
	RuleErrors map[string]uint64
}

// Connections spread their counts over shards, so that cores seldom share a cache line.
const counterShards = 64

type counters struct {
	packets [counterShards][2][16]atomic.Uint64
	// packetsAlone is for one caller, who is spared an atomic write: that would wait for all writes before it.
	packetsAlone [2][16]uint64
	uninspected  atomic.Uint64
	repairs      repair.Stats
}

// packetCounts gathers the packets of one call, to be added at its end.
type packetCounts struct {
	types  uint16
	byType [16]uint32
}

func (p *packetCounts) add(t decode.Type) {
	p.types |= 1 << t
	p.byType[t&15]++
}

func (p *packetCounts) flush(to *[16]atomic.Uint64) {
	for ; p.types != 0; p.types &= p.types - 1 {
		t := bits.TrailingZeros16(p.types)
		to[t].Add(uint64(p.byType[t]))
		p.byType[t] = 0
	}
}

func (p *packetCounts) flushAlone(to *[16]uint64) {
	for ; p.types != 0; p.types &= p.types - 1 {
		t := bits.TrailingZeros16(p.types)
		to[t] += uint64(p.byType[t])
		p.byType[t] = 0
	}
}

// Stats returns the counts so far.
func (e *Engine) Stats() Stats {
	stats := Stats{
		Connections:      e.env.Opened.Load(),
		Packets:          e.counters.packetsAlone,
		UninspectedBytes: e.counters.uninspected.Load(),
		LimitsReached:    map[Limit]uint64{},
		Repairs:          repairStats(&e.counters.repairs),
		RuleErrors:       e.customRules().failures(),
		Memory:           e.env.Budget.MemoryUsed(),
		Sessions:         e.sessions.Len(),
		History:          e.env.Budget.Messages(),
	}
	for shard := range e.counters.packets {
		for from := range stats.Packets {
			for t := range stats.Packets[from] {
				stats.Packets[from][t] += e.counters.packets[shard][from][t].Load()
			}
		}
	}
	for i, name := range limitNames {
		stats.LimitsReached[name] = e.env.Budget.TimesReached(budget.Limit(i))
	}
	return stats
}
