package sink

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

// hecChannel is a client that names one channel. A token with indexer acknowledgement refuses a
// request that names none, and keeps each acknowledgement in the channel until it is fetched.
type hecChannel struct {
	httpClient
	acks      *url.URL
	abandoned bool
}

func newHECChannel(client *httpClient, collector *url.URL) *hecChannel {
	c := &hecChannel{httpClient: *client, acks: ackURL(collector)}
	var id [16]byte
	_, _ = rand.Read(id[:])
	c.header = client.header.Clone()
	c.header.Set("X-Splunk-Request-Channel", fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:]))
	return c
}

// ackURL keeps the prefix that a reverse proxy puts ahead of the collector's path.
func ackURL(collector *url.URL) *url.URL {
	const base = "/services/collector"
	prefix := collector.Path[:max(strings.LastIndex(collector.Path, base), 0)]
	return &url.URL{Scheme: collector.Scheme, Host: collector.Host, Path: prefix + base + "/ack"}
}

func (c *hecChannel) acknowledged(ctx context.Context, ids []uint64) (map[uint64]bool, error) {
	body, err := json.Marshal(map[string][]uint64{"acks": ids})
	if err == nil {
		body, err = c.request(ctx, http.MethodPost, c.acks, "application/json", body)
	}
	if err != nil {
		return nil, err
	}
	var answer struct {
		Acks map[uint64]bool `json:"acks"`
	}
	if json.Unmarshal(body, &answer) != nil || answer.Acks == nil {
		return nil, fmt.Errorf("the answer lists none: %s", c.quote(string(body)))
	}
	return answer.Acks, nil
}

func (c *hecChannel) abandon() { c.abandoned = true }
