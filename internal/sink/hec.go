package sink

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/mqttwarden/mqttwarden/internal/format"
)

var (
	// hecStored lists the codes of success, two of which warn of a filling queue.
	hecStored = []int{0, 24, 25}
	// hecBadEvent lists the codes that blame an event, and not the token, the index or the channel.
	hecBadEvent = []int{6, 12, 13, 15}
)

// hecTransport posts to Splunk's HTTP Event Collector.
type hecTransport struct {
	*httpClient
	collector *url.URL
}

type hecEnvelope struct {
	Time       json.Number `json:"time"`
	Host       string      `json:"host,omitempty"`
	Source     string      `json:"source"`
	Sourcetype string      `json:"sourcetype"`
	Index      string      `json:"index,omitempty"`
	Event      any         `json:"event"`
}

type hecAnswer struct {
	Code int `json:"code"`
}

func openHEC(t *target) (transport, error) {
	client, err := newHTTPClient(t, "Splunk")
	if err != nil {
		return nil, err
	}
	// A token with indexer acknowledgement refuses a request that names no channel.
	var id [16]byte
	_, _ = rand.Read(id[:])
	client.header.Set("X-Splunk-Request-Channel", fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:]))
	collector := t.where
	if strings.Trim(collector.Path, "/") == "" {
		collector.Path = "/services/collector/event"
	}
	return &hecTransport{client, &collector}, nil
}

func (h *hecTransport) send(ctx context.Context, events []*format.Event) attempt {
	return inPieces(events, func(events []*format.Event) attempt {
		body, err := h.body(events)
		if err == nil {
			body, err = h.request(ctx, http.MethodPost, h.collector, "application/json", body)
		}
		if err != nil {
			return hecFailure(events, err)
		}
		var answer hecAnswer
		if len(body) > 0 && (json.Unmarshal(body, &answer) != nil || !slices.Contains(hecStored, answer.Code)) {
			return failed(events, fmt.Errorf("the answer is not a collector's receipt: %s", h.quote(string(body))))
		}
		return attempt{}
	})
}

func hecFailure(events []*format.Event, err error) attempt {
	var answer hecAnswer
	status, ok := errors.AsType[*statusError](err)
	if !ok || status.code != http.StatusBadRequest || json.Unmarshal(status.body, &answer) != nil || !slices.Contains(hecBadEvent, answer.Code) {
		return failed(events, err)
	}
	// The answer numbers the bad event, but not always from the same base. Halving the request
	// repeats a few events, where trusting the number could drop the wrong one.
	return failed(events, fmt.Errorf("%w: %w", errRefused, err))
}

func (h *hecTransport) body(events []*format.Event) ([]byte, error) {
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	for _, event := range events {
		millis := max(event.Time.UnixMilli(), 0)
		envelope := hecEnvelope{
			Time: json.Number(fmt.Sprintf("%d.%03d", millis/1000, millis%1000)),
			Host: cmp.Or(event.Sensor, h.host), Source: "mqttwarden", Index: h.Index,
			Sourcetype: cmp.Or(h.Sourcetype, "mqttwarden:"+string(h.Format)),
		}
		if line := h.encoder.Append(nil, event); h.Format.IsJSON() {
			envelope.Event = json.RawMessage(line)
		} else {
			envelope.Event = string(line)
		}
		if err := encoder.Encode(envelope); err != nil {
			return nil, err
		}
	}
	return body.Bytes(), nil
}
