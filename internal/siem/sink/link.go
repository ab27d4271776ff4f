package sink

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"time"
)

// greetingPause is how long a new connection is watched before it is trusted. A receiver that
// refuses us, over a client certificate in TLS 1.3 or by its address list, does so after accepting.
const greetingPause = 100 * time.Millisecond

// refusalPause takes its place where a refusal is likely: a certificate was asked for, and we have none.
const refusalPause = time.Second

// link is a connection to a syslog receiver. Syslog has no acknowledgement, so the link takes every
// other sign there is: a close, an ICMP error, and what the receiver's TCP has acknowledged.
type link struct {
	conn, socket net.Conn
	// ended is closed once err says why the connection ended.
	ended chan struct{}
	err   error
}

func dialLink(ctx context.Context, t *target, config *tls.Config) (*link, error) {
	network := "tcp"
	if t.is("udp") {
		network = "udp"
	}
	socket, err := new(net.Dialer).DialContext(ctx, network, t.where.Host)
	if err != nil {
		return nil, err
	}
	l := &link{conn: socket, socket: socket, ended: make(chan struct{})}
	pause := greetingPause
	if config != nil {
		if pause, err = l.secure(ctx, config.Clone(), t.where.Hostname()); err != nil {
			_ = socket.Close()
			return nil, fmt.Errorf("TLS handshake: %w", err)
		}
	}
	go l.watch()
	if network == "tcp" {
		if err := l.linger(ctx, pause); err != nil {
			l.close()
			return nil, err
		}
	}
	return l, nil
}

// secure starts TLS, and returns how long to watch for a refusal.
func (l *link) secure(ctx context.Context, config *tls.Config, host string) (time.Duration, error) {
	pause := greetingPause
	config.ServerName = cmp.Or(config.ServerName, host)
	if config.GetClientCertificate == nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pause = refusalPause
			return &tls.Certificate{}, nil
		}
	}
	secured := tls.Client(l.socket, config)
	l.conn = secured
	err := secured.HandshakeContext(ctx)
	return pause, err
}

func (l *link) watch() {
	_, err := io.Copy(io.Discard, struct{ io.Reader }{l.conn})
	l.err = cmp.Or(err, errors.New("the receiver closed the connection"))
	close(l.ended)
}

func (l *link) broken() bool {
	select {
	case <-l.ended:
		return true
	default:
		return false
	}
}

// linger waits, and returns an error if the connection or ctx ends meanwhile.
func (l *link) linger(ctx context.Context, wait time.Duration) error {
	select {
	case <-l.ended:
		return l.err
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(wait):
		return nil
	}
}

func (l *link) write(ctx context.Context, frames [][]byte) error {
	defer context.AfterFunc(ctx, func() { _ = l.socket.SetWriteDeadline(time.Now()) })()
	for _, frame := range frames {
		if _, err := l.conn.Write(frame); err != nil {
			return err
		}
	}
	stream, ok := l.socket.(*net.TCPConn)
	if !ok {
		return l.linger(ctx, datagramPause)
	}
	for wait := time.Millisecond; unacknowledged(stream) > 0; wait = min(2*wait, 50*time.Millisecond) {
		if err := l.linger(ctx, wait); err != nil && unacknowledged(stream) > 0 {
			return err
		}
	}
	return nil
}

func (l *link) close() {
	// TLS would wait 5s to say goodbye to a receiver that has stopped reading.
	abort := time.AfterFunc(greetingPause, func() { _ = l.socket.Close() })
	defer abort.Stop()
	_ = l.conn.Close()
	<-l.ended
}
