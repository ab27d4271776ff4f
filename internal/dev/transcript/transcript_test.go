package transcript_test

import (
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/transcript"
)

func parse(t *testing.T, source string) *transcript.Script {
	t.Helper()
	scripts, err := transcript.Parse("test", source)
	require.NoError(t, err)
	require.Len(t, scripts, 1)
	return scripts[0]
}

func TestPacketLines(t *testing.T) {
	for line, want := range map[string]string{
		`> PUBLISH "topic=a b" size=3 qos=1 pid=0x107`:        "320a000361206201072e2e78",
		`> PUBLISH v=5 topic=hex:ff rawprop=7f alias=2`:       "30090001ff047f23000278",
		`> SUBSCRIBE pid=1 filter=a filter=b qos=0,2 flags=0`: "800a00010001610000016202",
		`> CONNECT v=5 id= will=w willmsg= will.utf8=1 cut=2`: "101300044d5154540506003c000000020101000177",
		`< DISCONNECT code=0 tail=ab`:                         "e00200ab",
	} {
		assert.Equal(t, want, hex.EncodeToString(parse(t, line).Steps[0].Data), line)
	}
}

func TestParseErrorsNameLineAndCause(t *testing.T) {
	for source, want := range map[string]string{
		"# note\n> PUBLISH colour=red": "test:2: PUBLISH takes no colour",
		"> PUBLISH alias=1":            "test:1: PUBLISH takes no alias",
		"> PUBLISH qos":                `test:1: "qos" is not key=value`,
		"> PUBLSH":                     `test:1: unknown packet type "PUBLSH"`,
		"> PUBLISH 'topic=a":           "test:1: a quote is not closed",
		"for 1 2\n> PINGREQ":           `test: "for" has no "end"`,
		"! topic-wildcard":             "test:1: an expectation must follow a step",
		"set rules.x.colour red":       `test:1: unknown setting "rules.x.colour"`,
		"capture maybe":                `test:1: unknown word "maybe"`,
		"jump":                         `test:1: unknown step "jump"`,
	} {
		_, err := transcript.Parse("test", source)
		assert.ErrorContains(t, err, want)
	}
}

func TestPlayFailsUnlessTheScriptIsRight(t *testing.T) {
	const twice = "> CONNECT\n< CONNACK\n> CONNECT\n"
	for source, want := range map[string]string{
		twice:                                   "unexpected second-connect",
		twice + "! second-connect flag":         "connection 1 was killed",
		twice + "! second-connect case=x kill":  "line 4: missing rule=second-connect case=x",
		twice + "! kill\n! second-connect kill": "line 5: missing",
		"> CONNECT\n! second-connect kill":      "the connection stayed open",
	} {
		_, err := parse(t, source).Play(transcript.Run{Style: transcript.Enforce})
		assert.ErrorContains(t, err, want, source)
	}
	_, err := parse(t, twice+"! second-connect flag").Play(transcript.Run{Style: transcript.DryRun})
	assert.ErrorContains(t, err, "want action flag")
	_, err = parse(t, twice+"! case=x|identical topic=None kill\n? packet-id-zero").Play(transcript.Run{Style: transcript.Enforce})
	assert.NoError(t, err)
}
