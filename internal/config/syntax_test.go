package config

import (
	"encoding/binary"
	"net/netip"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/rules"
)

func parse(t *testing.T, text string, assignments ...Assignment) *Config {
	t.Helper()
	c, err := Parse("w.yaml", []byte(text), assignments...)
	require.NoError(t, err)
	return c
}

// shown returns an error with its hints, as the command line prints it.
func shown(t *testing.T, err error) string {
	t.Helper()
	require.Error(t, err)
	return strings.Join(append([]string{err.Error()}, hint.Of(err)...), "\n")
}

func asUTF16(text string, order binary.AppendByteOrder) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		encoded = order.AppendUint16(encoded, unit)
	}
	return string(encoded)
}

const cleanFile = `mode: enforce
rules:
  second-connect:
    action: "off"
  resend-new-id:
    after: 2s
overrides:
  - client_id: ["größe/🌡"]
    network: [10.0.0.0/8]
    mode: strict
`

func TestAFileReadsAlikeHoweverItWasSaved(t *testing.T) {
	want := rules.Policy{
		Mode:  rules.Enforce,
		Rules: map[string]rules.Setting{"second-connect": {Action: rules.Off}, "resend-new-id": {After: new(2 * time.Second)}},
		Overrides: []rules.Override{{
			ClientIDs: []string{"größe/🌡"}, Networks: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
			Mode: rules.Strict, Rules: map[string]rules.Setting{},
		}},
	}
	edit := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(cleanFile) }
	for name, text := range map[string]string{
		"clean":              cleanFile,
		"CRLF":               edit("\n", "\r\n"),
		"CR":                 edit("\n", "\r"),
		"byte-order mark":    "\ufeff" + cleanFile,
		"UTF-16":             asUTF16("\ufeff"+edit("\n", "\r\n"), binary.LittleEndian),
		"UTF-16, big":        asUTF16("\ufeff"+cleanFile, binary.BigEndian),
		"no last line break": strings.TrimSpace(cleanFile),
		"blanks":             edit("\n", " \t\n\t\n"),
		"capitals":           edit("mode", "Mode", "enforce", "Enforce", "off", "OFF", "second-connect", "Second-Connect"),
		"separators":         edit("client_id", "client-id", "resend-new-id", "resend_new_id"),
		"unquoted off":       edit(`"off"`, "off"),
		"off as false":       edit(`"off"`, "false"),
		"short forms":        edit("\n    action: \"off\"", " off", "[", "", "]", ""),
		"spaced time":        edit("2s", "2 s"),
		"host bits":          edit("10.0.0.0", "10.1.2.3"),
		"mapped network":     edit("10.0.0.0/8", `"::ffff:10.0.0.0/104"`),
		"empty sections":     cleanFile + "limits:\nsinks:\ntls: {}\nlisteners: []\nlog: []\nadmin: ~\n",
		"document marks":     "---\n" + cleanFile + "...\n---\n# nothing\n",
		"version":            "version: 1\n" + cleanFile,
		"merge":              edit("    mode: strict", "    <<: [&a {mode: strict, client_id: other, <<: *a}, {mode: monitor}]"),
		"JSON": "{\n\t\"mode\":\t\"enforce\",\n\t" + `"rules": {"second-connect": {"action": "off"}, "resend-new-id":{"after":"2s"}},` +
			`"overrides": [{"client_id": "gr\u00f6\u00dfe\/\ud83c\udf21", "network": "10.0.0.0/8", "mode": "strict"}]}`,
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, want, parse(t, text).Policy()) })
	}
}

func TestAValueInStraightQuotesOrAFlagIsTakenAsItIs(t *testing.T) {
	assert.Equal(t, "“edge”", parse(t, `sensor: “edge”`).Sensor)
	assert.Equal(t, "“edge”", parse(t, "", Assignment{Key: "sensor", Source: "--sensor", Values: []string{"“edge”"}}).Sensor)
}

func TestAnEmptyFileMeansTheDefaults(t *testing.T) {
	for _, text := range []string{"", "\n", "# nothing\n", "{}", "---\n", "\ufeff"} {
		c := parse(t, text)
		assert.Equal(t, rules.Monitor, c.Mode)
		assert.Equal(t, []string{DefaultListen}, c.Listeners[0].Listen)
	}
}

