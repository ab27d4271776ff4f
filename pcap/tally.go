package pcap

import (
	"bytes"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/capture"
	"github.com/mqttwarden/mqttwarden/internal/capture/dissect"
	"github.com/mqttwarden/mqttwarden/rules"
)

// maxNames bounds the ports, the addresses and the link types that a Summary names one by one.
const maxNames = 16

var contentNames = map[dissect.Content]string{
	dissect.UDP: "UDP frames", dissect.ICMP: "ICMP frames", dissect.ARP: "ARP frames", dissect.OtherIP: "other IP frames", dissect.NotIP: "non-IP frames",
}

// tally counts what goes into a Summary.
type tally struct {
	summary      Summary
	first, last  int64
	contents     [dissect.Contents]uint64
	omitted      [omissionKinds]struct{ count, bytes uint64 }
	otherRecords uint64
	unknownLinks []capture.LinkType
	engineLimits map[rules.Limit]uint64
	// searchWork adds up what all flows have spent of their search budgets.
	searchWork uint64
}

func newTally() tally {
	return tally{
		summary:      Summary{Files: []string{}, PacketsByType: map[string]uint64{}, Other: map[string]uint64{}, Refused: map[string]uint64{}},
		engineLimits: map[rules.Limit]uint64{},
	}
}

func (t *tally) omit(kind omissionKind, count uint64) { t.omitted[kind].count += count }

func (t *tally) omitBytes(kind omissionKind, size uint64) {
	t.omitted[kind].count++
	t.omitted[kind].bytes += size
}

func (t *tally) countFrame(f *frame) {
	if t.summary.Frames == 0 {
		t.first, t.last = f.at.time, f.at.time
	}
	t.first, t.last = min(t.first, f.at.time), max(t.last, f.at.time)
	t.summary.Frames++
	t.summary.Bytes += uint64(f.size)
}

func (t *tally) countLink(link capture.LinkType) {
	t.omit(unknownLinkFrames, 1)
	if len(t.unknownLinks) < maxNames && !slices.Contains(t.unknownLinks, link) {
		t.unknownLinks = append(t.unknownLinks, link)
	}
}

var httpStarts = []string{"GET ", "POST ", "PUT ", "HEAD ", "DELETE ", "OPTIONS ", "PATCH ", "CONNECT ", "HTTP/", "PRI * "}

// countOther counts a flow that is not MQTT, under the best name that its first bytes give.
func (t *tally) countOther(port uint16, webSocket bool, start []byte) {
	starts := func(prefix string) bool { return bytes.HasPrefix(start, []byte(prefix)) }
	name := "other TCP connections"
	switch byPort := "TCP connections to port " + strconv.Itoa(int(port)); {
	case webSocket:
		name = "WebSocket connections"
	case slices.ContainsFunc(httpStarts, starts):
		name = "HTTP connections"
	case starts("SSH-"):
		name = "SSH connections"
	case len(t.summary.Other) < maxNames || t.summary.Other[byPort] > 0:
		name = byPort
	}
	t.summary.Other[name]++
}

func (t *tally) countRefusal(by dissect.Endpoint) {
	name := by.AddrPort().String()
	if len(t.summary.Refused) >= maxNames && t.summary.Refused[name] == 0 {
		name = "other addresses"
	}
	t.summary.Refused[name]++
}

func (t *tally) addEngine(stats rules.Stats) {
	for _, byType := range stats.Packets {
		for kind, count := range byType {
			if t.summary.Packets += count; count > 0 {
				t.summary.PacketsByType[decode.Type(kind).String()] += count
			}
		}
	}
	t.omit(unreadableBytes, stats.UninspectedBytes)
	addCounts(&t.engineLimits, stats.LimitsReached)
	repairs := &t.summary.Repairs
	repairs.Resends += stats.Repairs.Resends
	addCounts(&repairs.Repaired, stats.Repairs.Repaired)
	addCounts(&repairs.WouldRepair, stats.Repairs.WouldRepair)
	addCounts(&repairs.NotRepaired, stats.Repairs.NotRepaired)
}

func addCounts[K comparable](total *map[K]uint64, counts map[K]uint64) {
	if *total == nil {
		*total = map[K]uint64{}
	}
	for key, count := range counts {
		(*total)[key] += count
	}
}

func (t *tally) summarize() Summary {
	s := t.summary
	if s.Frames > 0 {
		s.First, s.Last = time.Unix(0, t.first).UTC(), time.Unix(0, t.last).UTC()
	}
	if s.Frames += t.otherRecords; t.otherRecords > 0 {
		s.Other["frames with no packet"] = t.otherRecords
	}
	for kind, name := range contentNames {
		if t.contents[kind] > 0 {
			s.Other[name] = t.contents[kind]
		}
	}
	t.omitted[encryptedFrames].count = t.contents[dissect.Encrypted]
	s.NotInspected = []Omission{}
	for kind := range omissionKinds {
		if t.omitted[kind].count > 0 {
			s.NotInspected = append(s.NotInspected, t.describe(kind))
		}
	}
	for _, limit := range slices.Sorted(maps.Keys(t.engineLimits)) {
		if count := t.engineLimits[limit]; count > 0 {
			text := phrase("what did not fit the limit "+string(limit)+", which was reached %s time(s)", count)
			s.NotInspected = append(s.NotInspected, Omission{Kind: "limit_" + string(limit), Count: count, Text: text})
		}
	}
	return s
}
