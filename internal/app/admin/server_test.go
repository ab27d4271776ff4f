package admin

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// slowListener stands still between accepting a connection and returning it.
type slowListener struct {
	net.Listener
	accepted chan struct{}
}

func (l slowListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		close(l.accepted)
		time.Sleep(50 * time.Millisecond)
	}
	return conn, err
}

func TestLeaveAnswersAConnectionThatItHasJustAccepted(t *testing.T) {
	listener := slowListener{testbed.Local.Listen(t, "127.0.0.1:0"), make(chan struct{})}
	server, err := newServer(listener, nil, zerolog.Nop())
	require.NoError(t, err)
	conn := testbed.Local.Dial(t, listener.Addr().String())
	_, err = io.WriteString(conn, "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
	require.NoError(t, err)
	server.Serve(newBusyNode())
	<-listener.accepted
	server.Leave()

	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	assert.Equal(t, http.StatusOK, response.StatusCode)
	assert.NoError(t, response.Body.Close())
}
