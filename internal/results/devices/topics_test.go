package devices_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/results/devices"
)

func TestATopicOrFilterThatIsNoUTF8IsListedOnceAfterARestart(t *testing.T) {
	const name = "caf\xe9/state"
	earlier, e := start(devices.Options{})
	first := e.Resume("meter", false).Publish(name, "1")
	subscribe(first, name, 1)
	first.Disconnect()
	stored, err := json.Marshal(only(t, earlier, "meter"))
	require.NoError(t, err)
	var saved devices.Device
	require.NoError(t, json.Unmarshal(stored, &saved))

	table, later := start(devices.Options{})
	back := later.Resume("meter", true).Publish(name, "2")
	table.Restore(&saved)
	back.Publish("other", "3").Publish(name, "4")
	subscribe(back, name, 1)
	assert.Len(t, only(t, table, "meter").Subscriptions, 1)
	topics := only(t, table, "meter").Topics
	require.Len(t, topics, 2)
	assert.Equal(t, []any{"caf\ufffd/state", uint64(3)}, []any{topics[0].Topic, topics[0].Messages})
}

func TestATopicThatIsCutAtItsNULIsListedOnce(t *testing.T) {
	table, e := start(devices.Options{})
	e.Connect("meter").Publish("a\x00b", "1").Publish("a\x00c", "2").Publish("a\x00b", "3")
	topics := only(t, table, "meter").Topics
	require.Len(t, topics, 1)
	assert.Equal(t, []any{"a\x00…", uint64(3)}, []any{topics[0].Topic, topics[0].Messages})
}
