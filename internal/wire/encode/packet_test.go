package encode_test

import (
	"encoding/hex"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

func TestBytes(t *testing.T) {
	properties := []encode.Property{
		encode.Number(decode.PayloadFormat, 1), encode.Number(decode.TopicAlias, 2),
		encode.Number(decode.MessageExpiry, 3), encode.Number(decode.SubscriptionID, 128), encode.User("k", "v"),
	}
	will := &encode.Will{Topic: "w", Payload: []byte("m"), QoS: 1, Retain: true}
	for want, p := range map[string]encode.Packet{
		"10 0d 0004 4d515454 04 02 003c 0001 64":  {Type: decode.Connect, Connect: encode.Connect{Clean: true, KeepAlive: 60, ClientID: "d"}},
		"10 0e 0006 4d5149736470 03 01 0000 0000": {Type: decode.Connect, Version: decode.V31, Connect: encode.Connect{FlipFlags: 1}},
		"10 19 0004 4d515454 05 ec 0000 00 0000 00 0001 77 0001 6d 0001 75 0000": {
			Type: decode.Connect, Version: decode.V5, Connect: encode.Connect{Will: will, Username: new("u"), Password: new("")},
		},
		"20 03 01 87 00": {Type: decode.Connack, Version: decode.V5, AckFlags: 1, Code: 0x87},
		"3d 1b 0001 61 0007 14 0101 230002 0200000003 0b8001 2600016b000176 78": {
			Type: decode.Publish, Version: decode.V5, Dup: true, QoS: 2, Retain: true, ID: 7, Topic: "a",
			Properties: properties, Payload: []byte("x"),
		},
		"30 03 0001 61":         {Type: decode.Publish, ID: 7, Topic: "a", Properties: properties},
		"40 02 0007":            {Type: decode.Puback, Version: decode.V5, ID: 7},
		"50 02 0007":            {Type: decode.Pubrec, ID: 7, Code: 0x80},
		"60 03 0007 92":         {Type: decode.Pubrel, Version: decode.V5, ID: 7, Code: 0x92, FlipFlags: 2},
		"82 06 0001 0001 23 01": {Type: decode.Subscribe, ID: 1, Filters: []encode.Filter{{Filter: "#", Options: 1}}},
		"a2 05 0001 0001 23":    {Type: decode.Unsubscribe, ID: 1, Filters: []encode.Filter{{Filter: "#"}}},
		"90 04 0001 00 80":      {Type: decode.Suback, ID: 1, Codes: []byte{0, 0x80}},
		"c0 01 ff":              {Type: decode.Pingreq, Tail: []byte{0xff}},
		"e0 01 00":              {Type: decode.Disconnect, KeepCode: true},
	} {
		assert.Equal(t, strings.ReplaceAll(want, " ", ""), hex.EncodeToString(p.Bytes()))
	}
}
