package pcap

import "time"

// minProbeIdle is the shortest silence after which TCP sends a keep-alive probe.
const minProbeIdle = int64(time.Second)

// looksLikeProbe reports whether the piece may be a TCP keep-alive probe: one arbitrary byte, under the
// sequence number of the last byte sent. If the capture lost that byte, the probe looks like new data.
func (p *piece) looksLikeProbe() bool { return len(p.data) == 1 && p.missing == 0 && !p.fin }

// isProbe reports whether a piece that brings the next byte is taken for a keep-alive probe. Most probes
// carry a zero. Any other byte that comes alone after a silence is delivered as a guess, until more data
// follows at once.
func (f *flow) isProbe(h *half, p *piece) bool {
	if p.start+int64(p.size()) <= h.next {
		return false
	}
	idle := p.at.time-max(h.lastData, f.began) >= minProbeIdle
	lone := p.start == h.next && p.looksLikeProbe()
	if lone && (p.start < h.acked || idle && p.data[0] == 0) {
		return true
	}
	f.guessed = f.guessed || h.maybeProbe && idle
	h.maybeProbe, h.lastData = lone && idle, p.at.time
	return false
}
