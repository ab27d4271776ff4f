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
	l := newLab(t, rules.Options{})
	c, hello := l.open(decode.V311), connect("dev1", true)
	hello.Connect.KeepAlive = 2
	c.send(hello)
	c.receive(connack(false))
	c.Gap(rules.Client, l.at(), 2)
	l.wait(10 * time.Second)
	c.Tick(l.at())
	assert.Empty(t, l.findings)

	c.send(encode.Packet{Type: decode.Publish, Topic: "plant/valve"})
	l.wait(4 * time.Second)
	c.Tick(l.at())
	assert.Equal(t, []string{"keep-alive-overrun suspected flag"}, l.verdicts())
}
