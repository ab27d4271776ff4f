package rules_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

func TestKeepAliveIsTimedAgainAfterAGap(t *testing.T) {
	e := newTestEngine(t, rules.Options{})
	c, connectPacket := e.open(decode.V311), connect("dev1", true)
	connectPacket.Connect.KeepAlive = 2
	c.send(connectPacket)
	c.receive(connack(false))
	c.Gap(rules.Client, e.at(), 2)
	e.wait(10 * time.Second)
	c.Tick(e.at())
	assert.Empty(t, e.findings)

	c.send(encode.Packet{Type: decode.Publish, Topic: "plant/valve"})
	e.wait(4 * time.Second)
	c.Tick(e.at())
	assert.Equal(t, []string{"keep-alive-overrun suspected flag"}, e.verdicts())
}
