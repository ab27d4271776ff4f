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

func TestTrailKeepsHandshakesAndAnOwedOriginal(t *testing.T) {
	var sequel []rules.Summary
	l := newLab(t, rules.Options{Trail: 2, Sequel: func(_ string, packets []rules.Summary) { sequel = packets }})
	first := l.connect(decode.V311, "dev1", false, false)
	first.send(publish(70, "open"))
	first.exchange(5)
	first.hangUp()

	second := l.connect(decode.V311, "dev1", false, true)
	second.send(again(publish(71, "open")))
	second.runTimer()
	second.receive(puback(71))
	second.hangUp()

	require.Len(t, l.findings, 1)
	assert.Equal(t, []string{
		"CONNECT 0", "CONNACK 0", "PUBLISH 70 original", "(8)", "PUBLISH 5", "PUBACK 5",
		"CONNECT 0", "CONNACK 0", "PUBLISH 71 offender",
	}, sketch(l.findings[0].Trail))
	assert.Equal(t, []string{"PUBACK 71"}, sketch(sequel))
}

func TestTrailMarksTheLostAck(t *testing.T) {
	l := newLab(t, rules.Options{Trail: 8})
	c := l.connect(decode.V311, "dev1", true, false)
	c.deaf = true
	c.send(publish(7, "41"))
	c.receive(puback(7))
	l.wait(2 * time.Second)
	c.send(publish(8, "41"))

	require.Len(t, l.findings, 1)
	assert.Contains(t, l.findings[0].Message, "its PUBACK passed here and did not arrive")
	assert.Equal(t, []string{"CONNECT 0", "CONNACK 0", "PUBLISH 7 original", "PUBACK 7 lost", "PUBLISH 8 offender"}, sketch(l.findings[0].Trail))
}

func TestFindingHoldsNoSecret(t *testing.T) {
	l := newLab(t, rules.Options{Trail: 8})
	c := l.open(decode.V5)
	hello := connect("dev1", true)
	hello.Connect.Username, hello.Connect.Password = new("plant"), new("secret password")
	hello.Connect.Will = &encode.Will{Topic: "status", Payload: []byte("secret will")}
	c.send(hello, publish(1, "secret payload"), hello)

	require.Len(t, l.findings, 1)
	f := l.findings[0]
	assert.NotContains(t, fmt.Sprintf("%+v %+v", f, f.Trail[0].Connect), "secret")
	assert.Equal(t, f.Trail[0].Connect, f.Trail[2].Connect)
}

func TestTrailReachesBackToTheEndedSessionAndItsLostPUBCOMP(t *testing.T) {
	l := newLab(t, rules.Options{Trail: 8})
	reading := publish(7, "41")
	reading.QoS = 2
	c := l.connect(decode.V311, "dev1", true, false)
	c.send(reading)
	c.receive(encode.Packet{Type: decode.Pubrec, ID: 7})
	c.deaf = true
	c.send(encode.Packet{Type: decode.Pubrel, ID: 7})
	c.receive(encode.Packet{Type: decode.Pubcomp, ID: 7})
	c.hangUp()

	l.connect(decode.V311, "dev1", true, false).send(reading)

	require.Equal(t, []string{"duplicate-message suspected flag"}, l.verdicts())
	assert.Equal(t, []string{
		"CONNECT 0", "CONNACK 0", "PUBLISH 7 original", "PUBREC 7", "PUBREL 7", "PUBCOMP 7 lost", "CONNECT 0", "CONNACK 0", "PUBLISH 7 offender",
	}, sketch(l.findings[0].Trail))
}
