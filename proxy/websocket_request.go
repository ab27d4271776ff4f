package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// alwaysPassed lists the request headers by which any broker may admit a client.
var alwaysPassed = []string{"Authorization", "Cookie", "Origin", "User-Agent"}

// hopHeaders belong to one connection, as do all that start with Proxy- or Sec-WebSocket-.
var hopHeaders = []string{"connection", "content-length", "expect", "host", "http2-settings", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}

func checkHeaderName(name string) error {
	switch lower := strings.ToLower(name); {
	case !httpguts.ValidHeaderFieldName(name):
		// It is not quoted, since it may be a header with its value.
		return errors.New("a header to pass is no header's name: give the name alone, since the value comes from the device")
	case slices.Contains(hopHeaders, lower) || strings.HasPrefix(lower, "proxy-") || strings.HasPrefix(lower, "sec-websocket-"):
		return fmt.Errorf("the header %s cannot be passed: it belongs to one connection, and the proxy makes its own to the broker", name)
	}
	return nil
}

// headersToPass names each header once, since a broker may refuse one that is repeated.
func headersToPass(further []string) []string {
	names := slices.Clone(alwaysPassed)
	for _, name := range further {
		if !slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(name, other) }) {
			names = append(names, name)
		}
	}
	return names
}

// upgradeRequest is what a WebSocket broker is told of the client's own request.
type upgradeRequest struct {
	host, target, subprotocol string
	header                    http.Header
}

func newUpgradeRequest(request *http.Request, subprotocol string, headers []string) *upgradeRequest {
	r := &upgradeRequest{host: request.Host, target: request.RequestURI, subprotocol: subprotocol, header: http.Header{}}
	if !strings.HasPrefix(r.target, "/") {
		r.target = request.URL.RequestURI()
	}
	for _, name := range headers {
		r.header[name] = request.Header.Values(name)
	}
	return r
}

// names reports whether the request was addressed to a host, on any port.
func (r *upgradeRequest) names(host string) bool {
	asked := (&url.URL{Host: r.host}).Hostname()
	return host != "" && strings.EqualFold(strings.TrimSuffix(asked, "."), strings.TrimSuffix(host, "."))
}

// addressTo returns the Host and the target for a broker. A signature may cover the Host and the query of
// a request that has named this broker, so those stay as they are.
func (r *upgradeRequest) addressTo(to endpoint, named bool) (host, target string) {
	if host = to.hostHeader(); named {
		host = cmp.Or(r.host, host)
	}
	if to.path == "" {
		return host, cmp.Or(r.target, defaultPath)
	}
	path, configured, _ := strings.Cut(to.path, "?")
	if _, query, _ := strings.Cut(r.target, "?"); query != "" && (named || configured == "") {
		return host, path + "?" + query
	}
	return host, to.path
}
