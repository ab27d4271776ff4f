package main

import (
	"net"
	"net/url"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"

	"github.com/mqttwarden/mqttwarden/internal/wire/websocket"
)

// framed is a device's MQTT stream inside WebSocket.
type framed struct {
	net.Conn
	unread []byte
}

func (d *device) upgrade() error {
	// The proxy sends nothing behind its answer, so no bytes are left over.
	_, _, err := ws.Dialer{Protocols: []string{websocket.Subprotocol}}.Upgrade(d.conn, &url.URL{Host: d.lane.addr, Path: "/mqtt"})
	d.conn = &framed{Conn: d.conn}
	return err
}

func (f *framed) Read(p []byte) (n int, err error) {
	if len(f.unread) == 0 {
		f.unread, err = wsutil.ReadServerBinary(f.Conn)
	}
	n = copy(p, f.unread)
	f.unread = f.unread[n:]
	return n, err
}

func (f *framed) Write(p []byte) (int, error) {
	if _, err := f.Conn.Write(websocket.Frame(ws.OpBinary, true, new(ws.NewMask()), p)); err != nil {
		return 0, err
	}
	return len(p), nil
}
