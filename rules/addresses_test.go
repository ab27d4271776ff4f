package rules_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// via connects to one address of a broker that has no name.
func (e *testEngine) via(address uint8, clean, present bool) *testConn {
	e.brokerAddr = netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, address}), 1883)
	e.wait(time.Millisecond)
	return e.connect(decode.V311, "dev1", clean, present)
}

func TestASessionIsFollowedAcrossBrokerAddresses(t *testing.T) {
	suspected := []string{"resend-new-id suspected flag"}
	for name, c := range map[string]struct {
		between func(*testEngine, *testConn)
		address uint8
		want    []string
	}{
		"the same address":                        {func(_ *testEngine, old *testConn) { old.hangUp() }, 1, []string{"resend-new-id certain kill"}},
		"another address":                         {func(_ *testEngine, old *testConn) { old.hangUp() }, 2, suspected},
		"the old link is dead":                    {func(e *testEngine, _ *testConn) { e.wait(2 * time.Second) }, 2, suspected},
		"it is in use, so this is another broker": {func(*testEngine, *testConn) {}, 2, nil},
		"a third address never answered": {func(e *testEngine, old *testConn) {
			old.hangUp()
			e.brokerAddr = netip.MustParseAddrPort("192.0.2.3:1883")
			c := e.open(decode.V311)
			c.send(connect("dev1", false))
			c.hangUp()
		}, 2, suspected},
		"the message was finished elsewhere": {func(e *testEngine, old *testConn) {
			old.hangUp()
			c := e.via(2, false, true)
			c.send(again(publish(7, "open")))
			c.receive(puback(7))
			c.send(publish(8, "open"))
			c.hangUp()
		}, 1, nil},
	} {
		t.Run(name, func(t *testing.T) {
			e := newTestEngine(t, enforcing())
			old := e.via(1, false, false)
			old.send(publish(7, "open"))
			c.between(e, old)
			e.via(c.address, false, true).renumber()
			assert.Equal(t, c.want, e.verdicts())
		})
	}
}

func TestADuplicateIsFollowedAcrossBrokerAddresses(t *testing.T) {
	e := newTestEngine(t, rules.Options{})
	old := e.via(1, true, false)
	old.downlinkDead = true
	old.send(publish(7, "41"))
	old.receive(puback(7))
	old.hangUp()

	e.via(2, true, false).send(publish(1, "41"))

	assert.Equal(t, []string{"duplicate-message suspected flag"}, e.verdicts())
}

func TestBothLegsOfAProxyAreJudgedApart(t *testing.T) {
	e := newTestEngine(t, rules.Options{})
	for round := range uint16(4) {
		legs := []*testConn{e.via(1, false, round > 0), e.via(2, false, round > 0)}
		e.wait(time.Millisecond)
		for _, leg := range legs {
			if round > 0 {
				leg.send(again(publish(round, "on")))
				leg.receive(puback(round))
			}
			leg.send(publish(round+1, "on"))
		}
		e.wait(2 * time.Second)
		for _, leg := range legs {
			leg.hangUp()
		}
	}
	assert.Empty(t, e.verdicts())
}

func TestForgettingTheOtherAddressMakesNothingCertain(t *testing.T) {
	e := newTestEngine(t, rules.Options{Limits: rules.Limits{Sessions: 2}})
	c := e.via(1, false, false)
	c.send(publish(7, "open"))
	c.hangUp()
	e.via(2, true, false).hangUp()
	for _, id := range []string{"a", "b", "c"} {
		e.connect(decode.V311, id, true, false).hangUp()
	}

	e.via(1, false, true).renumber()

	assert.NotContains(t, e.verdicts(), "resend-new-id certain flag")
}

func TestRefusedClientsDoNotPushOutWhatIsKnownOfAnAcceptedOne(t *testing.T) {
	e := newTestEngine(t, rules.Options{Limits: rules.Limits{Sessions: 2}})
	c := e.via(1, true, false)
	c.send(publish(50_000, "a"), publish(300, "b"))
	c.receive(puback(50_000), puback(300))
	c.hangUp()
	for _, id := range []string{"a", "b", "c"} {
		c = e.open(decode.V311)
		c.send(connect(id, true))
		c.receive(encode.Packet{Type: decode.Connack, Code: 5})
		c.hangUp()
	}

	e.via(1, true, false).send(publish(301, "on"), again(publish(302, "on")))

	assert.Equal(t, []string{"dup-without-original certain flag"}, e.verdicts())
}
