//go:build real

package interop

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

// valve is firmware that, like wolfMQTT's, publishes again under the next identifier when an ack is late.
type valve struct {
	id string
	// first names the side whose TCP is the first to get a segment through after the outage.
	first string
	qos   byte
	conn  net.Conn
}

// The link fails in both directions just behind a message, and stays down until the device has timed out
// and written its copy. If the site's TCP then repeats first, the ack is taken just ahead of the copy.
func TestACopyThatTCPHoldsBackIsFound(t *testing.T) {
	t.Parallel()
	const timeout = 1200 * time.Millisecond
	n := newNetwork(t, "enforce", "log_type all")
	var valves []*valve
	for _, first := range []string{"site_first", "device_first"} {
		for _, qos := range []byte{1, 2} {
			for nagle, noDelay := range map[string]bool{"nagle": false, "nodelay": true} {
				v := &valve{id: fmt.Sprintf("%s-q%d-%s", first, qos, nagle), first: first, qos: qos, conn: n.devices.Dial(t, siteAddr)}
				require.NoError(t, v.conn.(*net.TCPConn).SetNoDelay(noDelay))
				v.send(t, encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: v.id, KeepAlive: 60}})
				v.await(t, decode.Connack, 0)
				valves = append(valves, v)
			}
		}
	}

	ports := portsTo(t, n.devices, siteAddr)
	addTo(t, n.radio, ports, "deaf")
	for _, v := range valves {
		v.publish(t, 7)
		n.broker.AwaitLog("Received PUBLISH from " + v.id + " ")
	}
	addTo(t, n.radio, ports, "mute")
	deadline := time.Now().Add(timeout)
	for _, v := range valves {
		require.NoError(t, v.conn.SetReadDeadline(deadline))
		_, err := v.conn.Read(make([]byte, 1))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		v.publish(t, 8)
	}
	for _, v := range valves {
		addTo(t, n.radio, []string{testbed.Port(v.conn.LocalAddr().String())}, v.first)
	}
	for _, v := range valves {
		v.finish(t, 8)
	}
	for _, v := range valves {
		n.proxy.AwaitFinding("resend-new-id", v.id)
	}

	n.judge(t, func(t *testing.T, findings []testbed.Finding, _ string) {
		var wanted, found []string
		for _, v := range valves {
			wanted = append(wanted, v.id+": resend-new-id suspected, 7 as 8")
		}
		for _, f := range findings {
			found = append(found, fmt.Sprintf("%s: %s %s, %v as %d", f.ClientID, f.Rule, f.Confidence, f.Details["original_packet_id"], f.PacketID))
		}
		assert.ElementsMatch(t, wanted, found)
	})
}

func (v *valve) send(t *testing.T, p encode.Packet) {
	_, err := v.conn.Write(p.Bytes())
	require.NoError(t, err)
}

func (v *valve) publish(t *testing.T, id uint16) {
	v.send(t, encode.Packet{Type: decode.Publish, QoS: v.qos, ID: id, Topic: "plant/valve", Payload: []byte("open")})
}

// finish completes the exchange of one identifier.
func (v *valve) finish(t *testing.T, id uint16) {
	if v.qos == 1 {
		v.await(t, decode.Puback, id)
		return
	}
	v.await(t, decode.Pubrec, id)
	v.send(t, encode.Packet{Type: decode.Pubrel, ID: id})
	v.await(t, decode.Pubcomp, id)
}

// await reads up to an ack, and drops those of a message that the device has given up. Each has four bytes.
func (v *valve) await(t *testing.T, kind decode.Type, id uint16) {
	require.NoError(t, v.conn.SetReadDeadline(time.Now().Add(testbed.Patience)))
	wanted := encode.Packet{Type: kind, ID: id}.Bytes()
	for ack := make([]byte, len(wanted)); !bytes.Equal(ack, wanted); {
		_, err := io.ReadFull(v.conn, ack)
		require.NoError(t, err, v.id)
	}
}
