package pcap

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/capture"
	"github.com/mqttwarden/mqttwarden/internal/capture/dissect"
	"github.com/mqttwarden/mqttwarden/rules"
)

// maxNames bounds the ports, the addresses and the link types that a Summary names one by one.
const maxNames = 16

type omissionKind uint8

const (
	damagedFiles omissionKind = iota
	cutFiles
	skippedFiles
	droppedFrames
	truncatedFrames
	unknownLinkFrames
	unreadableFrames
	unjoinedFragments
	encryptedFrames
	encryptedFlows
	wrongKeyFlows
	unsupportedFlows
	compressedFlows
	unrecognisedFlows
	midStreamConnections
	oneWayConnections
	gaps
	skippedBytes
	costlySearches
	unreadableBytes
	connectionsLimit
	otherFlowsLimit
	heldBytesLimit
	omissionKinds
)

// In a text, (s) becomes an s unless the count is 1.
var omissions = [omissionKinds]Omission{
	damagedFiles:      {Kind: "damaged_files", Text: "the rest of %s damaged file(s)"},
	cutFiles:          {Kind: "cut_files", Text: "the end of %s file(s) cut short", Advice: "stop the capture before copying its file"},
	skippedFiles:      {Kind: "skipped_files", Text: "%s file(s) in no capture format"},
	droppedFrames:     {Kind: "dropped_frames", Text: "%s frame(s) dropped while capturing", Advice: "capture less traffic, or on a less busy machine"},
	truncatedFrames:   {Kind: "truncated_frames", Text: "the end of %s truncated frame(s)", Advice: "capture whole frames, with tcpdump -s 0"},
	unknownLinkFrames: {Kind: "unknown_link_frames", Text: "%s frame(s) of an unknown link type", Advice: "capture on an Ethernet interface, or with tcpdump -i any"},
	unreadableFrames:  {Kind: "unreadable_frames", Text: "%s frame(s) with damaged headers"},
	unjoinedFragments: {Kind: "incomplete_datagrams", Text: "%s IP datagram(s) with fragments missing", Advice: "filter by host: a port filter drops fragments"},
	encryptedFrames:   {Kind: "encrypted_frames", Text: "%s frame(s) under IPsec, MACsec or Wi-Fi encryption", Advice: "capture where the traffic is decrypted"},
	encryptedFlows: {
		Kind: "encrypted_flows", Text: "%s encrypted TLS connection(s)",
		Advice: "give the TLS secrets in a key log, and capture each connection from its start",
	},
	wrongKeyFlows:     {Kind: "undecrypted_flows", Text: "%s TLS connection(s) in which the logged secrets opened nothing"},
	unsupportedFlows:  {Kind: "unsupported_tls_flows", Text: "%s TLS connection(s) with an unsupported version or suite", Advice: "use TLS 1.2 or 1.3 with AES or ChaCha20"},
	compressedFlows:   {Kind: "compressed_flows", Text: "the compressed frames of %s WebSocket connection(s)", Advice: "turn permessage-deflate off in the broker"},
	unrecognisedFlows: {Kind: "unrecognised_flows", Text: "%s connection(s) that may be MQTT, with too few recognisable packets"},
	midStreamConnections: {
		Kind: "mid_stream_connections", Text: "the start of %s MQTT connection(s)",
		Advice: "start the capture before the device connects",
	},
	oneWayConnections: {Kind: "one_way_connections", Text: "one direction of %s MQTT connection(s)", Advice: "mirror both directions of the port"},
	gaps:              {Kind: "gaps", Text: "%s gap(s) in MQTT connections"},
	skippedBytes:      {Kind: "skipped_bytes", Text: "%s byte(s) passed over to find a packet boundary"},
	costlySearches:    {Kind: "abandoned_searches", Text: "%s segment(s) in which the search for a packet boundary took too much work"},
	unreadableBytes:   {Kind: "unreadable_bytes", Text: "%s byte(s) behind lost framing or in oversized packets"},
	connectionsLimit:  {Kind: "limit_connections", Text: "%s MQTT connection(s) closed early at the limit on connections"},
	otherFlowsLimit:   {Kind: "limit_other_flows", Text: "%s flow(s) of unknown content forgotten at the limit on other flows"},
	heldBytesLimit:    {Kind: "limit_held_bytes", Text: "%s wait(s) for missing bytes cut short at the limit on held bytes"},
}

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

func (t *tally) countFrame(f *capture.Frame) {
	if t.summary.Frames == 0 {
		t.first, t.last = f.Time, f.Time
	}
	t.first, t.last = min(t.first, f.Time), max(t.last, f.Time)
	t.summary.Frames++
	t.summary.Bytes += uint64(len(f.Data))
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
	for limit, count := range stats.LimitsReached {
		t.engineLimits[limit] += count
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

func (t *tally) describe(kind omissionKind) Omission {
	o := omissions[kind]
	o.Count, o.Bytes = t.omitted[kind].count, t.omitted[kind].bytes
	o.Text = phrase(o.Text, o.Count)
	if o.Bytes > 0 {
		o.Text += phrase(" (%s byte(s))", o.Bytes)
	}
	if kind == unknownLinkFrames {
		o.Text += " (" + strings.Trim(fmt.Sprint(t.unknownLinks), "[]") + ")"
	}
	return o
}

func phrase(format string, count uint64) string {
	plural := "s"
	if count == 1 {
		plural = ""
	}
	return fmt.Sprintf(strings.ReplaceAll(format, "(s)", plural), humanize.Comma(int64(count)))
}
