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
	// again holds the events to send once more: after a pause if there is an err, else at once.
	again []*format.Event
	err   error
	// pause is the least wait that the receiver asked for.
	pause time.Duration
	// refused holds the events that the receiver will never take, and refusal says why of the first.
	refused []*format.Event
	refusal error
	// receipt holds the events that were accepted, and are still to be acknowledged.
	receipt *receipt
}

// failed is the attempt that delivered all of the events if err is nil, and otherwise none.
func failed(events []*format.Event, err error) attempt {
	if err == nil {
		return attempt{}
	}
	a := attempt{again: events, err: err}
	if status, ok := errors.AsType[*statusError](err); ok {
		a.pause = status.retryAfter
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
		a.err = e.explain(a.err)
	}
	return a
}

// explain adds the next step to the errors that have a usual one.
func (e *endpoint) explain(err error) error {
	switch {
	case errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("no answer within %s: %w", e.Timeout, err)
	case errors.Is(err, syscall.ECONNREFUSED) && e.is("syslog"):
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
