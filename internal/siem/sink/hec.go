package sink

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
)

var hecScheme = scheme{
	protocol:          hecProtocol,
	keys:              []string{"token_file", "token_env", "headers", "index", "sourcetype", "ack_timeout"},
	defaultAckTimeout: time.Minute,
	parseAddress:      parseHTTPAddress,
	destination:       func(t *target) (address, index string) { return t.address.String(), t.Index },
	open:              openHEC,
}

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
	channel   *hecChannel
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
	// AckID comes only from a token with indexer acknowledgement. It may be spelt ackID, and be quoted.
	AckID json.Number `json:"ackId"`
}

func openHEC(t *target) (transport, error) {
	client, err := newHTTPClient(t, "Splunk")
	if err != nil {
		return nil, err
	}
	// A load balancer's cookie routes each poll to the collector that accepted the request.
	if client.client.Jar, err = cookiejar.New(nil); err != nil {
		return nil, err
	}
	collector := t.address
	if strings.Trim(collector.Path, "/") == "" {
		collector.Path = "/services/collector/event"
	}
	return &hecTransport{client, &collector, newHECChannel(client, &collector)}, nil
}

func (h *hecTransport) send(ctx context.Context, events []*format.Event) attempt {
	if h.channel.abandoned {
		h.channel = newHECChannel(h.httpClient, h.collector)
	}
	return postOrSplit(events, func(events []*format.Event) attempt {
		body, err := h.body(events)
		if err == nil {
			body, err = h.channel.request(ctx, http.MethodPost, h.collector, "application/json", body)
		}
		if err != nil {
			if status := statusOf(err); status == 0 || status == http.StatusBadGateway || status == http.StatusGatewayTimeout {
				// The request may have been accepted, and its ack would stay in the channel unfetched.
				h.channel.abandon()
			}
			return hecFailure(events, err)
		}
		var answer hecAnswer
		if len(body) > 0 && (json.Unmarshal(body, &answer) != nil || !slices.Contains(hecStored, answer.Code)) {
			return failed(events, fmt.Errorf("the answer is not a collector's receipt: %s", h.quote(string(body))))
		}
		if id, err := strconv.ParseUint(answer.AckID.String(), 10, 64); err == nil {
			return attempt{receipt: &receipt{h.channel, id, events}}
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
	return failed(events, fmt.Errorf("%w: %w", errBadEvent, err))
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
