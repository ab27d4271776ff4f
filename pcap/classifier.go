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

// decision is the result of a test on bytes of which more may come.
type decision uint8

const (
	no decision = iota
	yes
	needMore
)

func (o *classifier) handle(e event) stream {
	o.held.push(o.env.held, e)
	// A flush comes from a mere silence too, so only the close ends the wait for a first byte.
	var next stream
	final, decided := e.kind == closeEvent || o.held.full(o.env.held), false
	if o.flushed = o.flushed || e.kind == flushEvent; final || o.search.left > 0 {
		o.search.spend(o.held.size / 16)
		next, decided = o.decide(final)
	}
	if !decided {
		o.held.copyBorrowed()
		return o
	}
	return o.held.replay(o.env.held, next)
}

func (o *classifier) decide(final bool) (next stream, decided bool) {
	if !o.hasRoles {
		first := slices.IndexFunc(o.held.events, func(e event) bool { return e.kind == dataEvent || e.kind == gapEvent })
		if first < 0 {
			return nil, final
		}
		o.client = o.held.events[first].from
	}
	request, reply := runOf(o.held.events, o.client, final), runOf(o.held.events, o.client^1, final)
	if len(request.data) == 0 {
		return o.silentClient(&request, &reply, final)
	}
	switch o.takeProxyHeader(&request) {
	case yes:
		return o.decide(final)
	case needMore:
		return nil, false
	case no:
	}
	for _, try := range []func(request, reply *byteRun) (stream, decision){o.tryTLS, o.tryHTTP, o.tryConnect} {
		if next, result := try(&request, &reply); result != no {
			return next, result == yes
		}
	}
	switch {
	case !o.fromStart, request.gapFollows, !request.ended && !reply.ended && o.mayStartCarrier(request.data):
		return o.midStream(), true
	case o.expectsMQTT():
		return openMQTT(o.flowInfo, false), true
	}
	return &detector{flowInfo: o.flowInfo}, true
}

// mayStartCarrier reports whether more bytes could have made these an upgrade or a PROXY header.
func (o *classifier) mayStartCarrier(data []byte) bool {
	if _, size, err := websocket.ParseRequest(data); err == nil && size == 0 {
		return o.carriers&overWebSocket == 0
	}
	_, size, err := proxyheader.Parse(data)
	return o.carriers == 0 && err == nil && size == 0
}

func (o *classifier) midStream() stream {
	o.fromStart = false
	return &detector{flowInfo: o.flowInfo}
}

func (o *classifier) silentClient(request, reply *byteRun, final bool) (next stream, decided bool) {
	switch {
	case request.gapFollows:
		return o.midStream(), true
	case !final && len(reply.data) <= maxServerFirst:
		return nil, false
	case len(reply.data) == 0:
		return nil, true
	case o.carriers&overTLS != 0:
		return o.midStream(), true // The client's records may have stayed shut.
	case o.expectsMQTT() && decode.Type(reply.data[0]>>4) == decode.Connack:
		return openMQTT(o.flowInfo, false), true
	}
	o.countOther(reply.data)
	return nil, true
}

// markStart notes that the flow has shown its first bytes, and so its roles.
func (o *classifier) markStart() {
	o.startGuessed = o.startGuessed || !o.fromStart
	o.hasRoles, o.fromStart = true, true
}

func (o *classifier) takeProxyHeader(request *byteRun) decision {
	if o.carriers != 0 || o.proxyHeaders == maxProxyHeaders {
		return no
	}
	header, size, err := proxyheader.Parse(request.data)
	switch {
	case err != nil, size == 0 && request.final:
		return no
	case size == 0:
		return needMore
	}
	o.markStart()
	o.proxyHeaders++
	o.proxiedClient, o.subject = header.Source, header.Subject()
	o.held.consume(o.env.held, o.client, size)
	return yes
}

func (o *classifier) tryTLS(request, _ *byteRun) (stream, decision) {
	data := request.data
	switch {
	case o.carriers != 0, data[0] != recordHandshake, len(data) > 1 && data[1] != 3:
		return nil, no
	case len(data) <= recordHeader && !request.final:
		return nil, needMore
	case len(data) == 1, !o.fromStart && (len(data) <= recordHeader || data[recordHeader] != clientHello):
		return nil, no
	}
	o.markStart()
	return newTLS(o.flowInfo), yes
}

