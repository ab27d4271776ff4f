package sink

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
)

var bulkScheme = scheme{
	protocol:      bulkProtocol,
	keys:          []string{"token_file", "token_env", "username", "password_file", "password_env", "headers", "index", "create_index"},
	defaultFormat: format.ECS,
	parseAddress:  parseHTTPAddress,
	check:         checkBulk,
	destination:   func(t *target) (address, index string) { return t.indexURL().String(), "" },
	open:          openBulk,
}

// indexMapping types the fields of all three JSON formats. Left to guess, an index would take a
// first client identifier of "2024-01-01" for a date, and refuse every other one after it.
//
//go:embed bulk_mapping.json
var indexMapping []byte

// indexFaults are the errors of status 400 that blame the index, and not the document.
var indexFaults = []string{"index_closed_exception", "invalid_index_name_exception", "validation_exception"}

// bulkTransport posts to the _bulk API of Elasticsearch or OpenSearch.
type bulkTransport struct {
	*httpClient
	index *url.URL
	// indexReady says that the index needs no creating.
	indexReady bool
}

type bulkItem struct {
	Status int `json:"status"`
	Error  struct {
		Type   string `json:"type"`
		Reason string `json:"reason"`
	} `json:"error"`
}

func checkBulk(t *target) error {
	if !t.Format.IsJSON() {
		return fmt.Errorf("an index takes JSON documents: use format ecs, ocsf or json, not %s", t.Format)
	}
	return nil
}

func openBulk(t *target) (transport, error) {
	client, err := newHTTPClient(t, "ApiKey")
	if err != nil {
		return nil, err
	}
	return &bulkTransport{httpClient: client, index: t.indexURL(), indexReady: !enabled(t.CreateIndex)}, nil
}

// indexURL takes the index from its key, or else from the end of the path.
func (t *target) indexURL() *url.URL {
	path := strings.Trim(strings.TrimSuffix(strings.TrimRight(t.address.Path, "/"), "/_bulk"), "/")
	if t.Index != "" || path == "" {
		path = strings.TrimPrefix(path+"/"+cmp.Or(t.Index, "mqttwarden"), "/")
	}
	return &url.URL{Scheme: t.address.Scheme, Host: t.address.Host, Path: "/" + path}
}

func (b *bulkTransport) send(ctx context.Context, events []*format.Event) attempt {
	if err := b.createIndex(ctx); err != nil {
		return failed(events, err)
	}
	return postOrSplit(events, func(events []*format.Event) attempt {
		var body []byte
		for _, event := range events {
			// With "create" and the finding's id, a repeat is refused and not stored twice.
			body = fmt.Appendf(body, "{\"create\":{\"_id\":%q}}\n", event.ID)
			body = append(b.encoder.Append(body, event), '\n')
		}
		answer, err := b.request(ctx, http.MethodPost, b.index.JoinPath("_bulk"), "application/x-ndjson", body)
		if err != nil {
			// The receiver may restart without the index.
			b.indexReady = !enabled(b.CreateIndex)
			return failed(events, err)
		}
		return b.parseItems(events, answer)
	})
}

// createIndex fails only on a temporary error. The index may exist, be a data stream, or not be ours to create.
func (b *bulkTransport) createIndex(ctx context.Context) error {
	if b.indexReady {
		return nil
	}
	_, err := b.request(ctx, http.MethodPut, b.index, "application/json", indexMapping)
	temporary := []int{0, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout}
	if err != nil && slices.Contains(temporary, statusOf(err)) {
		return err
	}
	b.indexReady = true
	return nil
}

// parseItems reads the result of each event, since items fail one by one under a status of 200.
func (b *bulkTransport) parseItems(events []*format.Event, body []byte) (a attempt) {
	var answer struct {
		Errors *bool                 `json:"errors"`
		Items  []map[string]bulkItem `json:"items"`
	}
	err := json.Unmarshal(body, &answer)
	if err == nil && answer.Errors != nil && !*answer.Errors {
		return attempt{}
	}
	if err != nil || len(answer.Items) != len(events) {
		return failed(events, fmt.Errorf("the answer is not that of a _bulk API: %s", b.quote(string(body))))
	}
	for i, event := range events {
		switch item := answer.Items[i]["create"]; {
		case item.Status/100 == 2 || item.Status == http.StatusConflict:
		case item.Status == http.StatusBadRequest && !slices.Contains(indexFaults, item.Error.Type):
			a.refused, a.refusal = append(a.refused, event), cmp.Or(a.refusal, b.itemError(item))
		default:
			a.retry, a.err = append(a.retry, event), cmp.Or(a.err, b.itemError(item))
		}
	}
	return a
}

func (b *bulkTransport) itemError(item bulkItem) error {
	return fmt.Errorf("item status %d: %s", item.Status, b.quote(item.Error.Type+": "+item.Error.Reason))
}
