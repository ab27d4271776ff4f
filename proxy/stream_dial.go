package proxy

import (
	"context"
	"net"

	"github.com/mqttwarden/mqttwarden/rules"
)

// dial reaches a broker and starts its reader. If none answers, it closes the connection.
func (s *stream) dial() bool {
	s.stalled(rules.Broker)
	header, err := s.outgoingHeader()
	if err != nil {
		s.failHandshake("cannot write the PROXY header", withError(err))
		return false
	}
	secure := s.prepareTLS()
	if secure == nil {
		return false
	}
	server, rt := s.server(), s.newRoute()
	for {
		switch rt.next() {
		case stepGiveUp:
			return false
		case stepLookUp:
			s.unlocked(func() { rt.lookedUp(rt.broker().lookUp(server)) })
		case stepDial:
			end, err := s.connect(&rt, header, secure)
			if server.ctx.Err() != nil {
				s.close()
			}
			if s.done {
				return false
			}
			if err != nil {
				rt.failed(err)
				continue
			}
			s.warnIfUnasked(secure, rt.broker())
			rt.succeeded(s.sockets[rules.Broker].Load().localAddr())
			s.startBrokerReader(end)
			return !s.done
		}
	}
}

func (s *stream) startBrokerReader(end duplex) {
	s.ends[rules.Broker], s.request = end, nil
	s.spawn(func() { s.readLoop(rules.Broker) })
	if conn, ok := end.(*wsConn); ok {
		s.attach(conn, rules.Broker)
		if conn.wrongSubprotocol {
			s.carrierFault(rules.Broker, rules.WrongSubprotocol)
		}
	}
}

func (s *stream) connect(rt *route, header []byte, secure *brokerTLS) (end duplex, err error) {
	ctx, cancel := s.server().clock.withTimeout(s.server().ctx, s.server().limits.DialTimeout)
	defer cancel()
	var conn *net.TCPConn
	s.unlocked(func() { conn, err = dialTCP(ctx, rt) })
	if err != nil {
		return nil, err
	}
	sock := s.adopt(rules.Broker, conn)
	if err = net.ErrClosed; !s.done {
		if s.listener.intercept == Redirect {
			s.noteOutgoing(sock.localAddr(), rt.addr())
		}
		stop := interruptAtEnd(ctx, conn)
		s.unlocked(func() { end, err = s.brokerHandshakes(sock, rt.broker(), header, secure, s.request) })
		if !stop() && err == nil {
			err = context.Cause(ctx)
		}
	}
	if err != nil {
		s.forgetOutgoing()
		_ = conn.Close()
		return nil, err
	}
	return end, nil
}
