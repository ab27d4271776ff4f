package pcap

import (
	"bytes"
	"slices"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/proxyheader"
	"github.com/mqttwarden/mqttwarden/internal/wire/websocket"
)

// maxServerFirst bounds what a server may say before its client, on a port not known for MQTT.
const maxServerFirst = 4 << 10

// maxProxyHeaders bounds a chain of load balancers that each add one.
const maxProxyHeaders = 4

// classifier finds out from the client's first bytes what a flow, or the inside of a layer, carries.
type classifier struct {
	flowInfo
	held queue
	// proxyHeaders counts those that were taken off, and flushed says that a flushEvent has come.
	proxyHeaders int
	flushed      bool
}

func (c *classifier) handle(e event) stream {
	c.held.push(c.env.held, e)
	// A silent connection is flushed too, and may still send its first byte. So only the close ends the
	// wait.
	var next stream
	final, decided := e.kind == closeEvent || c.held.full(c.env.held), false
	if c.flushed = c.flushed || e.kind == flushEvent; final || c.search.left > 0 {
		c.search.spend(c.held.size / 16)
		next, decided = c.decide(final)
	}
	if !decided {
		c.held.copyBorrowed()
		return c
	}
	return c.held.replay(c.env.held, next)
}

func (c *classifier) decide(final bool) (next stream, decided bool) {
	if !c.hasRoles {
		first := slices.IndexFunc(c.held.events, func(e event) bool { return e.kind == dataEvent || e.kind == gapEvent })
		if first < 0 {
			return nil, final
		}
		c.client = c.held.events[first].from
	}
	request, reply := runOf(c.held.events, c.client, final), runOf(c.held.events, c.client^1, final)
	if len(request.data) == 0 {
		return c.silentClient(&request, &reply, final)
	}
	switch c.takeProxyHeader(&request) {
	case yes:
		return c.decide(final)
	case needMore:
		return nil, false
	case no:
	}
	for _, try := range []func(request, reply *byteRun) (stream, decision){c.tryTLS, c.tryHTTP, c.tryConnect} {
		if next, result := try(&request, &reply); result != no {
			return next, result == yes
		}
	}
	switch {
	case !c.fromStart, request.gapFollows, !request.ended && !reply.ended && c.mayStartCarrier(request.data):
		return c.midStream(), true
	case c.expectsMQTT():
		return openMQTT(c.flowInfo, false), true
	}
	return &detector{flowInfo: c.flowInfo}, true
}

// mayStartCarrier reports whether more bytes could have made these an upgrade or a PROXY header.
func (c *classifier) mayStartCarrier(data []byte) bool {
	if _, size, err := websocket.ParseRequest(data); err == nil && size == 0 {
		return c.carriers&overWebSocket == 0
	}
	_, size, err := proxyheader.Parse(data)
	return c.carriers == 0 && err == nil && size == 0
}

func (c *classifier) midStream() stream {
	c.fromStart = false
	return &detector{flowInfo: c.flowInfo}
}

func (c *classifier) silentClient(request, reply *byteRun, final bool) (next stream, decided bool) {
	switch {
	case request.gapFollows:
		return c.midStream(), true
	case !final && len(reply.data) <= maxServerFirst:
		return nil, false
	case len(reply.data) == 0:
		return nil, true
	case c.carriers&overTLS != 0:
		return c.midStream(), true // The client's records may not have been decrypted.
	case c.expectsMQTT() && decode.Type(reply.data[0]>>4) == decode.Connack:
		return openMQTT(c.flowInfo, false), true
	}
	c.countOther(reply.data)
	return nil, true
}

// markStart notes that the first bytes are those of an opening, which also shows who the client is.
func (c *classifier) markStart() {
	c.startGuessed = c.startGuessed || !c.fromStart
	c.hasRoles, c.fromStart = true, true
}

func (c *classifier) takeProxyHeader(request *byteRun) decision {
	if c.carriers != 0 || c.proxyHeaders == maxProxyHeaders {
		return no
	}
	header, size, err := proxyheader.Parse(request.data)
	switch {
	case err != nil, size == 0 && request.final:
		return no
	case size == 0:
		return needMore
	}
	c.markStart()
	c.proxyHeaders++
	c.proxiedClient, c.proxiedTLS, c.subject = header.Source, header.TLSVersion != 0, header.Subject()
	c.held.consume(c.env.held, c.client, size)
	return yes
}

func (c *classifier) tryTLS(request, _ *byteRun) (stream, decision) {
	data := request.data
	switch {
	case c.carriers != 0, data[0] != recordHandshake, len(data) > 1 && data[1] != 3:
		return nil, no
	case len(data) <= recordHeader && !request.final:
		return nil, needMore
	case len(data) == 1, !c.fromStart && (len(data) <= recordHeader || data[recordHeader] != clientHello):
		return nil, no
	}
	c.markStart()
	return newTLS(c.flowInfo), yes
}

func (c *classifier) tryHTTP(request, reply *byteRun) (stream, decision) {
	if c.carriers&overWebSocket != 0 {
		return nil, no
	}
	offer, offerSize, err := websocket.ParseRequest(request.data)
	switch {
	case err != nil, offerSize == 0 && request.final:
		return nil, no
	case offerSize == 0:
		return nil, needMore
	}
	answer, answerSize, err := websocket.ParseResponse(reply.data)
	if offer.Upgrade && err == nil && answerSize == 0 && !reply.final {
		return nil, needMore
	}
	if unseen := answerSize == 0 && err == nil && !reply.ended; !offer.Upgrade || !answer.Upgrade && !unseen {
		if c.fromStart && c.carriers == 0 && c.expectsMQTT() {
			return openMQTT(c.flowInfo, false), yes
		}
		c.countOther(request.data)
		return nil, yes
	}
	if answerSize == 0 {
		answerSize = len(reply.data)
	}
	c.markStart()
	c.startGuessed = c.startGuessed && !answer.Upgrade
	at := c.held.events[0].at
	c.held.consume(c.env.held, c.client, offerSize)
	c.held.consume(c.env.held, c.client^1, answerSize)
	return upgrade(c.flowInfo, at, &offer, &answer), yes
}

// tryConnect knows a CONNECT on any port, also a faulty one: by its protocol name, by being
// readable under another name, or by the CONNACK that answers it.
func (c *classifier) tryConnect(request, reply *byteRun) (stream, decision) {
	const longestStart = 13
	data := request.data
	if decode.Type(data[0]>>4) != decode.Connect {
		return nil, no
	}
	found := startsWithConnect(data)
	if !found && c.fromStart {
		name := bytes.ToUpper(afterLength(data)[:min(len(afterLength(data)), 6)])
		found = c.expectsMQTT() || bytes.HasSuffix(name, []byte("MQTT")) || bytes.HasSuffix(name, []byte("MQIS")) ||
			startsWithWhole(decode.Connect, data) || startsWithWhole(decode.Connack, reply.data)
	}
	switch {
	case found:
		clientID, result := readClientID(data)
		if result == needMore && !request.final && !c.flushed && len(reply.data) == 0 {
			return nil, needMore
		}
		c.markStart()
		m := openMQTT(c.flowInfo, false)
		if m.inference.readConnectVersion(data); result == yes {
			m.findLeg(clientID, c.held.events[0].at.time)
		}
		return m, yes
	case len(data) < longestStart && !request.final:
		return nil, needMore
	case c.fromStart && !reply.final && len(reply.data) < maxServerFirst && (len(reply.data) == 0 || decode.Type(reply.data[0]>>4) == decode.Connack):
		return nil, needMore
	}
	return nil, no
}
