package pcap

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/capture/dissect"
	"github.com/mqttwarden/mqttwarden/internal/capture/synth"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

const (
	client = rules.Client
	broker = rules.Broker
)

var (
	deviceAddr = netip.MustParseAddrPort("192.0.2.10:40001")
	brokerAddr = netip.MustParseAddrPort("192.0.2.1:1883")

	connack = encode.Packet{Type: decode.Connack}.Bytes()
	resumed = encode.Packet{Type: decode.Connack, AckFlags: 1}.Bytes()
	ping    = encode.Packet{Type: decode.Pingreq}.Bytes()
	pong    = encode.Packet{Type: decode.Pingresp}.Bytes()
)

func connect(id string) []byte {
	return encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: id}}.Bytes()
}

func publish(id uint16, payload string) []byte {
	return encode.Packet{Type: decode.Publish, QoS: 1, ID: id, Topic: "plant/valve", Payload: []byte(payload)}.Bytes()
}

func puback(id uint16) []byte { return encode.Packet{Type: decode.Puback, ID: id}.Bytes() }

func withPort(addr netip.AddrPort, port int) netip.AddrPort {
	return netip.AddrPortFrom(addr.Addr(), uint16(port))
}

// accepted opens an accepted connection.
func accepted(c *synth.Capture, from netip.AddrPort, answer []byte) *synth.Conn {
	conn := c.Dial(from, brokerAddr)
	conn.Send(client, connect("dev1"))
	conn.Send(broker, answer)
	return conn
}

// record returns the segments of a conversation, as gopacket reads them from its file.
func record(t testing.TB, talk func(c *synth.Capture)) []segment {
	var file bytes.Buffer
	c := synth.New(&file, synth.Options{Classic: true, Step: 10 * time.Microsecond})
	talk(c)
	require.NoError(t, c.Close())
	reader, err := pcapgo.NewReader(&file)
	require.NoError(t, err)
	var segments []segment
	var ip layers.IPv4
	var tcp layers.TCP
	parser := gopacket.NewDecodingLayerParser(layers.LayerTypeEthernet, new(layers.Ethernet), &ip, &tcp)
	parser.IgnoreUnsupported = true
	for {
		data, info, err := reader.ReadPacketData()
		if errors.Is(err, io.EOF) {
			return segments
		}
		require.NoError(t, errors.Join(err, parser.DecodeLayers(data, new([]gopacket.LayerType))))
		segments = append(segments, segment{at: moment{time: info.Timestamp.UnixNano()}, Segment: dissect.Segment{
			Path: dissect.Path{
				Src: dissect.Endpoint{IP: [16]byte(ip.SrcIP.To16()), Port: uint16(tcp.SrcPort)},
				Dst: dissect.Endpoint{IP: [16]byte(ip.DstIP.To16()), Port: uint16(tcp.DstPort)},
			},
			Seq: tcp.Seq, Ack: tcp.Ack, SYN: tcp.SYN, ACK: tcp.ACK, FIN: tcp.FIN, RST: tcp.RST, Data: tcp.Payload,
			Stamp: uint32(info.Timestamp.UnixMicro()),
		}})
	}
}

func sentByClient(s segment) bool { return s.Src.AddrPort().Addr() == deviceAddr.Addr() }

func only(segments []segment, keep func(segment) bool) []segment {
	return slices.DeleteFunc(slices.Clone(segments), func(s segment) bool { return !keep(s) })
}

// outcome is all that an Analyzer said.
type outcome struct {
	Summary
	findings []rules.Finding
	warnings []string
	err      error
}

func analyzeWith(t testing.TB, options Options, read func(*Analyzer) error) (o outcome) {
	options.Rules.Report = func(f rules.Finding) { o.findings = append(o.findings, f) }
	options.Warn = func(message string) { o.warnings = append(o.warnings, message) }
	a, err := New(options)
	require.NoError(t, err)
	o.err = read(a)
	o.Summary = a.Close()
	require.Zero(t, a.held.used, "held bytes were not given back")
	require.Empty(t, a.flows.byPath)
	require.Empty(t, a.layers.mqtt.clients)
	require.Empty(t, a.window.byPath)
	return o
}

func analyzeFile(t testing.TB, options Options, file []byte) outcome {
	return analyzeWith(t, options, func(a *Analyzer) error { return a.Read(context.Background(), "test", bytes.NewReader(file)) })
}

func analyzeSegments(t testing.TB, options Options, segments []segment) outcome {
	o := analyzeFile(t, options, form{}.encode(segments))
	require.NoError(t, o.err)
	return o
}

func analyze(t testing.TB, talk func(c *synth.Capture)) outcome {
	return analyzeSegments(t, Options{}, record(t, talk))
}

// verdicts lists the findings as "rule confidence".
func (o outcome) verdicts() []string {
	var all []string
	for _, f := range o.findings {
		all = append(all, fmt.Sprint(f.Rule, " ", f.Confidence))
	}
	return all
}

func (o outcome) faults() (total uint64) {
	for _, f := range o.findings {
		total += uint64(f.Faults())
	}
	return total
}

func assertNoneCertain(t *testing.T, o outcome, name any) {
	t.Helper()
	for _, f := range o.findings {
		assert.Equal(t, rules.Suspected, f.Confidence, "%v: %s", name, f.Message)
	}
}

// omitted returns the counts of what was not inspected, by kind.
func (o outcome) omitted() map[string]uint64 {
	counts := map[string]uint64{}
	for _, omission := range o.NotInspected {
		counts[omission.Kind] = omission.Count
	}
	return counts
}

var secondConnect = []string{"second-connect certain"}

// rounds multiplies the seeded tests, for a longer search.
var rounds = 1

func init() { flag.IntVar(&rounds, "rounds", 1, "how many times to repeat the seeded tests") }
