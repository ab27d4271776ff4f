package proxy

import (
	"bufio"
	"bytes"
	"crypto/sha1"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/mqttwarden/mqttwarden/internal/wire/websocket"
)

const (
	defaultPath = "/mqtt"
	// acceptGUID is fixed by RFC 6455.
	acceptGUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
)

type headParser func([]byte) (websocket.Handshake, int, error)

// readHead reads on from data to the end of an HTTP head, and returns it and the bytes behind it.
func readHead(from io.Reader, data []byte, parse headParser) (h websocket.Handshake, head *bufio.Reader, rest []byte, err error) {
	for seen := 0; ; {
		if worthParsing(data, seen) {
			if h, size, err := parse(data); err != nil || size > 0 {
				return h, bufio.NewReader(bytes.NewReader(data[:size])), data[size:], err
			}
		}
		seen, data = len(data), slices.Grow(data, handshakeRead)
		n, err := from.Read(data[seen:cap(data)])
		if data = data[:seen+n]; n == 0 && err != nil {
			return h, nil, nil, err
		}
	}
}

// worthParsing keeps a long head that comes byte by byte from being parsed anew for each.
func worthParsing(data []byte, seen int) bool {
	tail := data[max(seen-2, 0):]
	return seen < handshakeRead || len(data) >= websocket.MaxHandshake ||
		bytes.Contains(tail, []byte("\n\r\n")) || bytes.Contains(tail, []byte("\n\n"))
}

func acceptKey(key string) string {
	sum := sha1.Sum([]byte(key + acceptGUID))
	return base64.StdEncoding.EncodeToString(sum[:])
}

// acceptUpgrade answers a client's request, which starts with first. No error quotes the request,
// which may hold a token.
func acceptUpgrade(under duplex, first []byte, path string, headers []string) (*wsConn, *upgradeRequest, error) {
	reject := func(status int, reason string) (*wsConn, *upgradeRequest, error) {
		_, _ = fmt.Fprintf(under, "HTTP/1.1 %d %s\r\nConnection: close\r\nSec-WebSocket-Version: 13\r\n"+
			"Content-Type: text/plain\r\nContent-Length: %d\r\n\r\n%s\n", status, http.StatusText(status), len(reason)+1, reason)
		return nil, nil, errors.New(reason)
	}
	offer, head, rest, err := readHead(under, first, websocket.ParseRequest)
	if errors.Is(err, websocket.ErrNotHTTP) || errors.Is(err, websocket.ErrTooLarge) {
		return reject(http.StatusBadRequest, err.Error())
	} else if err != nil {
		return nil, nil, err
	}
	request, err := http.ReadRequest(head)
	path, _, _ = strings.Cut(path, "?")
	switch {
	case err != nil:
		return reject(http.StatusBadRequest, "the HTTP request is malformed")
	case path != "" && request.URL.EscapedPath() != path:
		return reject(http.StatusNotFound, "the request is not for the listener's path")
	case !offer.Upgrade || request.Header.Get("Sec-WebSocket-Version") != "13":
		return reject(http.StatusUpgradeRequired, "this port serves MQTT over WebSocket version 13")
	case request.Header.Get("Sec-WebSocket-Key") == "":
		return reject(http.StatusBadRequest, "the request has no Sec-WebSocket-Key")
	}
	asked := newUpgradeRequest(request, chooseSubprotocol(offer.Protocols), headers)
	answer := "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n" +
		"Sec-WebSocket-Accept: " + acceptKey(request.Header.Get("Sec-WebSocket-Key")) + "\r\n"
	if asked.subprotocol != "" {
		answer += "Sec-WebSocket-Protocol: " + asked.subprotocol + "\r\n"
	}
	_, err = io.WriteString(under, answer+"\r\n")
	return &wsConn{wsWriter: wsWriter{under: under}, unread: rest}, asked, err
}

// chooseSubprotocol also accepts a wrong offer. The engine reports it, and the policy decides whether to
// kill.
func chooseSubprotocol(offered []string) string {
	for _, name := range []string{websocket.Subprotocol, websocket.SubprotocolV31} {
		if slices.Contains(offered, name) {
			return name
		}
	}
	if len(offered) > 0 {
		return offered[0]
	}
	return ""
}
