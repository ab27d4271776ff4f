package sink

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
)

var webhookScheme = scheme{
	protocol:     webhookProtocol,
	keys:         []string{"token_file", "token_env", "token_header", "username", "password_file", "password_env", "headers", "framing"},
	parseAddress: parseHTTPAddress,
	check:        func(t *target) error { return checkChoice("framing", t.Framing, webhookFramings) },
	open:         openWebhook,
}

var webhookFramings = []string{"array", "newline", "single"}

// webhookTransport posts events to any URL, and takes a status of 2xx as their delivery.
type webhookTransport struct{ *httpClient }

func openWebhook(t *target) (transport, error) {
	client, err := newHTTPClient(t, "Bearer")
	if err != nil {
		return nil, err
	}
	// Many services put their secret in the path or the query.
	client.hideIfLong(strings.Split(t.address.EscapedPath(), "/")...)
	client.hideIfLong(strings.FieldsFunc(t.address.Path, func(r rune) bool { return strings.ContainsRune("/?&;=", r) })...)
	client.hideQuery(t.address.RawQuery)
	client.hideExactly(t.secretPort)
	// A query behind a mistyped "?" has become a part of the path.
	if at := misplacedQuery.FindStringIndex(t.address.Path); at != nil {
		client.hideQuery(t.address.Path[at[0]+1:])
	}
	return &webhookTransport{client}, nil
}

func (w *webhookTransport) send(ctx context.Context, events []*format.Event) attempt {
	return postOrSplit(events, func(events []*format.Event) attempt {
		var later []*format.Event
		if w.Framing == "single" {
			later = events[1:]
		}
		contentType, body := w.body(events[:len(events)-len(later)])
		_, err := w.request(ctx, http.MethodPost, &w.address, contentType, body)
		switch status := statusOf(err); {
		case err == nil:
			return attempt{retry: later}
		case status != http.StatusBadRequest && status != http.StatusUnprocessableEntity:
			return failed(events, err)
		case w.Framing == "single":
			return attempt{retry: later, refused: events[:1], refusal: err}
		default:
			return failed(events, fmt.Errorf("%w: %w", errBadEvent, err))
		}
	})
}

func (w *webhookTransport) body(events []*format.Event) (contentType string, body []byte) {
	for _, event := range events {
		body = append(w.encoder.Append(body, event), '\n')
	}
	switch {
	case !w.Format.IsJSON():
		return "text/plain; charset=utf-8", body
	case w.Framing == "newline":
		return "application/x-ndjson", body
	case w.Framing == "single":
		return "application/json", body
	default:
		// An event holds no line break of its own.
		return "application/json", []byte("[" + strings.ReplaceAll(string(body[:len(body)-1]), "\n", ",") + "]")
	}
}
