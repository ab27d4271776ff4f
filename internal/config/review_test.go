package config

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

func TestWhichOverridesCanNeverMatch(t *testing.T) {
	for overrides, want := range map[string][]int{
		`{client_id: "m-*"}, {client_id: m-7}`:                                    {0},
		`{client_id: m-7}, {client_id: "m-*"}`:                                    nil,
		`{client_id: "m*"}, {client_id: ["m-?", "m*-x"], username: u}`:            {0},
		`{client_id: "m?"}, {client_id: "m*"}`:                                    nil,
		`{client_id: "*?"}, {client_id: "?*"}`:                                    {0},
		`{client_id: "?*"}, {client_id: "*"}`:                                     nil,
		`{client_id: [m, "m?*"]}, {client_id: "m*"}`:                              {0},
		`{client_id: 'm\*'}, {client_id: "m*"}`:                                   nil,
		`{client_id: "m?"}, {client_id: ['m\*', mé]}`:                             {0},
		`{client_id: "a*"}, {client_id: [a1, b1]}`:                                nil,
		`{client_id: "a*"}, {client_id: "b*"}, {client_id: [a1, b1]}`:             {0, 1},
		`{client_id: "a*"}, {client_id: "??"}, {client_id: [a1, b1]}`:             {1},
		`{client_id: "*"}, {username: u}`:                                         {0},
		`{username: "*"}, {client_id: a}`:                                         nil,
		`{client_id: "*"}, {network: 10.0.0.0/8}`:                                 nil,
		`{network: 10.0.0.0/8}, {network: 10.1.0.0/16, client_id: a}`:             {0},
		`{network: 10.0.0.0/16}, {network: 10.0.0.0/8}`:                           nil,
		`{network: [10.0.0.0/9, 10.128.0.0/9]}, {network: 10.0.0.0/8}`:            {0},
		`{network: 0.0.0.0/0}, {client_id: a}`:                                    nil,
		`{network: "::/0"}, {network: "::ffff:10.0.0.1"}`:                         nil,
		`{network: [0.0.0.0/0, "::/0"]}, {listener: x}`:                           {0},
		`{listener: [x, y]}, {listener: x, network: 10.0.0.0/8}`:                  {0},
		`{listener: x}, {client_id: a}`:                                           nil,
		`{listener: x, client_id: a}, {listener: y}, {listener: [x, y]}`:          nil,
		`{client_id: "*a????????????????????"}, {client_id: "*b?????????????*c"}`: nil,
	} {
		takers := shadows(parse(t, "overrides: ["+overrides+"]").Overrides)
		assert.Equal(t, want, takers[len(takers)-1], overrides)
	}
}

func TestTheEngineNeverMatchesAnOverrideThatIsSaidToBeShadowed(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	some := func(key string, values ...string) string {
		if random.IntN(2) == 0 {
			return ""
		}
		return fmt.Sprintf("%s: ['%s', '%s'], ", key, values[random.IntN(len(values))], values[random.IntN(len(values))])
	}
	globs := []string{"*", "*", "?*", "?", "", "a", "a*", "*a", "a?", `\*`}
	configs, shadowed := race.Rounds(150, 30), 0
	for range configs {
		text := "overrides:\n"
		for _, mode := range []string{"monitor", "monitor", "strict"} {
			conditions := ""
			for conditions == "" {
				conditions = some("client_id", globs...) + some("username", globs...) + some("listener", "x", "y") +
					some("network", "0.0.0.0/0", "::/0", "10.0.0.0/8", "10.0.0.0/9", "10.128.0.0/9")
			}
			text += fmt.Sprintf("- {%smode: %s}\n", conditions, mode)
		}
		if c := parse(t, text); shadows(c.Overrides)[2] != nil {
			shadowed++
			require.False(t, anyDeviceIsStrict(t, c.Policy()), text)
		}
	}
	assert.Greater(t, shadowed, configs/15)
}

// anyDeviceIsStrict tries a device of each sort, before its CONNECT and after it.
func anyDeviceIsStrict(t *testing.T, policy rules.Policy) (strict bool) {
	engine, err := rules.New(rules.Options{Policy: policy})
	require.NoError(t, err)
	now, names := rules.Moment{Time: time.Now()}, []string{"", "a", "b", "*", "ab", "ba", "bb", "abb"}
	for _, addr := range []string{"10.0.0.1:1", "10.128.0.1:1", "192.0.2.1:1", "[2001:db8::1]:1"} {
		for _, listener := range []string{"", "x", "y"} {
			for i := range len(names) * (len(names) + 1) {
				conn := engine.Open(now, rules.ConnInfo{ClientAddr: netip.MustParseAddrPort(addr), Listener: listener})
				strict = strict || conn.State().Mode == rules.Strict
				connect := encode.Connect{ClientID: names[i%len(names)], Clean: true}
				if user := i % (len(names) + 1); user < len(names) {
					connect.Username = &names[user]
				}
				conn.Inspect(rules.Client, now, encode.Packet{Type: decode.Connect, Connect: connect}.Bytes())
				strict = strict || conn.State().Mode == rules.Strict
				conn.Close(now)
			}
		}
	}
	return strict
}

func TestGlobsThatDifferNeedNoSearch(t *testing.T) {
	outer, inner := parseGlobs("*-1", "site-1-*", "*-2?"), parseGlobs("*-2")[0]
	assert.Zero(t, testing.AllocsPerRun(1, func() { globsCover(outer, inner) }))
}

func TestReview(t *testing.T) {
	const overrides = "overrides:\n  - client_id: m-*\n    mode: enforce\n  - client_id: m-7\n    mode: strict\n  - {username: lab}\n"
	const shadow = "overrides[1] (w.yaml:4) can never match: all its devices go to the earlier overrides[0] (w.yaml:2); " +
		"the first override that matches applies, so move it up or remove it"
	assert.Equal(t, Review{
		Killers:  []string{"overrides[0] (w.yaml:2)"},
		Warnings: []string{shadow, "the mode is monitor, but overrides[0] (w.yaml:2) can kill; dry_run stops every kill"},
	}, parse(t, overrides).Review())
	assert.Equal(t, Review{Warnings: []string{shadow}}, parse(t, overrides+"dry_run: true").Review())
	assert.Equal(t, Review{Warnings: []string{shadow}}, parse(t, overrides+"mode: enforce").Review())
	assert.Equal(t, []string{"this is no dry run: --flag beats the file's dry_run"}, parse(t, "dry_run: true", flag("dry_run", "false")).Review().Warnings)

	var flagged []string
	for _, rule := range rules.All() {
		flagged = append(flagged, rule.ID+": flag")
	}
	assert.Empty(t, parse(t, "rules: {"+strings.Join(flagged, ", ")+"}\n"+overrides).Review().Killers)
}
