package pcap

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/capture/synth"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

func resend(id uint16, payload string) []byte {
	return encode.Packet{Type: decode.Publish, QoS: 1, ID: id, Dup: true, Topic: "plant/valve", Payload: []byte(payload)}.Bytes()
}

func TestAClientsEarlierFlowIsBroughtUpToDateAtAnyAddress(t *testing.T) {
	segments := record(t, func(c *synth.Capture) {
		conn := accepted(c, deviceAddr, connack)
		conn.Send(client, publish(7, "open"))
		// The first copy of 8 is in a hole that no ACK has ruled on.
		conn.Deaf(broker, true)
		conn.Skip(client, len(publish(8, "open")))
		conn.Push(client, ping)
		conn = c.Dial(withPort(deviceAddr, 40002), netip.MustParseAddrPort("192.0.2.2:1883"))
		conn.Send(client, connect("dev1"))
		conn.Send(broker, resumed)
		conn.Send(client, resend(8, "open"))
		c.Wait(2 * time.Second)
		conn.Close(client)
	})
	assertNoneCertain(t, analyzeSegments(t, Options{BrokerName: "cloud"}, segments), "a hole in the earlier flow")
}

func TestBothLegsOfAProxyAreJudgedApart(t *testing.T) {
	for name, addresses := range map[string][4]string{
		"a proxy":             {"192.0.2.10", "192.0.2.5:1883", "192.0.2.5", "192.0.2.1:1883"},
		"with two interfaces": {"192.0.2.10", "192.0.2.5:1883", "10.0.0.5", "10.0.0.1:1883"},
		"on one host":         {"127.0.0.1", "127.0.0.1:1884", "127.0.0.1", "127.0.0.1:1883"},
		"a transparent proxy": {"192.0.2.10", "192.0.2.1:1883", "192.0.2.5", "192.0.2.1:1883"},
	} {
		for renumbered, want := range map[uint16][]string{7: nil, 8: {"resend-new-id certain", "resend-new-id suspected"}} {
			segments := record(t, func(c *synth.Capture) {
				for visit := range 8 {
					var legs [2]*synth.Conn
					for i := range legs {
						from := netip.AddrPortFrom(netip.MustParseAddr(addresses[2*i]), uint16(40000+2*visit+i))
						legs[i] = c.Dial(from, netip.MustParseAddrPort(addresses[2*i+1]))
						legs[i].Send(client, connect("dev1"))
					}
					relay := func(from rules.Side, data []byte) {
						legs[from].Send(from, data)
						legs[from.Peer()].Send(from, data)
					}
					switch visit {
					case 0:
						relay(broker, connack)
						relay(client, publish(7, "open"))
					case 1:
						relay(broker, resumed)
						relay(client, resend(renumbered, "open"))
						relay(broker, puback(renumbered))
					default:
						relay(broker, resumed)
					}
					c.Wait(2 * time.Second)
					legs[0].Close(client)
					legs[1].Close(client)
				}
			})
			for _, brokerName := range []string{"", "cloud"} {
				o := analyzeSegments(t, Options{BrokerName: brokerName}, segments)
				assert.ElementsMatch(t, want, o.verdicts(), "%s, %q", name, brokerName)
				assert.EqualValues(t, 8, o.SecondLegs, name)
			}
		}
	}
}

func TestADeviceThatTriesAnotherAddressIsNoProxy(t *testing.T) {
	o := analyze(t, func(c *synth.Capture) {
		c.Dial(deviceAddr, netip.MustParseAddrPort("192.0.2.2:1883")).Send(client, connect("dev1"))
		c.Dial(withPort(deviceAddr, 40002), brokerAddr).Send(client, connect("dev1"))
		accepted(c, withPort(deviceAddr, 40003), connack).Send(client, connect("dev1"))
	})
	assert.Zero(t, o.SecondLegs)
	assert.Equal(t, secondConnect, o.verdicts())
}

func TestASessionIsFollowedToAnotherAddress(t *testing.T) {
	segments := record(t, func(c *synth.Capture) {
		accepted(c, deviceAddr, connack).Send(client, publish(7, "open"))
		c.Wait(3 * time.Second)
		conn := c.Dial(withPort(deviceAddr, 40002), netip.MustParseAddrPort("192.0.2.2:1883"))
		conn.Send(client, connect("dev1"))
		conn.Send(broker, resumed)
		conn.Send(client, resend(8, "open"))
		c.Wait(2 * time.Second)
		conn.Close(client)
	})
	assert.Equal(t, []string{"resend-new-id suspected"}, analyzeSegments(t, Options{}, segments).verdicts())
	assert.Equal(t, []string{"resend-new-id certain"}, analyzeSegments(t, Options{BrokerName: "cloud"}, segments).verdicts())
}
