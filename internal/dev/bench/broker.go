package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"net"
	"sync"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// serveBroker acknowledges what arrives, until the listener closes.
func serveBroker(listener net.Listener, work workload) {
	// sessions is keyed by the whole CONNECT, in which only the client identifier varies.
	var sessions sync.Map
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go acknowledge(conn, work, &sessions)
	}
}

// acknowledge answers all that one read brought with one write. On any trouble it closes the
// connection, which the device reports.
func acknowledge(conn net.Conn, work workload, sessions *sync.Map) {
	defer func() { _ = conn.Close() }()
	const overhead = 64
	reader := bufio.NewReaderSize(conn, work.window*(work.payload+overhead))
	var packet, replies []byte
	var owed []uint16
	for {
		var err error
		if packet, err = testbed.ReadPacket(reader, packet); err != nil {
			return
		}
		switch decode.Type(packet[0] >> 4) {
		case decode.Connect:
			if work.flood != nil && !bytes.Contains(packet, []byte(devicePrefix)) {
				work.flood.serve(conn, reader)
				return
			}
			replies = append(replies, connack...)
			if work.lasting {
				if _, present := sessions.LoadOrStore(string(packet), true); present {
					replies[connackFlags] = 1
				}
			}
		case decode.Publish:
			owed = append(owed, binary.BigEndian.Uint16(packet[len(packet)-work.payload-2:]))
			if len(owed) > work.withheld {
				replies, owed = appendAck(replies, owed[0]), owed[1:]
			}
		default:
			return
		}
		if reader.Buffered() == 0 && len(replies) > 0 {
			if _, err := conn.Write(replies); err != nil {
				return
			}
			replies = replies[:0]
		}
	}
}
