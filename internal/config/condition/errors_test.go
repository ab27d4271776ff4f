package condition

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
)

func numbered(count int) *List {
	var b listBuilder
	for i := range count {
		b.add(fmt.Sprintf("meter-%07d", i))
	}
	return b.list()
}

// In each expression, ^ marks where the caret belongs.
func TestAMistakeHasItsPlaceAndAHint(t *testing.T) {
	lists := map[string]*List{"known": NewList([]string{"a"}), "unread": nil, "many": numbered(20_000), "some": numbered(3000)}
	lists["trees"], lists["offices"] = testLists["trees"], testLists["offices"]
	const publish, subscribe = decode.Publish, decode.Subscribe
	for _, c := range []struct {
		packet                    decode.Type
		expression, message, hint string
	}{
		{publish, `^ `, "empty", "leave it out"},
		{publish, `^topik == "a"`, `unknown name "topik"`, `"topic"`},
		{publish, "username == \"é\" &&\n  ^clientid == \"\"", `unknown name "clientid"`, `"client_id"`},
		{publish, `username == ^zzz`, `unknown name "zzz"`, "in quotes"},
		{publish, `client_id in lists.^knwon`, `no list "knwon"`, `"known"`},
		{publish, `client_id in ^known`, `unknown name "known"`, `"lists.known"`},
		{publish, `!^topic_match("a", topic)`, `unknown function "topic_match"`, `"topic_matches"`},
		{publish, `topic.^startswith("a")`, `unknown function "startswith"`, `"startsWith"`},
		{subscribe, `filters.^exist(f, f == "#")`, `unknown function "exist"`, `"exists"`},
		{publish, `^payload == "x"`, "never sees a payload", "payload_size"},
		{decode.Connect, `^password == "x"`, "never sees a password", "has_password"},
		{subscribe, `^topic == "#"`, `SUBSCRIBE has no "topic"; PUBLISH has`, "filters.exists"},
		{subscribe, `filters.exists(f, f.startsWith(^"$share/"))`, "come without", "shared"},
		{publish, `retain ^and dup`, "syntax error", "&&"},
		{publish, `qos ^= 1`, "syntax error", "=="},
		{publish, `(qos == 1^`, "syntax error", ""},
		{publish, `qos ^== "1"`, "== cannot be applied to (int, string)", ""},
		{publish, `^!client_id in lists.known`, "! cannot be applied", "!(a in b)"},
		{publish, `version ^== 5`, "cannot be applied", `"5.0"`},
		{publish, `version == ^"5"`, `version is never "5"`, `"5.0"`},
		{publish, `packet in ["PUBLISH", ^"publish"]`, `never "publish"`, `"PUBLISH"`},
		{publish, `^topic`, "type string", "compare"},
		{publish, `topic.matches(^"(")`, "missing closing )", "regular expression"},
		{publish, `topic.matches(^"+/a")`, "repetition operator", "topic_matches"},
		{publish, `topic != ^"a/#"`, `topic is never "a/#"`, "topic_matches"},
		{publish, `topic in ^lists.trees`, `never "a/#", which is in lists.trees`, "exists(f, topic_matches(f, topic))"},
		{publish, `address in ["10.0.0.1", ^"10.0.0.0/8"]`, `address is never "10.0.0.0/8"`, "in_network"},
		{publish, `^"2001:DB8::1" == address`, "address is never", "in_network"},
		{publish, `!(address in ^lists.offices)`, `never "192.0.2.7/24", which is in lists.offices`, "in_network"},
		{publish, `topic.matches(^"a/" + client_id)`, "could choose", "topic_matches"},
		{publish, `topic_matches(topic, ^"a/#")`, "filter comes first", `topic_matches("a/#"`},
		{publish, `topic_matches(^"a/#/b", topic)`, "the last one", ""},
		{publish, `topic_matches(^client_id + "#", topic)`, "whole level", ""},
		{publish, `topic_matches("a/" + ^topic, topic)`, "has levels", "topic_level"},
		{publish, `topic_matches(^"a/x/#".replace(client_id, ""), topic)`, "could widen", "in place"},
		{publish, `["a/" + client_id].exists(f, f != "" && topic_matches(^f, topic))`, "could widen", "in place"},
		{publish, `in_network(address, ["::1", ^"10.0.0.0/33"])`, "no address or network", ""},
		{publish, `in_network("10.0.0.0/8", ^address)`, "written out", "in_network(address"},
		{publish, `in_network(address, ^lists.known)`, `in lists.known, "a" is no address`, ""},
		{publish, `^lists.many.exists(n, topic.contains(n))`, "20000 names", "one step"},
		{publish, `^lists.some.exists(n, topic.contains(n))`, "could cost", "one step"},
		{subscribe, `^filters.all(a, filters.all(b, filters.all(c, a + b != c)))`, "could cost", "loops within loops"},
	} {
		offset, expression := strings.Index(c.expression, "^"), strings.Replace(c.expression, "^", "", 1)
		_, err := Compile(expression, []decode.Type{c.packet}, lists)
		var mistake *Error
		if assert.ErrorAs(t, err, &mistake, expression) {
			assert.Equal(t, offset, mistake.Offset, expression)
			assert.Contains(t, mistake.Message, c.message, expression)
			assert.Contains(t, strings.Join(hint.Of(err), "\n"), c.hint, expression)
		}
	}
}

func TestAFieldThatOneTypeLacksNeedsATestOfTheType(t *testing.T) {
	both := []decode.Type{decode.Publish, decode.Subscribe}
	_, err := Compile(`qos == 2 && topic == "a"`, both, nil)
	assert.ErrorContains(t, err, `SUBSCRIBE has no "topic"`)
	_, err = Compile(`packet == "PUBLISH" ? topic == "a" : "a" in filters`, both, nil)
	assert.NoError(t, err)
}

func TestEverydayExpressionsAreWithinTheCost(t *testing.T) {
	lists := map[string]*List{"many": numbered(20_000), "few": numbered(50), "unread": nil}
	for _, expression := range []string{
		`client_id in lists.many && username in lists.unread && in_network(address, lists.unread)`,
		`address in ["10.0.0.1", "2001:db8::1"] || address in lists.many || topic in lists.few || "#" in filters`,
		`filters.all(f, lists.few.exists(allowed, topic_matches(allowed, f)))`,
		`filters.exists(f, !topic_matches("meters/" + client_id + "/#", f))`,
		`filters.exists(f, f.startsWith("$shared/") || f == "plant/$share")`,
		`filters.exists(f, f.matches("^[a-z]+/(cmd|config)/.*$"))`,
		`topic.split("/").exists(level, level.lowerAscii() == username)`,
	} {
		_, err := Compile(`packet == "PUBLISH" && `+expression, []decode.Type{decode.Publish, decode.Subscribe}, lists)
		require.NoError(t, err, expression)
	}
}
