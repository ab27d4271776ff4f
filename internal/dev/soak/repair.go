package main

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// copyComplete sends a message again that the broker has acknowledged. The proxy must answer it. Had the copy
// passed, the broker would read it in place of what follows.
func (d *device) copyComplete() {
	d.connect(passing)
	d.subscribe()
	message := d.message(rules.Client, 1, d.random.IntN(100<<10))
	d.send(rules.Client, message)
	d.acknowledge(rules.Client, message)
	message.ID = d.nextID(rules.Client)
	d.sendToProxy(rules.Client, message)
	d.expectFromProxy(rules.Client, encode.Packet{Type: decode.Puback, ID: message.ID})
	d.exchange()
	d.disconnect()
}

// copyUnreleased sends a message again in place of its PUBREL. The proxy must finish both exchanges.
func (d *device) copyUnreleased() {
	d.connect(passing)
	d.subscribe()
	message := d.message(rules.Client, 2, d.random.IntN(100<<10))
	first := message.ID
	d.send(rules.Client, message)
	d.send(rules.Broker, encode.Packet{Type: decode.Pubrec, ID: first})
	message.ID, message.Dup = d.nextID(rules.Client), true
	d.sendToProxy(rules.Client, message)
	d.expectFromProxy(rules.Broker, encode.Packet{Type: decode.Pubrel, ID: first})
	d.sendToProxy(rules.Broker, encode.Packet{Type: decode.Pubcomp, ID: first})
	d.expectFromProxy(rules.Client, encode.Packet{Type: decode.Pubrec, ID: message.ID})
	d.sendToProxy(rules.Client, encode.Packet{Type: decode.Pubrel, ID: message.ID})
	d.expectFromProxy(rules.Client, encode.Packet{Type: decode.Pubcomp, ID: message.ID})
	d.exchange()
	d.disconnect()
}

func (d *device) sendToProxy(from rules.Side, p encode.Packet) {
	if d.err == nil {
		d.err = d.write(d.from(from, d.bytes(p)))
	}
}

func (d *device) expectFromProxy(at rules.Side, p encode.Packet) {
	if d.err == nil {
		d.err = d.receive(transfer{from: at.Peer(), data: d.bytes(p)})
	}
}
