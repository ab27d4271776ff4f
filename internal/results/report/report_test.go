package report

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

const markup = `</script><img src=x onerror="document.title='owned'"><!--<script>&amp;`

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// resend returns the nth finding of a fleet: a copy sent after a reconnect, because an ack was lost.
func resend(n int, clientID, topic string) rules.Finding {
	at := noon.Add(time.Duration(n) * time.Second)
	first, second := netip.MustParseAddrPort("192.0.2.10:40001"), netip.MustParseAddrPort("[2001:db8::10]:40002")
	connect := &rules.ConnectSummary{ClientID: clientID}
	trail := []rules.Summary{
		{Type: decode.Connect, Connect: connect},
		{Type: decode.Publish, Flags: 0b0010, PacketID: 7, Topic: topic, Content: 99, Role: rules.Original, Skipped: 3},
		{Type: decode.Puback, From: rules.Broker, PacketID: 7, Role: rules.LostAck},
		{Type: decode.Connect, Connect: connect},
		{Type: decode.Connack, From: rules.Broker, SessionPresent: true},
		{Type: decode.Publish, Flags: 0b1010, PacketID: 8, Topic: topic, Content: 99, Role: rules.Offender},
	}
	for i := range trail {
		p := &trail[i]
		p.Time, p.File, p.Frame = at.Add(time.Duration(i-5)*time.Second), "site.pcap", uint64(10*n+i+1)
		p.ConnID, p.ClientAddr = "first", first
		if i >= 3 {
			p.ConnID, p.ClientAddr = "second", second
		}
	}
	return rules.Finding{
		Time: at, ID: fmt.Sprintf("%032x", n), Rule: "resend-new-id", Severity: rules.High, Action: rules.Kill, WouldKill: true,
		Spec: []string{"MQTT-4.4.0-1"}, Message: "PUBLISH 7 on " + topic + " was re-sent as 8", ClientID: clientID,
		Protocol: decode.V311, ClientAddr: second, BrokerAddr: netip.MustParseAddrPort("192.0.2.1:1883"),
		PacketType: "PUBLISH", PacketID: 8, HasPacketID: true, Topic: topic, File: "site.pcap", Frame: trail[5].Frame,
		Details: map[string]any{"original_packet_id": int64(7)}, Trail: trail,
	}
}

// ack returns a sequel for a finding of resend.
func ack(f rules.Finding, id uint16) []rules.Summary {
	return []rules.Summary{{
		Time: f.Time, File: f.File, Frame: f.Frame + 1, ConnID: "second", ClientAddr: f.ClientAddr,
		From: rules.Broker, Type: decode.Puback, PacketID: id,
	}}
}

func newReport(t *testing.T) *Report {
	r, err := New()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, r.Close()) })
	return r
}

func render(t *testing.T, r *Report, run Run) string {
	var page strings.Builder
	require.NoError(t, r.Write(&page, run))
	return page.String()
}

// batchesOf reads the elements of one class back from a page.
func batchesOf[T any](t *testing.T, page, class string) []T {
	var batches []T
	for _, match := range regexp.MustCompile(`type="application/(\w+)" class="`+class+`">([^<]*)<`).FindAllStringSubmatch(page, -1) {
		var body io.Reader = strings.NewReader(match[2])
		if match[1] == "gzip" {
			var err error
			body, err = gzip.NewReader(base64.NewDecoder(base64.StdEncoding, body))
			require.NoError(t, err)
		}
		var batch T
		require.NoError(t, json.NewDecoder(body).Decode(&batch))
		batches = append(batches, batch)
	}
	return batches
}

func TestVerdict(t *testing.T) {
	certain, suspected, broker := resend(1, "a", "t"), resend(2, "b", "t"), resend(3, "c", "t")
	suspected.Confidence, suspected.Action, suspected.WouldKill = rules.Suspected, rules.Flag, false
	broker.Sender, broker.Rule, broker.Action, broker.WouldKill = rules.Broker, "unexpected-ack", rules.Flag, false
	for name, test := range map[string]struct {
		run      Run
		findings []rules.Finding
		want     []string
	}{
		"clean":     {Run{Packets: 1234567}, nil, []string{"<h1>No faults found", "Nothing was left out", "1,234,567"}},
		"gaps":      {Run{Packets: 1, NotInspected: []string{"2 gaps"}}, nil, []string{"<h1>No faults in what was inspected", "<li>2 gaps"}},
		"no MQTT":   {Run{}, nil, []string{"<h1>No verdict"}},
		"cut short": {Run{Packets: 9, Problem: "interrupted"}, nil, []string{"<h1>No verdict", "interrupted"}},
		"suspected": {Run{}, []rules.Finding{suspected}, []string{"<h1>1 fault suspected", "1 device, against 1 rule. Legal"}},
		"strict":    {Run{Mode: rules.Strict}, []rules.Finding{certain, certain}, []string{"<h1>2 faults proven<", "1 device,", "In strict mode, 2"}},
		"mixed": {Run{Mode: rules.Monitor}, []rules.Finding{certain, suspected, broker}, []string{
			"<h1>2 faults proven, 1 suspected", "2 devices and the broker, against 2 rules. In enforce mode, 1 finding would",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newReport(t)
			for _, f := range test.findings {
				r.Add(f)
			}
			page := render(t, r, test.run)
			for _, want := range test.want {
				assert.Contains(t, page, want)
			}
		})
	}
}

