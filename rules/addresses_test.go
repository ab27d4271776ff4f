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
func (l *lab) via(address uint8, clean, present bool) *line {
	l.brokerAddr = netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, address}), 1883)
	l.wait(time.Millisecond)
	return l.connect(decode.V311, "dev1", clean, present)
}

func TestASessionIsFollowedAcrossBrokerAddresses(t *testing.T) {
	suspected := []string{"resend-new-id suspected flag"}
	for name, c := range map[string]struct {
		between func(*lab, *line)
		address uint8
		want    []string
	}{
		"the same address":                        {func(_ *lab, old *line) { old.hangUp() }, 1, []string{"resend-new-id certain kill"}},
		"another address":                         {func(_ *lab, old *line) { old.hangUp() }, 2, suspected},
		"the old link is dead":                    {func(l *lab, _ *line) { l.wait(2 * time.Second) }, 2, suspected},
		"it is in use, so this is another broker": {func(*lab, *line) {}, 2, nil},
		"a third address never answered": {func(l *lab, old *line) {
			old.hangUp()
			l.brokerAddr = netip.MustParseAddrPort("192.0.2.3:1883")
			c := l.open(decode.V311)
			c.send(connect("dev1", false))
			c.hangUp()
		}, 2, suspected},
		"the message was finished elsewhere": {func(l *lab, old *line) {
			old.hangUp()
			c := l.via(2, false, true)
			c.send(again(publish(7, "open")))
			c.receive(puback(7))
			c.send(publish(8, "open"))
			c.hangUp()
		}, 1, nil},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, enforcing())
			old := l.via(1, false, false)
			old.send(publish(7, "open"))
			c.between(l, old)
			l.via(c.address, false, true).renumber()
			assert.Equal(t, c.want, l.verdicts())
		})
	}
}

func TestADuplicateIsFollowedAcrossBrokerAddresses(t *testing.T) {
	l := newLab(t, rules.Options{})
	old := l.via(1, true, false)
	old.deaf = true
	old.send(publish(7, "41"))
	old.receive(puback(7))
	old.hangUp()

	l.via(2, true, false).send(publish(1, "41"))

	assert.Equal(t, []string{"duplicate-message suspected flag"}, l.verdicts())
}

func TestBothLegsOfAProxyAreJudgedApart(t *testing.T) {
	l := newLab(t, rules.Options{})
	for round := range uint16(4) {
		legs := []*line{l.via(1, false, round > 0), l.via(2, false, round > 0)}
		l.wait(time.Millisecond)
		for _, leg := range legs {
			if round > 0 {
				leg.send(again(publish(round, "on")))
				leg.receive(puback(round))
			}
			leg.send(publish(round+1, "on"))
		}
		l.wait(2 * time.Second)
		for _, leg := range legs {
			leg.hangUp()
		}
	}
	assert.Empty(t, l.verdicts())
}

func TestForgettingTheOtherAddressMakesNothingCertain(t *testing.T) {
	l := newLab(t, rules.Options{Limits: rules.Limits{Sessions: 2}})
	c := l.via(1, false, false)
	c.send(publish(7, "open"))
	c.hangUp()
	l.via(2, true, false).hangUp()
	for _, id := range []string{"a", "b", "c"} {
		l.connect(decode.V311, id, true, false).hangUp()
	}

	l.via(1, false, true).renumber()

	assert.NotContains(t, l.verdicts(), "resend-new-id certain flag")
}

func TestRefusedClientsDoNotPushOutWhatIsKnownOfAnAcceptedOne(t *testing.T) {
	l := newLab(t, rules.Options{Limits: rules.Limits{Sessions: 2}})
	c := l.via(1, true, false)
	c.send(publish(50_000, "a"), publish(300, "b"))
	c.receive(puback(50_000), puback(300))
	c.hangUp()
	for _, id := range []string{"a", "b", "c"} {
		c = l.open(decode.V311)
		c.send(connect(id, true))
		c.receive(encode.Packet{Type: decode.Connack, Code: 5})
		c.hangUp()
	}

	l.via(1, true, false).send(publish(301, "on"), again(publish(302, "on")))

	assert.Equal(t, []string{"dup-without-original certain flag"}, l.verdicts())
}