func TestAMistakeIsNamedWithItsLine(t *testing.T) {
	for text, want := range map[string][]string{
		"\nmdoe: enforce":                                       {`w.yaml:2: unknown key "mdoe"`, `closest name is "mode"`},
		"rules:\n  second-conect: off":                          {`w.yaml:2: unknown rule "second-conect"`, `closest name is "second-connect"`},
		"rules:\n  second-connect:\n    alow: any":              {`w.yaml:3: rules.second-connect: unknown key "alow"`, `"allow"`},
		"rules:\nsecond-connect: off":                           {`w.yaml:2: unknown key`, `belongs under "rules:"`},
		"mode: enfroce":                                         {`w.yaml:1: mode: unknown value "enfroce"`, `closest name is "enforce"`},
		"verbose: on\nmode:\nsensor: a":                         {"w.yaml:2: mode: this key has no value"},
		"tls:\n  client_ca:\n":                                  {"w.yaml:2: tls.client_ca: this key has no value"},
		"mode:\u00a0enforce":                                    {"w.yaml:1:", "U+00A0"},
		"```yaml\nmode: enforce\n```":                           {"w.yaml:1: not valid YAML", "nothing may start with `", "remove this line"},
		"mode: enforce\n\n```":                                  {"w.yaml:3: not valid YAML"},
		"{\n // note\n}":                                        {"w.yaml:2: a comment cannot start with //"},
		"mode: [enforce]":                                       {"w.yaml:1: mode: want one value"},
		"log: {level:warn}":                                     {`w.yaml:1: log: no space follows "level:"`},
		"mode:enforce":                                          {"w.yaml:1:", "a colon and a space"},
		"mode: strict\n\nMode: monitor":                         {`w.yaml:3: "Mode" is set twice: first on line 1`},
		"rules:\n  second-connect: off\n  second-connect: kill": {"w.yaml:3: rules:", "set twice"},
		"rules:\n  - second-connect: off":                       {"w.yaml:2: rules:", "not a list"},
		"rules:\n\tsecond-connect: off":                         {"w.yaml:2: this line is indented with a tab"},
		"log:\n  level: info\n\tformat: json":                   {"w.yaml:3: this line is indented with a tab"},
		"rules:\n\u00a0\u00a0second-connect: off":               {"w.yaml:2:", "U+00A0"},
		"\nsensor: gr\xf6\xdfe":                                 {"w.yaml:2: this line is not valid UTF-8"},
		"\xd4\xc3\xb2\xa1\x02\x00\x04\x00":                      {"w.yaml:1: it is not text"},
		"m\x00o\x00d\x00e\x00":                                  {"UTF-16 needs its byte-order mark"},
		"mode: strict\n\x1a":                                    {"w.yaml:2: this is not text"},
		"{“mode”: “strict”}":                                    {"w.yaml:1: unknown key"},
		"mode: strict\n---\nmode: monitor":                      {"w.yaml:2: a second YAML document"},
		"mode: strict\nsensor: 'open\n":                         {"w.yaml:2: not valid YAML"},
		"overrides:\n  - mode: strict\n    client_id: *-test":   {"w.yaml:3: not valid YAML", "needs quotes"},
		"mode: strict\nlisten: [::1]:1883":                      {"w.yaml:2: not valid YAML", "needs quotes"},
		"rules:\n  resend-new-id:\n    after: 2":                {"w.yaml:3: rules.resend-new-id.after:", "no unit", "2s for seconds"},
		"drain: -1s":                                            {"w.yaml:1: drain:", "negative"},
		"drain: soon":                                           {`"soon" is no time`},
		"rules:\n  packet-id-zero:\n    after: 2s":              {"w.yaml:3: rules.packet-id-zero.after:"},
		"rules:\n  packet-id-zero:\n    payloads: unique":       {"w.yaml:3: rules.packet-id-zero.payloads:"},
		"rules:\n  resend-new-id:\n    payloads: yes":           {"w.yaml:3: rules.resend-new-id.payloads:", "may-repeat, unique"},
		"rules:\n  packet-id-zero:\n    allow: any":             {"w.yaml:3: rules.packet-id-zero.allow:"},
		"limits:\n  sessions: 10.000":                           {"w.yaml:2: limits.sessions: want a whole number"},
		"limits:\n  sessions: -1":                               {"w.yaml:2: limits.sessions: want a whole number"},
		"limits:\n  sessions: 99999999999999999999":             {"too large"},
		"limits:\n  connections: 0":                             {"w.yaml:2: limits.connections: must be above 0"},
		"limits:\n  header_bytes: much":                         {"w.yaml:2: limits.header_bytes:", "no size"},
		"verbose: maybe":                                        {"w.yaml:1: verbose: want true or false"},
		"future: key\nversion: 2":                               {`w.yaml:2: version "2"`, "upgrade"},
		"overrides:\n  - mode: monitor":                         {"w.yaml:2: overrides[0]:", "every device"},
		"overrides:\n  - network: 10.0.0.0/8\n    username:":    {"w.yaml:3: overrides[0].username: this condition is empty"},
		"overrides:\n  - network: 10.0.0/8":                     {"w.yaml:2: overrides[0].network[0]:", "no network"},
		"overrides:\n  - username: [a, ~]":                      {"w.yaml:2:", "empty item"},
		"sinks:\n  - carrier-pigeon://loft":                     {"w.yaml:2: sinks[0]: the URL must", "write it like syslog+tcp://"},
		"sinks: syslog://h?fromat=cef":                          {`closest name is "format"`},
		"sinks:\n  - url: file:x\n    rules: [second-conect]":   {"w.yaml:3: sinks[0].rules[0]:", `closest name is "second-connect"`},
		"admin: 9883":                                           {"w.yaml:1: admin.listen:", "host:port"},
		"\nstore: http://db":                                    {"w.yaml:2: store:"},
		"\nlisten: tcpx://:1883":                                {"w.yaml:2: listen:", "unknown scheme"},
		"\nupstream: broker:99999":                              {"w.yaml:2: upstream.url:", "65535"},
		"listen: :1\nlisteners: [':2']":                         {"w.yaml:1: listen:", `beside "listeners"`},
		"listeners:\n  - name: a":                               {"w.yaml:2: listeners[0]:", "no address"},
		"listeners:\n  - :1883\n  - :1883":                      {"w.yaml:3: listeners[1].listen: two listeners"},
		"listeners: [{name: plant, listen: ':1'}]\noverrides: [{listener: plamt}]": {"w.yaml:2: overrides[0].listener:", `closest name is "plant"`},
	} {
		t.Run(text, func(t *testing.T) {
			_, err := Parse("w.yaml", []byte(text))
			for _, part := range want {
				assert.Contains(t, shown(t, err), part)
			}
		})
	}
}

