package rules_test

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// A short write inside a text makes the next packet a part of it.
func TestAShortWriteShowsNoPayloadOrPassword(t *testing.T) {
	const long = "site/hamburg/meters/m1/electricity/kwh/total/and/some/more"
	publish := encode.Packet{Type: decode.Publish, Topic: "door", Payload: []byte("SECRET")}.Bytes()
	login := encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: "a", Username: new("u"), Password: new("SECRET")}}.Bytes()
	hello := encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: long, Username: new(long)}}.Bytes()
	for name, c := range map[string]struct{ before, cut, next []byte }{
		"PUBLISH":   {hello, encode.Packet{Type: decode.Publish, Topic: long}.Bytes(), publish},
		"SUBSCRIBE": {hello, encode.Packet{Type: decode.Subscribe, ID: 1, Filters: []encode.Filter{{Filter: long}}}.Bytes(), publish},
		"CONNECT":   {nil, hello, login},
	} {
		shown := 0
		for end := 1; end < len(c.cut)-len(c.next); end++ {
			for _, more := range []int{1, 20} {
				var events []any
				options := rules.Options{Trail: 8, Observer: rules.ActivityFunc(func(a rules.Activity) {
					a.WholeClientID = "" // only a device's ID is made of it
					events = append(events, a)
				})}
				options.Policy.Custom = []rules.CustomRule{{ID: "all", Packets: []decode.Type{decode.Connect, decode.Publish, decode.Subscribe}}}
				e := newTestEngine(t, options)
				conn := e.Open(e.at(), rules.ConnInfo{})
				conn.Inspect(rules.Client, e.at(), slices.Concat(c.before, c.cut[:end], slices.Repeat(c.next, more)))
				conn.End(rules.Client, e.at())
				conn.Close(e.at())
				text, err := json.Marshal([]any{e.findings, events})
				require.NoError(t, err)
				assert.NotContains(t, string(text), "SECRET", "%s cut at %d", name, end)
				shown += len(e.findings)
			}
		}
		assert.Positive(t, shown, name)
	}
}