func (o *classifier) tryHTTP(request, reply *byteRun) (stream, decision) {
	if o.carriers&overWebSocket != 0 {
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
		if o.fromStart && o.carriers == 0 && o.expectsMQTT() {
			return openMQTT(o.flowInfo, false), yes
		}
		o.countOther(request.data)
		return nil, yes
	}
	if answerSize == 0 {
		answerSize = len(reply.data)
	}
	o.markStart()
	o.startGuessed = o.startGuessed && !answer.Upgrade
	at := o.held.events[0].at
	o.held.consume(o.env.held, o.client, offerSize)
	o.held.consume(o.env.held, o.client^1, answerSize)
	return upgrade(o.flowInfo, at, &offer, &answer), yes
}

// tryConnect knows a CONNECT on any port, also a faulty one: by its protocol name, by being
// readable under another name, or by the CONNACK that answers it.
func (o *classifier) tryConnect(request, reply *byteRun) (stream, decision) {
	const longestStart = 13
	data := request.data
	if decode.Type(data[0]>>4) != decode.Connect {
		return nil, no
	}
	found := startsWithConnect(data)
	if !found && o.fromStart {
		name := bytes.ToUpper(afterLength(data)[:min(len(afterLength(data)), 6)])
		found = o.expectsMQTT() || bytes.HasSuffix(name, []byte("MQTT")) || bytes.HasSuffix(name, []byte("MQIS")) ||
			startsWithWhole(decode.Connect, data) || startsWithWhole(decode.Connack, reply.data)
	}
	switch {
	case found:
		clientID, result := readClientID(data)
		if result == needMore && !request.final && !o.flushed && len(reply.data) == 0 {
			return nil, needMore
		}
		o.markStart()
		m := openMQTT(o.flowInfo, false)
		if m.inference.readConnectVersion(data); result == yes {
			m.findLeg(clientID, o.held.events[0].at.time)
		}
		return m, yes
	case len(data) < longestStart && !request.final:
		return nil, needMore
	case o.fromStart && !reply.final && len(reply.data) < maxServerFirst && (len(reply.data) == 0 || decode.Type(reply.data[0]>>4) == decode.Connack):
		return nil, needMore
	}
	return nil, no
}

// readClientID reads the CONNECT that data starts with.
func readClientID(data []byte) (string, decision) {
	var decoder decode.Decoder
	defer decoder.Reset()
	var p decode.Packet
	switch _, event := decoder.Next(data, &p); {
	case event == decode.NeedMore:
		return "", needMore
	case event != decode.Done || !p.Readable():
		return "", no
	}
	return string(p.Connect.ClientID), yes
}

// after returns what follows a header, or nothing if data ends inside it.
func after(data []byte, size int) []byte { return data[min(size, len(data)):] }

// afterLength returns what follows a packet's fixed header.
func afterLength(packet []byte) []byte {
	size := 2
	for size <= min(len(packet), 5) && packet[size-1]&0x80 != 0 {
		size++
	}
	return after(packet, size)
}

// startsWithConnect reports whether data starts with a CONNECT that has a proper protocol name.
func startsWithConnect(data []byte) bool {
	if len(data) == 0 || decode.Type(data[0]>>4) != decode.Connect {
		return false
	}
	body := afterLength(data)
	return bytes.HasPrefix(body, []byte("\x00\x04MQTT")) || bytes.HasPrefix(body, []byte("\x00\x06MQIsdp"))
}

// startsWithWhole reports whether data starts with a readable packet of a type.
func startsWithWhole(kind decode.Type, data []byte) bool {
	if len(data) == 0 || data[0] != byte(kind)<<4 {
		return false
	}
	var decoder decode.Decoder
	defer decoder.Reset()
	var p decode.Packet
	_, event := decoder.Next(data, &p)
	return event == decode.Done && p.Readable() && p.AckFlags <= 1
}
