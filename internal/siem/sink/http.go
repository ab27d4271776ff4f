package sink

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
)

const (
	maxAnswerBytes = 16 << 20
	maxRetryAfter  = 5 * time.Minute
	// quotedBytes is how much of an answer an error repeats.
	quotedBytes = 300
)

func parseHTTPAddress(t *target, name, rest string) error {
	address, err := t.parseRemote(name, rest)
	if err != nil {
		return err
	}
	t.address = url.URL{Scheme: "http", Host: address.Host, Path: address.Path, RawPath: address.RawPath}
	if t.scheme.tls {
		t.address.Scheme = "https"
	}
	return nil
}

// httpClient is what the three HTTP sinks share.
type httpClient struct {
	*target
	client *http.Client
	header http.Header
	redactor
}

// newHTTPClient sends a token as "Authorization: AUTHSCHEME TOKEN".
func newHTTPClient(t *target, authScheme string) (*httpClient, error) {
	config, err := t.tlsConfig()
	if err != nil {
		return nil, err
	}
	c := &httpClient{target: t, header: http.Header{"User-Agent": {"mqttwarden/" + t.encoder.Version}}}
	c.client = &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, IdleConnTimeout: time.Minute},
		// A redirect would take the token and the findings elsewhere, or turn the POST into a GET that succeeds.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	for name, value := range t.Headers {
		c.header.Set(name, value)
		c.hideIfLong(append(alphanumericRuns.FindAllString(value, -1), value)...)
	}
	if err := c.authorize(authScheme); err != nil {
		return nil, err
	}
	for name, values := range c.header {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(values[0]) {
			return nil, errors.New("a header has a name or a value that HTTP does not allow")
		}
	}
	return c, nil
}

func (c *httpClient) authorize(authScheme string) error {
	token, tokenErr := readSecret("token", c.TokenFile, c.TokenEnv)
	password, passwordErr := readSecret("password", c.PasswordFile, c.PasswordEnv)
	switch {
	case password != "":
		basic := base64.StdEncoding.EncodeToString([]byte(c.Username + ":" + password))
		c.header.Set("Authorization", "Basic "+basic)
		c.hideToken(basic)
		c.hideSecret(password)
	case token != "" && c.TokenHeader != "":
		c.header.Set(c.TokenHeader, token)
		c.hideToken(token)
	case token != "":
		c.header.Set("Authorization", authScheme+" "+token)
		c.hideToken(token)
	}
	return cmp.Or(tokenErr, passwordErr)
}

// quote redacts, shortens and escapes a receiver's text for the log.
func (c *httpClient) quote(text string) string {
	return fmt.Sprintf("%.*q", quotedBytes, strings.TrimSpace(c.redact(text)))
}

// statusError is an answer other than success.
type statusError struct {
	code       int
	body       []byte
	retryAfter time.Duration
	text       string
}

func (e *statusError) Error() string { return e.text }

// statusOf returns the HTTP status behind an error, or 0.
func statusOf(err error) int {
	if status, ok := errors.AsType[*statusError](err); ok {
		return status.code
	}
	return 0
}

// request returns the body of a successful answer.
func (c *httpClient) request(ctx context.Context, method string, address *url.URL, contentType string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, address.String(), bytes.NewReader(body))
	if err != nil {
		return nil, c.withoutURL(err)
	}
	request.Header = c.header.Clone()
	if request.Header.Get("Content-Type") == "" {
		request.Header.Set("Content-Type", contentType)
	}
	response, err := c.client.Do(request)
	if err != nil {
		return nil, c.withoutURL(err)
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	if response.StatusCode/100 != 2 {
		return nil, c.statusError(response, answer)
	}
	return answer, err
}

// withoutURL drops the URL that net/http puts in its errors, and any secret in a garbled answer.
func (c *httpClient) withoutURL(err error) error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err
	}
	if text := c.redact(err.Error()); text != err.Error() {
		return redactedError{err, text}
	}
	if errors.Is(err, io.EOF) {
		return errors.New("the receiver closed the connection with no answer; check whether the port wants https")
	}
	return err
}

func (c *httpClient) statusError(response *http.Response, body []byte) *statusError {
	code := response.StatusCode
	text := fmt.Sprintf("HTTP %d %s", code, http.StatusText(code))
	switch {
	case code/100 == 3:
		text += "; redirects are not followed, so give the final URL"
	case len(bytes.TrimSpace(body)) > 0:
		text += ": " + c.quote(string(body))
	}
	if code == http.StatusUnauthorized || code == http.StatusForbidden {
		text += "; check the token or password, and its rights"
	}
	return &statusError{code: code, body: body, text: text, retryAfter: retryAfter(response.Header.Get("Retry-After"))}
}

func retryAfter(value string) time.Duration {
	if seconds, err := strconv.ParseUint(value, 10, 31); err == nil {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	if date, err := http.ParseTime(value); err == nil {
		return min(time.Until(date), maxRetryAfter)
	}
	return 0
}

// errBadEvent marks a request that was refused because of one event, which the answer does not identify.
var errBadEvent = errors.New("refused")

// postOrSplit posts the events, or as many of the first as the receiver takes. It halves a request
// that is too large or holds a bad event, until the event at fault stands alone.
func postOrSplit(events []*format.Event, post func([]*format.Event) attempt) attempt {
	for size := len(events); ; size /= 2 {
		a := post(events[:size:size])
		if statusOf(a.err) == http.StatusRequestEntityTooLarge || errors.Is(a.err, errBadEvent) {
			if size > 1 {
				continue
			}
			a = attempt{refused: events[:1], refusal: a.err}
		}
		a.retry = slices.Concat(a.retry, events[size:])
		return a
	}
}

func (c *httpClient) close() { c.client.CloseIdleConnections() }
