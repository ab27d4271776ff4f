package terminal

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

func TestAnActivityIsOneLine(t *testing.T) {
	const passwordAndClean = 0b1100_0010
	var text []byte
	for _, a := range []rules.Activity{
		{Event: rules.Connect, Connect: &rules.Handshake{Answered: true, Code: 5, Readable: true, Flags: passwordAndClean, KeepAlive: 60}},
		{Event: rules.Subscribe, Request: &rules.Request{Filters: []rules.Filter{
			{Filter: "a", QoS: 2, Answered: true, Code: 1}, {Filter: "#", Answered: true, Code: 0x80}, {Filter: hostile},
		}}},
		{Event: rules.Close, Frame: 9, Close: &rules.Ending{Reason: rules.ReasonReset, By: rules.ByClient, Duration: time.Minute, Publishes: [2]uint64{1, 2000}}},
	} {
		a.Time, a.ClientID, a.Username, a.Protocol = time.Unix(0, 0), "m\n17", "plant", decode.V311
		a.ClientAddr = netip.MustParseAddrPort("192.0.2.10:40002")
		text = Style{}.AppendActivity(text, &a)
	}
	assert.Equal(t, `1970-01-01 00:00:00.000Z  connect     "m\n17" at 192.0.2.10:40002  refused: not authorized (0x05)  (MQTT 3.1.1, user plant, password, no TLS, clean, Keep Alive 60s)
1970-01-01 00:00:00.000Z  subscribe   "m\n17" at 192.0.2.10:40002  a (QoS 1, asked for 2), # (refused: failure 0x80), "a\x1b[2J\r\nb\u202e\u009b\u2028\xff" (no answer)
1970-01-01 00:00:00.000Z  close       "m\n17" at 192.0.2.10:40002  the client reset the connection, or its link failed  (reset, after 1m0s, sent 1 message, received 2,000, frame 9)
`, string(text))
}

func TestARepairSaysWhatWasDone(t *testing.T) {
	restored := map[string]any{"repair": string(rules.Restored)}
	for want, f := range map[string]rules.Finding{
		"repaired: the copy goes on":                           {Action: rules.Repair, Details: restored},
		"would repair (dry run): the copy goes on":             {Action: rules.Repair, WouldRepair: true, Details: restored},
		"flagged; any mode but monitor would repair: the copy": {Action: rules.Flag, WouldRepair: true, Details: restored},
		"flagged; not repaired":                                {Action: rules.Flag, Details: map[string]any{"not_repaired": "gap"}},
	} {
		assert.Contains(t, Style{}.outcome(&f), want)
	}
}
