package decode_test

import (
	"encoding/hex"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

func unhex(t testing.TB, digits string) []byte {
	t.Helper()
	data, err := hex.DecodeString(strings.ReplaceAll(digits, " ", ""))
	require.NoError(t, err)
	return data
}

func decodeOne(t *testing.T, version decode.Version, data []byte) *decode.Packet {
	t.Helper()
	d := decode.Decoder{Version: version}
	var p decode.Packet
	_, event := d.Next(data, &p)
	require.Equal(t, decode.Done, event)
	return &p
}

func TestConnectFields(t *testing.T) {
	p := decodeOne(t, decode.UnknownVersion, unhex(t,
		"10 25 0004 4d515454 05 ee 003c 05 1100000258 0001 64 05 1800000005 0001 77 0001 6d 0001 75 0001 70"))
	c := p.Connect
	require.True(t, p.Readable(), p.Fault.String())
	assert.Equal(t, decode.V5, p.Version)
	assert.Equal(t, [][]byte{[]byte("MQTT"), {'d'}, {'w'}, {'m'}, {'u'}, {'p'}},
		[][]byte{c.ProtocolName, c.ClientID, c.WillTopic, c.WillPayload, c.Username, c.Password})
	assert.Equal(t, []bool{false, true, true, true, true, true},
		[]bool{c.Flags.Reserved(), c.Flags.Clean(), c.Flags.Will(), c.Flags.WillRetain(), c.Flags.Username(), c.Flags.Password()})
	assert.EqualValues(t, 1, c.Flags.WillQoS())
	assert.EqualValues(t, 60, c.KeepAlive)
	assert.EqualValues(t, 600, p.Properties.Number(decode.SessionExpiry, 0))
	assert.EqualValues(t, 5, c.WillProperties.Number(decode.WillDelay, 0))
}

func TestPublishFields(t *testing.T) {
	p := decodeOne(t, decode.V5, unhex(t, "3b 13 0003 612f62 0107 09 0b8001 0b02 090001ff 6869"))
	assert.Equal(t, []bool{true, true}, []bool{p.Flags.Dup(), p.Flags.Retain()})
	assert.Equal(t, []int{1, 263, 21, 19, 2}, []int{int(p.Flags.QoS()), int(p.ID), p.Size, p.Remaining, p.PayloadSize})
	assert.Equal(t, "a/b hi", string(p.Topic)+" "+string(p.Payload))
	assert.True(t, p.Properties.Repeats(decode.SubscriptionID))
	assert.False(t, p.Properties.Repeats(decode.CorrelationData))
	assert.EqualValues(t, 7, p.Properties.Number(decode.TopicAlias, 7))
	assert.Equal(t, []decode.Property{
		{ID: decode.SubscriptionID, Number: 128}, {ID: decode.SubscriptionID, Number: 2},
		{ID: decode.CorrelationData, Value: []byte{0xff}},
	}, listOf(p.Properties))
}

func listOf(properties decode.Properties) []decode.Property {
	var list []decode.Property
	for property, ok := properties.Next(); ok; property, ok = properties.Next() {
		list = append(list, property)
	}
	return list
}

func TestFilters(t *testing.T) {
	filters := decodeOne(t, decode.V311, unhex(t, "82 09 0001 0001 61 02 0000 01")).Filters
	assert.Equal(t, []encode.Filter{{Filter: "a", Options: 2}, {Options: 1}}, filtersOf(filters))
	assert.Equal(t, []encode.Filter{{Filter: "a"}, {Filter: "#"}},
		filtersOf(decodeOne(t, decode.V5, unhex(t, "a2 09 0001 00 0001 61 0001 23")).Filters))
}

func filtersOf(filters decode.Filters) []encode.Filter {
	var list []encode.Filter
	for filter, options, ok := filters.Next(); ok; filter, options, ok = filters.Next() {
		list = append(list, encode.Filter{Filter: string(filter), Options: options})
	}
	return list
}

func TestLegalOddForms(t *testing.T) {
	for name, c := range map[string]struct {
		expected, read decode.Version
		packet         string
		code           uint8
	}{
		"ack with no code":           {decode.V5, decode.V5, "40 02 0001", 0},
		"ack with no properties":     {decode.V5, decode.V5, "50 03 0001 97", 0x97},
		"ack in full":                {decode.V5, decode.V5, "70 04 0001 92 00", 0x92},
		"empty DISCONNECT":           {decode.V5, decode.V5, "e0 00", 0},
		"DISCONNECT with a code":     {decode.V5, decode.V5, "e0 01 8e", 0x8e},
		"empty AUTH":                 {decode.V5, decode.V5, "f0 00", 0},
		"old broker refuses":         {decode.V5, decode.V311, "20 02 00 01", 1},
		"new broker refuses":         {decode.V311, decode.V5, "20 03 00 84 00", 0x84},
		"CONNACK shows the version":  {decode.UnknownVersion, decode.V5, "20 03 00 00 00", 0},
		"bridge":                     {decode.UnknownVersion, decode.V311, "10 0c 0004 4d515454 84 02 003c 0000", 0},
		"3.1 lacks its user name":    {decode.UnknownVersion, decode.V31, "10 0f 0006 4d5149736470 03 c2 003c 0001 64", 0},
		"SUBACK of unknown version":  {decode.UnknownVersion, decode.UnknownVersion, "90 03 0001 02", 0},
		"long ack, unknown version":  {decode.UnknownVersion, decode.UnknownVersion, "40 03 0001 10", 0x10},
		"PUBLISH with nothing in it": {decode.V311, decode.V311, "30 02 0000", 0},
	} {
		p := decodeOne(t, c.expected, unhex(t, c.packet))
		assert.True(t, p.Readable(), "%s: %s", name, p.Fault)
		assert.Equal(t, c.read, p.Version, name)
		assert.Equal(t, c.code, p.ReasonCode, name)
	}
}

var faulty = []struct {
	version decode.Version
	packet  string
	fault   string
}{
	{decode.V311, "00 00", "packet type: reserved, at byte 0"},
	{decode.V311, "f0 00", "packet type: reserved, at byte 0"},
	{decode.V311, "36 05 0001 61 0001", "header flags: both QoS bits are set, at byte 0"},
	{decode.V311, "40 03 0001 00", "Remaining Length: impossible for this type, at byte 1"},
	{decode.V5, "40 01 00", "Remaining Length: impossible for this type, at byte 1"},
	{decode.V5, "c0 01 00", "Remaining Length: impossible for this type, at byte 1"},
	{decode.V311, "e0 01 00", "Remaining Length: impossible for this type, at byte 1"},
	{decode.V311, "20 03 00 00 00", "last field: followed by surplus bytes, at byte 4"},
	{decode.V5, "20 02 00 00", "Property Length: missing, at byte 4"},
	{decode.V311, "30 00", "topic: missing, at byte 2"},
	{decode.V311, "30 04 0009 6162", "topic: runs past the end, at byte 2"},
	{decode.V311, "32 04 0001 61 00", "Packet Identifier: runs past the end, at byte 5"},
	{decode.V5, "30 03 0001 61", "Property Length: missing, at byte 5"},
	{decode.V5, "30 05 0001 61 09 00", "Property Length: runs past the end, at byte 5"},
	{decode.V5, "30 08 0001 61 ffffffff 00", "Property Length: longer than four bytes, at byte 5"},
	{decode.V5, "30 07 0001 61 02 7f00 78", "property: unknown identifier, at byte 6"},
	{decode.V5, "30 07 0001 61 03 8102 00", "property: unknown identifier, at byte 6"},
	{decode.V5, "30 07 0001 61 02 2300 01", "property: runs past the end, at byte 7"},
	{decode.V311, "82 05 0001 0001 61", "subscription options: missing, at byte 7"},
	{decode.V311, "a2 05 0001 0002 61", "topic filter: runs past the end, at byte 4"},
	{decode.V311, "10 07 0004 4d515454 06", "protocol level: not 3, 4 or 5, at byte 8"},
	{decode.V311, "10 0a 0004 4d515454 04 02 003c", "client identifier: missing, at byte 12"},
	{decode.V311, "10 0c 0004 4d515454 04 82 003c 0000", "user name: missing, at byte 14"},
	{decode.V311, "10 0d 0004 4d515454 04 02 003c 0000 00", "last field: followed by surplus bytes, at byte 14"},
}

func TestFaultLeavesTheFramingWhole(t *testing.T) {
	for _, c := range faulty {
		got := read(t, &decode.Decoder{Version: c.version}, unhex(t, c.packet+"c0 00"), whole)
		require.Len(t, got, 2, c.packet)
		assert.Equal(t, c.fault, got[0].Fault.String(), c.packet)
		assert.Equal(t, decode.Pingreq, got[1].Type, c.packet)
	}
}

func TestLongVarint(t *testing.T) {
	for packet, want := range map[string]bool{
		"c0 8000": true, "30 05 0001 61 8000": true, "30 07 0001 61 03 8100 01": true, "30 07 0001 61 03 0b 8100": true,
		"c0 00": false, "30 07 0001 61 03 0b 8001": false,
	} {
		p := decodeOne(t, decode.V5, unhex(t, packet))
		assert.True(t, p.Readable(), packet)
		assert.Equal(t, want, p.LongVarint, packet)
	}
}

func TestNames(t *testing.T) {
	assert.Equal(t,
		[]string{"3.1", "3.1.1", "5.0", "", "AUTH", "type 16", "Topic Alias", "property 0xFF", "wrong-length", "unknown", "last field", "unknown field"},
		[]string{
			decode.V31.String(), decode.V311.String(), decode.V5.String(), decode.UnknownVersion.String(),
			decode.Auth.String(), decode.Type(16).String(), decode.TopicAlias.String(), decode.PropertyID(255).String(),
			decode.WrongLength.String(), decode.FaultCode(99).String(), decode.FieldLast.String(), decode.Field(99).String(),
		})
}
