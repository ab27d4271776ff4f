package pcap

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
)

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