func TestTextFromTheWireStaysText(t *testing.T) {
	r := newReport(t)
	r.Add(resend(1, markup+"\x1b\u202e\xff", strings.Repeat("é", 3000)))
	page := render(t, r, Run{Sources: []string{markup, markup, markup, markup}, NotInspected: []string{markup}, Problem: markup})

	assert.NotContains(t, page, "<img")
	assert.NotContains(t, page, "<!--")
	assert.Less(t, strings.Count(page, "é"), 3000)
	assert.Equal(t, markup+`\x1b\u202e\xff`, batchesOf[index](t, page, "index")[0].Rows[0].Device)
}

func TestEveryFindingAndSequelIsKeptAcrossBatches(t *testing.T) {
	const findings = 15
	r := newReport(t)
	r.batches.records = 10
	for n := range findings {
		r.Add(resend(n, "pump", "t"))
	}
	late := resend(3, "pump", "t")
	r.Sequel(late.ID, ack(late, 8))
	r.Sequel("unknown", ack(late, 9))
	page := render(t, r, Run{})

	indexes, evidence := batchesOf[index](t, page, "index"), batchesOf[details](t, page, "details")
	require.Len(t, indexes, 2)
	assert.Len(t, append(indexes[0].Rows, indexes[1].Rows...), findings)
	assert.EqualValues(t, 10*(findings-1)+6, evidence[1].Evidence[4].Frame)
	assert.Equal(t, []int{3}, indexes[1].Sequels)
	assert.Equal(t, "PUBACK 8", evidence[1].Sequels[0][0].Title)
}

func TestAFloodIsCountedAndHidesNoOtherRule(t *testing.T) {
	r := newReport(t)
	r.limit = 150
	for n := range 200 {
		r.Add(rules.Finding{ID: fmt.Sprint(n), Rule: "resend-new-id"})
	}
	r.Add(rules.Finding{Rule: "second-connect"})
	page := render(t, r, Run{})

	assert.Contains(t, page, "lists 151 of the 201 findings")
	assert.Equal(t, "second-connect", batchesOf[index](t, page, "index")[0].Rows[150].Rule)
	assert.Len(t, r.awaiting, 151)
}

func TestACountAddsAllThatItStandsFor(t *testing.T) {
	r, count, later := newReport(t), resend(1, "pump", "t"), resend(2, "pump", "t")
	count.Count, count.FirstTime, count.Trail = 4900, noon, nil
	r.Add(count)
	r.Add(later)
	r.Sequel(later.ID, ack(later, 8))
	page := render(t, r, Run{})

	assert.Contains(t, page, "<h1>4,901 faults proven<")
	assert.Contains(t, page, "4,901 findings would cut")
	assert.NotContains(t, page, "This page lists")
	assert.Contains(t, page, "4,900 such faults since 2026-03-01 12:00:00 UTC")
	batch := batchesOf[index](t, page, "index")[0]
	assert.Equal(t, 4900, batch.Rows[0].Count)
	assert.Equal(t, []int{1}, batch.Sequels)
}

func TestSteps(t *testing.T) {
	packets := resend(0, "pump", "a/b").Trail
	packets = append(packets,
		rules.Summary{Type: decode.Publish, Flags: 0b0101, Topic: "c", PayloadSize: 1, Content: 5},
		rules.Summary{Type: decode.Subscribe, Unreadable: true},
		rules.Summary{Type: decode.Disconnect, ReasonCode: 0x82})
	var got []string
	for _, s := range newSteps(packets, letters{}) {
		got = append(got, fmt.Sprintf("%s %v %s (%s)", s.Title, s.Tags, s.Note, s.Role))
	}
	assert.Equal(t, []string{
		`CONNECT [keep session] client "pump" ()`,
		"PUBLISH 7 [QoS 1] a/b · 0 bytes · content A (original)",
		"PUBACK 7 []  (lost)",
		`CONNECT [keep session] client "pump" ()`,
		"CONNACK [session present]  ()",
		"PUBLISH 8 [QoS 1 DUP] a/b · 0 bytes · content A (offender)",
		"PUBLISH 0 [QoS 2 retain] c · 1 byte · content B ()",
		"SUBSCRIBE [unreadable]  ()",
		"DISCONNECT [code 0x82]  ()",
	}, got)
}

func TestTimesStayWithinWhatJavaScriptHolds(t *testing.T) {
	assert.Zero(t, micros(time.Time{}))
	assert.EqualValues(t, 1772366400_000000, micros(noon))
	assert.EqualValues(t, 1<<53-1, micros(time.Unix(1<<60, 0)))
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("no space left") }

func TestWriteErrorsAreReturned(t *testing.T) {
	assert.ErrorContains(t, newReport(t).Write(fullDisk{}, Run{}), "no space left")

	r := newReport(t)
	r.batches.out.Reset(fullDisk{})
	r.Add(resend(0, "pump", "t"))
	assert.ErrorContains(t, r.Write(&bytes.Buffer{}, Run{}), "temporary file: no space left")
}

func TestNoTemporaryFileIsLeft(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	r, err := New()
	require.NoError(t, err)
	require.NoError(t, r.Close())
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}
