package node

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

func TestAReloadStartsRepairAndADryRunStopsIt(t *testing.T) {
	addr := testbed.FreeAddr(t)
	settings := plain + "admin: " + addr + "\nmode: repair\n"
	r := startRig(t, settings)
	r.awaitLog("add --unique FILTER")
	device, broker := r.join()
	// sendTwice reports whether the broker got the copy.
	sendTwice := func(id uint16, payload string) (forwarded bool) {
		publish := encode.Packet{Type: decode.Publish, QoS: 1, ID: id, Topic: "meters/1/kwh", Payload: []byte(payload)}
		device.Send(publish.Bytes())
		broker.Expect(decode.Publish)
		broker.Send(encode.Packet{Type: decode.Puback, ID: id}.Bytes())
		device.Expect(decode.Puback)
		publish.ID++
		device.Send(publish.Bytes(), ping)
		next, err := broker.Read()
		assert.NoError(t, err)
		if forwarded = next.Type == decode.Publish; forwarded {
			broker.Expect(decode.Pingreq)
			broker.Send(encode.Packet{Type: decode.Puback, ID: publish.ID}.Bytes())
		}
		device.Expect(decode.Puback)
		return forwarded
	}
	assert.True(t, sendTwice(1, "a"))

	settings += "rules: {resend-new-id: {unique_topics: meters/+/kwh}}\n"
	r.reload(settings)
	r.awaitLog(`"unique_topics":["meters/+/kwh"]`)
	assert.False(t, sendTwice(3, "b"))

	r.reload(settings + "dry_run: true")
	assert.True(t, sendTwice(5, "c"))
	_, page := fetch(t, addr, "/metrics")
	for _, sample := range []string{`mode{mode="repair"} 1`, `copies_repaired_total{remedy="answered"} 1`, `copies_would_repair_total{remedy="answered"} 1`} {
		assert.Contains(t, page, "mqttwarden_"+sample+"\n")
	}
}
