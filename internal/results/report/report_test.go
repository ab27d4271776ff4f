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
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/results/devices"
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
		"clean":         {Run{Packets: 1234567}, nil, []string{"<h1>No faults found", "Nothing was left out", "1,234,567"}},
		"gaps":          {Run{Packets: 1, NotInspected: []string{"2 gaps"}}, nil, []string{`"verdict" class="card doubt"`, "<h1>No faults in what was inspected", ">2 gaps</li>"}},
		"other traffic": {Run{Packets: 1, Remarks: []string{"Not MQTT: 9 UDP frames."}}, nil, []string{`"verdict" class="card good"`, "All that was recognised as MQTT", "9 UDP frames"}},
		"a rule is off": {Run{Packets: 1, Policy: rules.Policy{Rules: map[string]rules.Setting{"second-connect": {Action: rules.Off}}}}, nil,
			[]string{`"verdict" class="card doubt"`, "<h1>No faults under the rules that were on", ">1 rule turned off: second-connect</li>"}},
		"repair": {Run{Policy: rules.Policy{Mode: rules.RepairMode}, Repairs: []string{"1 of 2 stopped", "1 would pass"}}, []rules.Finding{suspected},
			[]string{"</b> 1 of 2 stopped; 1 would pass.", "in repair mode"}},
		"no MQTT":   {Run{}, nil, []string{"<h1>No verdict"}},
		"cut short": {Run{Packets: 9, Problem: "interrupted"}, nil, []string{"<h1>No verdict", "interrupted"}},
		"suspected": {Run{}, []rules.Finding{suspected}, []string{"<h1>1 fault suspected", "1 device, against 1 rule. Legal"}},
		"strict":    {Run{Policy: rules.Policy{Mode: rules.Strict}}, []rules.Finding{certain, certain}, []string{"<h1>2 faults proven<", "1 device,", "In strict mode, 2"}},
		"mixed": {Run{}, []rules.Finding{certain, suspected, broker}, []string{
			"<h1>2 faults proven, 1 suspected", "2 devices and the broker, against 2 rules. In enforce mode, 1 finding would",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newReport(t)
			for _, f := range test.findings {
				r.Add(f)
			}
			_, body, _ := strings.Cut(render(t, r, test.run), "<body")
			body, _, _ = strings.Cut(body, "<script")
			for _, want := range test.want {
				assert.Contains(t, body, want)
			}
			assert.Equal(t, name == "clean", test.run.Packets > 0 && strings.Contains(body, "Nothing was left out"))
		})
	}
}

func TestRelaxedRulesAreNamed(t *testing.T) {
	policy := rules.Policy{
		Custom: []rules.CustomRule{{ID: "stranger", Action: rules.Off}, {ID: "chatty", Rate: rules.Rate{Count: 100, Within: time.Minute}}},
		Rules: map[string]rules.Setting{
			"answer-missing": {After: new(time.Hour)},
			"resend-missing": {After: new(time.Second)},
			"resend-new-id":  {Action: rules.Flag},
			"second-connect": {Allow: rules.AllowAny},
			"chatty":         {Count: 1000, Within: time.Second},
		},
		Overrides: []rules.Override{
			{ClientIDs: []string{"a", "b", "c", "d", "e"}, Listeners: []string{"lab"}, Rules: map[string]rules.Setting{"topic-wildcard": {Action: rules.Off}}},
			{Usernames: []string{"strict"}, Mode: rules.Strict},
		},
	}
	unchecked, lenient := relaxations(&policy)
	assert.Equal(t, []string{
		"answer-missing waits 1h0m0s in place of 30s",
		"chatty fires at 1,000 in place of 100",
		"chatty counts within 1s in place of 1m0s",
		"second-connect is relaxed by allow: any",
		"1 rule turned off: stranger",
		"1 rule turned off for clients a, b, c, 2 more and listeners lab: topic-wildcard",
	}, unchecked)
	assert.Equal(t, []string{"resend-new-id only flags"}, lenient)

	policy.Overrides = slices.Repeat(policy.Overrides, 1000)
	unchecked, _ = relaxations(&policy)
	assert.Equal(t, []string{"and 993 more such settings"}, unchecked[maxRelaxations:])
}

func TestDevicesAreListedWithTheFaultyFirst(t *testing.T) {
	fleet := make([]devices.Device, batchSize+1)
	for i := range fleet {
		fleet[i] = devices.Device{ClientID: fmt.Sprint("pump-", i), Topics: []devices.Topic{{Topic: "a/\xff" + markup}}}
	}
	fleet[batchSize].Findings = 1
	page := render(t, newReport(t), Run{Packets: 1, Devices: fleet, ForgottenDevices: 7})

	listed := slices.Concat(batchesOf[[]devices.Device](t, page, "devices")...)
	require.Len(t, listed, len(fleet))
	assert.Equal(t, []string{"pump-400", "pump-0"}, []string{listed[0].Name, listed[1].Name})
	assert.Equal(t, `a/\xff`+markup, listed[0].Topics[0].Topic)
	assert.Equal(t, "a/\xff"+markup, fleet[0].Topics[0].Topic, "the caller's devices stay as they were")
	assert.False(t, strings.Contains(page, "<img"))
	assert.True(t, strings.Contains(page, "lack 7 of the devices"))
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