func TestNoErrorRepeatsASecret(t *testing.T) {
	for _, text := range []string{
		"store: redis://user:hunter2@db:port", "store: {url: 'ftp://db', password: hunter2}", "upstream: mqtt://user:hunter2@broker",
		"sinks: ['https://user:hunter2@siem/?format=xml']", "admin: {token: [hunter2]}",
		"admin: {token: *hunter2}", "admin:\n  token: *hunter2", "admin: {token:hunter2}",
	} {
		_, err := Parse("w.yaml", []byte(text))
		assert.NotContains(t, shown(t, err), "hunter2", text)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(cleanFile))
	f.Add([]byte("tls: &t {cert: a, key: b}\nlisteners: [{listen: 'wss://:1', tls: {<<: *t}, upstream: [a, b]}]\nsinks: [{url: 'file:x', fold: no}]"))
	f.Add([]byte(`{"limits": {"header_bytes": "1MiB"}, "drain": "2d", "sensor": "\ud83c\udf21"}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		c, err := Parse("w.yaml", text)
		if err != nil {
			require.Regexp(t, `^w\.yaml:\d+: `, err.Error())
			return
		}
		policy := c.Policy()
		require.NoError(t, policy.Validate())
		require.Empty(t, c.NeedRestart(c))
	})
}

func TestAListIsNotSplitWithinAQuery(t *testing.T) {
	for text, want := range map[string][]string{
		"a:1, b:2 c":                            {"a:1", "b:2", "c"},
		"ws://a/?t=1,2,ws://b/?t=3 [::1]:1,c:1": {"ws://a/?t=1,2", "ws://b/?t=3", "[::1]:1", "c:1"},
	} {
		assert.Equal(t, want, SplitList(text))
	}
}

func TestNamesAndPathsThatOnlyResembleAURLLoad(t *testing.T) {
	c := parse(t, `
sensor: "edge:1@site"
spool: 'C:/users/a@b/why?'
upstream: {url: ["ws://a/?t=1","ws://b/?t=2"], name: "ws://a/?t=1"}
listen: ws://:80/mqtt?t=1
overrides: [{username: [a,b@c], client_id: "urn://?x=*"}]
sinks: [{url: "https://siem/?t=1", headers: {referer: "https://a/?b=c"}}]
`)
	assert.Equal(t, "ws://:80/mqtt", c.Listeners[0].Name)
	assert.Len(t, c.Upstream.URL, 2)
}

func TestAListenerShowsNoTokenBehindAMistypedQuestionMark(t *testing.T) {
	for _, separator := range []string{"?", "&", ";", "%3F"} {
		query := separator + "token=S3CRET"
		l := parse(t, "listen: 'ws://127.0.0.1:1884/mqtt"+query+"'\nupstream: 'ws://127.0.0.1:1883/mqtt"+query+"'").Listeners[0]
		assert.Equal(t, "ws://127.0.0.1:1884/mqtt => ws://127.0.0.1:1883/mqtt", l.String(), separator)
	}
}
