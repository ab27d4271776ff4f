package proxy

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"

	"github.com/mqttwarden/mqttwarden/internal/wire/websocket"
)

// requestUpgrade opens a WebSocket to a broker. client is nil unless the device speaks WebSocket too.
// named says that its request was addressed to this broker.
func requestUpgrade(under duplex, to endpoint, client *upgradeRequest, named bool) (*wsConn, error) {
	if client == nil {
		client = &upgradeRequest{}
	}
	host, target := client.addressTo(to, named)
	offer := websocket.Subprotocol
	if client.subprotocol == websocket.SubprotocolV31 {
		offer += ", " + websocket.SubprotocolV31
	}
	var nonce [16]byte
	_, _ = rand.Read(nonce[:]) // never fails
	key := base64.StdEncoding.EncodeToString(nonce[:])
	request := bytes.NewBuffer(fmt.Appendf(nil, "GET %s HTTP/1.1\r\nHost: %s\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"+
		"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: %s\r\nSec-WebSocket-Protocol: %s\r\n",
		target, host, key, offer))
	_ = client.header.Write(request) // a buffer takes everything
	request.WriteString("\r\n")
	if _, err := request.WriteTo(under); err != nil {
		return nil, err
	}
	return readAnswer(under, key, client, target != to.path || host != to.hostHeader())
}

// upgradeDenied is a broker's refusal of what one device has asked for, which is no outage.
type upgradeDenied struct{ status int }

func (d *upgradeDenied) Error() string {
	return fmt.Sprintf("the broker answered with HTTP status %d", d.status)
}

func (d *upgradeDenied) unauthorized() bool {
	return d.status == http.StatusUnauthorized || d.status == http.StatusForbidden
}

// refusal returns an upgradeDenied for a status that this device may have caused, by its credentials, its
// headers or its URL. Any other status is a failure of the broker, since every device would get it.
func (r *upgradeRequest) refusal(status int, ownURL bool) error {
	denial, fromDevice := &upgradeDenied{status}, r.target != ""
	switch status {
	case http.StatusUnauthorized, http.StatusForbidden:
		return denial
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusRequestHeaderFieldsTooLarge:
		if fromDevice {
			return denial
		}
	case http.StatusRequestTimeout, http.StatusTooManyRequests:
	default:
		if fromDevice && ownURL && status < http.StatusInternalServerError {
			return denial
		}
	}
	return fmt.Errorf("%s and no upgrade; check the URL's path", denial.Error())
}

func readAnswer(under duplex, key string, client *upgradeRequest, ownURL bool) (*wsConn, error) {
	answer, head, rest, err := readHead(under, nil, websocket.ParseResponse)
	if err != nil {
		return nil, err
	}
	if !answer.Upgrade {
		return nil, client.refusal(answer.Status, ownURL)
	}
	response, err := http.ReadResponse(head, nil)
	if err != nil {
		return nil, errors.New("the broker's answer is malformed")
	}
	_ = response.Body.Close()
	if response.Header.Get("Sec-WebSocket-Accept") != acceptKey(key) {
		return nil, errors.New("the broker's Sec-WebSocket-Accept is wrong")
	}
	right := answer.NamesStandard() || client.subprotocol == websocket.SubprotocolV31 && answer.NamesMQTT()
	return &wsConn{wsWriter: wsWriter{under: under, towardsBroker: true}, unread: rest, wrongSubprotocol: !right}, nil
}
