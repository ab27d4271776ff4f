package websocket

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"
)

// MaxHandshake bounds the head of an upgrade request or response.
const MaxHandshake = 64 << 10

// The subprotocols that carry MQTT: that of 3.1.1 and 5.0, and that of 3.1.
const (
	Subprotocol    = "mqtt"
	SubprotocolV31 = "mqttv3.1"
)

// The ways in which a handshake cannot be read.
var (
	ErrNotHTTP  = errors.New("not an HTTP GET request or response")
	ErrTooLarge = errors.New("the HTTP head is larger than 64 KiB")
)

// Handshake is the head of an upgrade request or of its response.
type Handshake struct {
	// Status is the response's code, and 0 in a request.
	Status int
	// Upgrade says that a request asks for WebSocket, or that a response grants it.
	Upgrade bool
	// Protocols lists what a request offers or a response chose.
	Protocols []string
}

// ParseRequest reads a request's head from the start of data. Its size is 0 if data ends too soon.
func ParseRequest(data []byte) (h Handshake, size int, err error) { return parse(data, "GET ") }

// ParseResponse reads a response's head from the start of data. Its size is 0 if data ends too soon.
func ParseResponse(data []byte) (h Handshake, size int, err error) {
	const prefix = "HTTP/1."
	if h, size, err = parse(data, prefix); size == 0 {
		return h, 0, err
	}
	_, status, _ := bytes.Cut(data[:size], []byte(" "))
	if h.Status, err = strconv.Atoi(string(status[:min(len(status), 3)])); err != nil {
		return Handshake{}, 0, ErrNotHTTP
	}
	h.Upgrade = h.Status == 101 && h.Upgrade
	return h, size, nil
}

// NamesMQTT reports whether Protocols has "mqtt", or the "mqttv3.1" of MQTT 3.1.
func (h *Handshake) NamesMQTT() bool {
	return h.NamesStandard() || slices.Contains(h.Protocols, SubprotocolV31)
}

// NamesStandard reports whether Protocols has "mqtt", as MQTT 3.1.1 and 5.0 demand. The engine
// excuses MQTT 3.1, so a handshake that lacks it is a rules.WrongSubprotocol.
func (h *Handshake) NamesStandard() bool { return slices.Contains(h.Protocols, Subprotocol) }

func parse(data []byte, prefix string) (h Handshake, size int, err error) {
	if n := min(len(data), len(prefix)); string(data[:n]) != prefix[:n] {
		return h, 0, ErrNotHTTP
	}
	if size = headSize(data[:min(len(data), MaxHandshake)]); size == 0 {
		if len(data) >= MaxHandshake {
			err = ErrTooLarge
		}
		return h, 0, err
	}
	for line := range strings.Lines(string(data[:size])) {
		name, value, _ := strings.Cut(line, ":")
		switch strings.ToLower(name) {
		case "upgrade":
			h.Upgrade = h.Upgrade || slices.Contains(tokens(strings.ToLower(value)), "websocket")
		case "sec-websocket-protocol":
			h.Protocols = append(h.Protocols, tokens(value)...)
		}
	}
	return h, size, nil
}

// headSize finds the first empty line. Like most servers it accepts a bare line feed.
func headSize(data []byte) int {
	size := 0
	for line := range bytes.Lines(data) {
		size += len(line)
		if string(line) == "\r\n" || string(line) == "\n" {
			return size
		}
	}
	return 0
}

func tokens(list string) []string {
	var out []string
	for token := range strings.SplitSeq(list, ",") {
		if token = strings.TrimSpace(token); token != "" {
			out = append(out, token)
		}
	}
	return out
}
