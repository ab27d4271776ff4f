package condition_test

import (
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/text/textfile"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// visit is what a client sends on one connection.
type visit []encode.Packet

func connect(clientID string) encode.Packet {
	return encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: clientID, Clean: true}}
}

func login(password *string) encode.Packet {
	p := connect("dev1")
	p.Connect.Username, p.Connect.Password = new("u"), password
	return p
}

func publishes(count int, topic string) visit {
	return append(visit{connect("dev1")}, slices.Repeat(visit{{Type: decode.Publish, Topic: topic}}, count)...)
}

func subscribes(filter string) visit {
	return visit{connect("dev1"), {Type: decode.Subscribe, ID: 1, Filters: []encode.Filter{{Filter: "a"}, {Filter: filter}}}}
}

// recipes holds, for each one of the manual, traffic that passes, and traffic behind it of which each visit fires.
var recipes = map[string]struct{ good, bad []visit }{
	"own-tree":       {[]visit{publishes(1, "meters/dev1/power")}, []visit{publishes(1, "meters/dev2/power")}},
	"everything":     {[]visit{subscribes("+/status/#")}, []visit{subscribes("#"), subscribes("+/+/#"), subscribes("$share/g/#")}},
	"clear-password": {[]visit{{login(nil)}}, []visit{{login(new("p"))}}},
	"stranger":       {[]visit{{connect("dev1")}}, []visit{{connect("dev10")}}},
	"chatty":         {[]visit{publishes(99, "a")}, []visit{publishes(1, "a")}},
	"connect-flood":  {slices.Repeat([]visit{{connect("dev1")}}, 49), []visit{{connect("dev2")}}},
}

// readRecipes returns the configs of the manual's page by the ID of their rule.
func readRecipes(t *testing.T) map[string]string {
	page, err := textfile.Read(filepath.Join("..", "..", "..", "docs", "site-rules.md"))
	require.NoError(t, err)
	known := filepath.Join(t.TempDir(), "known-ids.txt")
	require.NoError(t, os.WriteFile(known, []byte("dev1\r\ndev2\r\n"), 0o600))
	byID := map[string]string{}
	for _, block := range regexp.MustCompile("(?s)```yaml\n(.*?id: ([a-z-]+).*?)```").FindAllStringSubmatch(page, -1) {
		require.Contains(t, recipes, block[2])
		byID[block[2]] = strings.ReplaceAll(block[1], "known-ids.txt", "'"+known+"'")
	}
	require.Len(t, byID, len(recipes))
	return byID
}

func TestEachRecipeFiresAndSparesANearMiss(t *testing.T) {
	for id, text := range readRecipes(t) {
		cfg, err := config.Load(testbed.WriteFile(t, "warden.yaml", text))
		require.NoError(t, err, id)
		var fired []string
		engine, err := rules.New(rules.Options{Policy: cfg.Policy(), Report: func(f rules.Finding) { fired = append(fired, f.Rule) }})
		require.NoError(t, err)
		play := func(visits []visit) {
			at := rules.Moment{Time: time.Unix(1_700_000_000, 0)}
			for _, packets := range visits {
				c := engine.Open(at, rules.ConnInfo{ClientAddr: netip.MustParseAddrPort("192.0.2.10:1")})
				for i, p := range packets {
					if c.Inspect(rules.Client, at, p.Bytes()); i == 0 {
						c.Inspect(rules.Broker, at, encode.Packet{Type: decode.Connack}.Bytes())
					}
				}
				c.Close(at)
			}
		}
		play(recipes[id].good)
		assert.Empty(t, fired, id)
		play(recipes[id].bad)
		assert.Equal(t, slices.Repeat([]string{id}, len(recipes[id].bad)), fired)
	}
}
