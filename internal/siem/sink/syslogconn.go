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

// rejectionWait is how long a new connection must stay open before we write to it. A receiver that
// rejects a client certificate in TLS 1.3, or our address, accepts the connection and then closes it.
const rejectionWait = 100 * time.Millisecond

// certRejectionWait replaces it if the receiver asked for a certificate and we have none.
const certRejectionWait = time.Second

// syslogConn is a connection to a syslog receiver. Syslog has no acknowledgement, so delivery is
// judged by the other signs: a close, an ICMP error, and what the receiver's TCP has acknowledged.
type syslogConn struct {
	// stream is the socket, or TLS over it.
	stream, socket net.Conn
	// ended is closed once err says why the connection ended.
	ended chan struct{}
	err   error
}

func dialSyslog(ctx context.Context, t *target, config *tls.Config) (*syslogConn, error) {
	network := "tcp"
	if t.scheme.udp {
		network = "udp"
	}
	socket, err := new(net.Dialer).DialContext(ctx, network, t.address.Host)
	if err != nil {
		return nil, err
	}
	c := &syslogConn{stream: socket, socket: socket, ended: make(chan struct{})}
	wait := rejectionWait
	if config != nil {
		if wait, err = c.startTLS(ctx, config.Clone(), t.address.Hostname()); err != nil {
			_ = socket.Close()
			return nil, fmt.Errorf("TLS handshake: %w", err)
		}
	}
	go c.readUntilClosed()
	if network == "tcp" {
		if err := c.watchFor(ctx, wait); err != nil {
			c.close()
			return nil, err
		}
	}
	return c, nil
}

// startTLS starts TLS, and returns how long to watch for a rejection.
func (c *syslogConn) startTLS(ctx context.Context, config *tls.Config, host string) (time.Duration, error) {
	wait := rejectionWait
	config.ServerName = cmp.Or(config.ServerName, host)
	if config.GetClientCertificate == nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			wait = certRejectionWait
			return &tls.Certificate{}, nil
		}
	}
	secured := tls.Client(c.socket, config)
	c.stream = secured
	err := secured.HandshakeContext(ctx)
	return wait, err
}

func (c *syslogConn) readUntilClosed() {
	_, err := io.Copy(io.Discard, struct{ io.Reader }{c.stream})
	c.err = cmp.Or(err, errors.New("the receiver closed the connection"))
	close(c.ended)
}

func (c *syslogConn) broken() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}

// watchFor waits, and returns an error if the connection or ctx ends meanwhile.
func (c *syslogConn) watchFor(ctx context.Context, wait time.Duration) error {
	select {
	case <-c.ended:
		return c.err
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(wait):
		return nil
	}
}

func (c *syslogConn) write(ctx context.Context, frames [][]byte) error {
	defer context.AfterFunc(ctx, func() { _ = c.socket.SetWriteDeadline(time.Now()) })()
	for _, frame := range frames {
		if _, err := c.stream.Write(frame); err != nil {
			return err
		}
	}
	tcp, ok := c.socket.(*net.TCPConn)
	if !ok {
		return c.watchFor(ctx, datagramPause)
	}
	for wait := time.Millisecond; unacknowledged(tcp) > 0; wait = min(2*wait, 50*time.Millisecond) {
		if err := c.watchFor(ctx, wait); err != nil && unacknowledged(tcp) > 0 {
			return err
		}
	}
	return nil
}

func (c *syslogConn) close() {
	// TLS would wait 5s to write its close_notify to a receiver that has stopped reading.
	abort := time.AfterFunc(rejectionWait, func() { _ = c.socket.Close() })
	defer abort.Stop()
	_ = c.stream.Close()
	<-c.ended
}
