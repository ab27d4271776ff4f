package node

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

func publishTo(topic string) []byte { return encode.Packet{Type: decode.Publish, Topic: topic}.Bytes() }

func TestAReloadReadsAListAgainAndAFailedOneKeepsIt(t *testing.T) {
	addr, list := testbed.FreeAddr(t), testbed.WriteFile(t, "topics.txt", "a")
	settings := plain + "admin: " + addr + "\nmode: enforce\nlimits: {memory: 1MiB}\nlists: {open: '" + list + "'}\n" +
		"custom_rules: {id: closed, packet: PUBLISH, when: '!(topic in lists.open)', action: kill}\n"
	r := startRig(t, settings)
	_, page := fetch(t, addr, "/metrics")
	assert.Contains(t, page, `findings_total{confidence="certain",rule="closed",severity="medium"} 0`)
	device, broker := r.join()
	reload := func(names, settings string) error {
		require.NoError(t, os.WriteFile(list, []byte(names), 0o600))
		r.reload(settings)
		return r.Status().Config.Err
	}
	require.NoError(t, reload("b", settings))
	assert.ErrorContains(t, reload("", settings), "is now empty")
	assert.ErrorContains(t, reload("a", strings.Replace(settings, "topic in", "topci in", 1)), "w.yaml:6: custom_rules[0].when")
	var many strings.Builder
	for i := range 10_000 {
		many.WriteString(strings.Repeat("x", 200) + string(rune('一'+i)) + "\n")
	}
	assert.ErrorContains(t, reload(many.String(), strings.Replace(settings, "1MiB", "1GiB", 1)), "w.yaml:5: lists:", "the running budget counts")

	device.Send(publishTo("b"))
	broker.Expect(decode.Publish)
	device.Send(publishTo("a"))
	assert.Empty(t, broker.ExpectClose())
	_, page = fetch(t, addr, "/metrics")
	assert.Contains(t, page, `mqttwarden_kills_total{rule="closed"} 1`)
}

func TestAFailingConditionIsCountedEachTimeAndLoggedOnce(t *testing.T) {
	addr := testbed.FreeAddr(t)
	r := startRig(t, plain+"admin: "+addr+"\ncustom_rules: {id: number, packet: PUBLISH, when: 'int(topic) > 5'}")
	device, broker := r.join()
	for range 3 {
		device.Send(publishTo("text"))
		broker.Expect(decode.Publish)
	}
	_, page := fetch(t, addr, "/metrics")
	assert.Contains(t, page, `mqttwarden_rule_errors_total{rule="number"} 3`)
	r.stop()
	assert.Equal(t, 1, strings.Count(r.stderr.String(), `"rule":"number"`))
}
