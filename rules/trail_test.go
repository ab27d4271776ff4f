package rules_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

func sketch(trail []rules.Summary) (lines []string) {
	roles := map[rules.Role]string{rules.Original: " original", rules.Offender: " offender", rules.LostAck: " lost"}
	for _, s := range trail {
		if s.Skipped > 0 {
			lines = append(lines, fmt.Sprintf("(%d)", s.Skipped))
		}
		lines = append(lines, fmt.Sprint(s.Type, " ", s.PacketID, roles[s.Role]))
	}
	return lines
}

func TestTrailKeepsHandshakesAndAnUnackedOriginal(t *testing.T) {
	var sequel []rules.Summary
	e := newTestEngine(t, rules.Options{Trail: 2, Sequel: func(_ string, packets []rules.Summary) { sequel = packets }})
	first := e.connect(decode.V311, "dev1", false, false)
	first.send(publish(70, "open"))
	first.exchange(5)
	first.hangUp()

	second := e.connect(decode.V311, "dev1", false, true)
	second.send(again(publish(71, "open")))
	second.runTimer()
	second.receive(puback(71))
	second.hangUp()

	require.Len(t, e.findings, 1)
	assert.Equal(t, []string{
		"CONNECT 0", "CONNACK 0", "PUBLISH 70 original", "(8)", "PUBLISH 5", "PUBACK 5",
		"CONNECT 0", "CONNACK 0", "PUBLISH 71 offender",
	}, sketch(e.findings[0].Trail))
	assert.Equal(t, []string{"PUBACK 71"}, sketch(sequel))
}

func TestTrailMarksTheLostAck(t *testing.T) {
	e := newTestEngine(t, rules.Options{Trail: 8})
	c := e.connect(decode.V311, "dev1", true, false)
	c.downlinkDead = true
	c.send(publish(7, "41"))
	c.receive(puback(7))
	e.wait(2 * time.Second)
	c.send(publish(8, "41"))

	require.Len(t, e.findings, 1)
	assert.Contains(t, e.findings[0].Message, "its PUBACK passed here and did not arrive")
	assert.Equal(t, []string{"CONNECT 0", "CONNACK 0", "PUBLISH 7 original", "PUBACK 7 lost", "PUBLISH 8 offender"}, sketch(e.findings[0].Trail))
}

func TestFindingHoldsNoSecret(t *testing.T) {
	e := newTestEngine(t, rules.Options{Trail: 8})
	c := e.open(decode.V5)
	connectPacket := connect("dev1", true)
	connectPacket.Connect.Username, connectPacket.Connect.Password = new("plant"), new("secret password")
	connectPacket.Connect.Will = &encode.Will{Topic: "status", Payload: []byte("secret will")}
	c.send(connectPacket, publish(1, "secret payload"), connectPacket)

	require.Len(t, e.findings, 1)
	f := e.findings[0]
	assert.NotContains(t, fmt.Sprintf("%+v %+v", f, f.Trail[0].Connect), "secret")
	assert.Equal(t, f.Trail[0].Connect, f.Trail[2].Connect)
}

func TestTrailReachesBackToTheEndedSessionAndItsLostPUBCOMP(t *testing.T) {
	e := newTestEngine(t, rules.Options{Trail: 8})
	reading := publish(7, "41")
	reading.QoS = 2
	c := e.connect(decode.V311, "dev1", true, false)
	c.send(reading)
	c.receive(encode.Packet{Type: decode.Pubrec, ID: 7})
	c.downlinkDead = true
	c.send(encode.Packet{Type: decode.Pubrel, ID: 7})
	c.receive(encode.Packet{Type: decode.Pubcomp, ID: 7})
	c.hangUp()

	e.connect(decode.V311, "dev1", true, false).send(reading)

	require.Equal(t, []string{"duplicate-message suspected flag"}, e.verdicts())
	assert.Equal(t, []string{
		"CONNECT 0", "CONNACK 0", "PUBLISH 7 original", "PUBREC 7", "PUBREL 7", "PUBCOMP 7 lost", "CONNECT 0", "CONNACK 0", "PUBLISH 7 offender",
	}, sketch(e.findings[0].Trail))
}

func TestAThinTrailKeepsTheFaultAndAllAfterIt(t *testing.T) {
	e := newTestEngine(t, rules.Options{Trail: 2, ThinTrail: true})
	c := e.connect(decode.V311, "dev1", true, false)
	c.exchange(500)
	c.send(publish(0, "x"))
	c.exchange(500)
	c.send(publish(0, "y"))

	require.Len(t, e.findings, 2)
	assert.Equal(t, []string{"CONNECT 0", "CONNACK 0", "(248)", "PUBLISH 125", "(751)", "PUBLISH 0 offender"}, sketch(e.findings[0].Trail))
	last := sketch(e.findings[1].Trail)
	assert.Equal(t, []string{"PUBACK 500", "PUBLISH 0 offender"}, last[len(last)-2:])
}
