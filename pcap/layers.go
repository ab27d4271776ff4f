package pcap

import (
	"github.com/mqttwarden/mqttwarden/internal/capture/tlskeys"
	"github.com/mqttwarden/mqttwarden/rules"
)

// layerEnv is what the layers above TCP share between all connections.
type layerEnv struct {
	tally   *tally
	held    *heldBytes
	brokers brokerSet
	tls     tlsEnv
	mqtt    mqttEnv
	// unmasked is reused for the payload of each WebSocket frame.
	unmasked []byte
}

// tlsEnv is the part of a layerEnv that only TLS uses.
type tlsEnv struct {
	keys *tlskeys.Log
	// trialBytes is how many more bytes may be decrypted under a wrong record number.
	trialBytes int
	plain      []byte
}

// plainBuffer returns room for the content of one record. The next record overwrites it.
func (t *tlsEnv) plainBuffer() []byte {
	if t.plain == nil {
		t.plain = make([]byte, 0, maxRecordBody)
	}
	return t.plain
}

// mqttEnv is the part of a layerEnv that only MQTT uses.
type mqttEnv struct {
	engine     *rules.Engine
	brokerName string
	clock      *captureClock
	// clients holds the latest connections of each client identifier, oldest first.
	clients map[string][]*mqttStream
}

// firstLayer returns the stream that takes the first event of a TCP connection. If its SYN was
// captured, client is the direction of that.
func (env *layerEnv) firstLayer(tcp *tcpState, transport transport, search *searchBudget, client direction, sawSYN bool) stream {
	return &classifier{flowInfo: flowInfo{
		env: env, tcp: tcp, transport: transport, search: search, client: client, hasRoles: sawSYN, fromStart: sawSYN,
	}}
}
