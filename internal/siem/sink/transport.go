package sink

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
)

// transport speaks one protocol to one receiver. One goroutine uses it at a time.
type transport interface {
	// send makes one attempt, and returns by the end of ctx.
	send(ctx context.Context, events []*format.Event) attempt
	// close releases the connection or file. A later send opens it again.
	close()
}

// attempt is what became of a batch. The events that it does not list were delivered.
type attempt struct {
	// retry holds the events to send once more: after a pause if there is an err, else at once.
	retry []*format.Event
	err   error
	// retryAfter is the least wait that the receiver asked for.
	retryAfter time.Duration
	// refused holds the events that the receiver will never take, and refusal says why of the first.
	refused []*format.Event
	refusal error
	// receipt holds the events that were accepted, and are still to be acknowledged.
	receipt *receipt
}

// failed returns an attempt that retries all of the events, or a successful one if err is nil.
func failed(events []*format.Event, err error) attempt {
	if err == nil {
		return attempt{}
	}
	a := attempt{retry: events, err: err}
	if status, ok := errors.AsType[*statusError](err); ok {
		a.retryAfter = status.retryAfter
	}
	return a
}

// endpoint is a sink's settings with the transport that they describe.
type endpoint struct {
	*target
	transport transport
}

// try makes one attempt within the sink's timeout.
func (e *endpoint) try(ctx context.Context, events []*format.Event) attempt {
	ctx, cancel := context.WithTimeout(ctx, e.Timeout)
	defer cancel()
	a := e.transport.send(ctx, events)
	if a.err != nil {
		a.err = e.addHint(a.err)
	}
	return a
}

// addHint appends the usual remedy to a common error.
func (e *endpoint) addHint(err error) error {
	switch {
	case errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("no answer within %s: %w", e.Timeout, err)
	case errors.Is(err, syscall.ECONNREFUSED) && e.scheme.protocol == syslogProtocol:
		return fmt.Errorf("%w; check that the receiver listens on this port, and for this protocol", err)
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return fmt.Errorf("%w; set ca to the receiver's CA certificate", err)
	case errors.As(err, new(x509.HostnameError)):
		return fmt.Errorf("%w; set server_name to a name in the receiver's certificate", err)
	case errors.Is(err, http.ErrSchemeMismatch) || strings.Contains(err.Error(), "does not look like a TLS handshake"):
		return fmt.Errorf("%w; the port does not speak TLS", err)
	default:
		return err
	}
}
