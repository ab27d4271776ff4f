package inventory

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
)

const (
	// pageSize is the most that the server gives at once.
	pageSize = 10_000
	// patience is how long the server may be silent. A quiet trace has an empty line more often than that.
	patience = 30 * time.Second
	// tracePause comes before a trace is asked for again.
	tracePause = 100 * time.Millisecond
)

// Proxy is the admin server of a running proxy.
type Proxy struct {
	base   url.URL
	token  string
	client http.Client
}

// NewProxy takes the address as the proxy's --admin has it, or a URL. token may be empty.
func NewProxy(address, token string) (*Proxy, error) {
	isURL := strings.Contains(address, "://")
	if !isURL {
		address = "http://" + address
	}
	base, err := url.Parse(address)
	if err != nil || base.Host == "" || !isURL && base.Port() == "" || base.User != nil || base.Scheme != "http" && base.Scheme != "https" {
		return nil, hint.With(errors.New("--admin: this is no address of an admin server"), "write host:port, as in 127.0.0.1:9883, or a URL with http or https")
	}
	// A server that listens everywhere is here too.
	if addr, err := netip.ParseAddr(base.Hostname()); base.Hostname() == "" || err == nil && addr.IsUnspecified() {
		base.Host = net.JoinHostPort("localhost", base.Port())
	}
	// The token goes to this address alone: through no HTTP proxy, and after no redirect.
	return &Proxy{base: *base, token: token, client: http.Client{
		Transport:     &http.Transport{DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// get gives the body of an answer to read, and gives up on a server that goes silent.
func (p *Proxy) get(ctx context.Context, path string, query url.Values, read func(io.Reader) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(patience, func() { cancel(fmt.Errorf("it has sent nothing for %s", patience)) })
	defer silence.Stop()
	target := p.base.JoinPath(path)
	target.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return err
	}
	if p.token != "" {
		request.Header.Set("Authorization", "Bearer "+p.token)
	}
	response, err := p.client.Do(request)
	if err != nil {
		return hint.With(p.failure(errors.Unwrap(err)), "a proxy serves it if it is started with --admin")
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return p.refusal(response)
	}
	silence.Stop()
	if err := read(watchedReader{response.Body, silence}); err != nil {
		return p.failure(err)
	}
	return nil
}

// watchedReader runs a timer only while it waits, so a slow terminal is not taken for a silent server.
type watchedReader struct {
	body    io.Reader
	silence *time.Timer
}

func (r watchedReader) Read(buffer []byte) (int, error) {
	r.silence.Reset(patience)
	defer r.silence.Stop()
	return r.body.Read(buffer)
}

func (p *Proxy) failure(err error) error {
	return fmt.Errorf("the admin server at %s: %w", p.base.Host, err)
}

func (p *Proxy) refusal(response *http.Response) error {
	const tokenHint = "give the proxy's token with --admin-token-file FILE, or in MQTTWARDEN_ADMIN_TOKEN"
	switch {
	case response.StatusCode == http.StatusUnauthorized && p.token == "":
		return hint.With(p.failure(errors.New("it needs a token")), tokenHint)
	case response.StatusCode == http.StatusUnauthorized:
		return hint.With(p.failure(errors.New("the token is wrong")), tokenHint)
	case response.StatusCode == http.StatusNotFound:
		return p.failure(errors.New("it has no such route: it is another program, or an earlier release"))
	}
	text, _ := io.ReadAll(io.LimitReader(response.Body, 300)) // the status says enough without it
	line, _, _ := strings.Cut(string(text), "\n")
	return p.failure(fmt.Errorf("%s: %s", response.Status, line))
}

// page returns one page of the list, of q.Limit devices.
func (p *Proxy) page(ctx context.Context, q devices.Query) (page []devices.Device, err error) {
	query := url.Values{"offset": {strconv.Itoa(q.Offset)}, "limit": {strconv.Itoa(q.Limit)}}
	for name, value := range map[string]string{"name": q.Name, "q": q.Search, "state": q.State, "sort": q.Sort} {
		if value != "" {
			query.Set(name, value)
		}
	}
	err = p.get(ctx, "devices", query, func(body io.Reader) error {
		if err := json.NewDecoder(body).Decode(&page); err != nil {
			return fmt.Errorf("reading its list of devices: %w", err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return page, nil
}

// devices reads the pages by name and sorts them here. In any other order, devices move between pages as they send.
func (p *Proxy) devices(ctx context.Context, q devices.Query) (all []devices.Device, err error) {
	order := q.Sort
	// A device that arrives meanwhile moves the others on, so one may be on two pages.
	listed := map[string]bool{}
	for q.Sort, q.Limit = "", pageSize; ; q.Offset += pageSize {
		page, err := p.page(ctx, q)
		before := len(all)
		for _, d := range page {
			if !listed[d.ID] {
				all, listed[d.ID] = append(all, d), true
			}
		}
		if len(page) < pageSize || len(all) == before {
			devices.Sort(all, order)
			return all, err
		}
	}
}

// trace returns nil once ctx has ended, which is how a user stops it. A trace that the server ends is asked for again:
// after an upgrade the new process answers, and any other cause shows in the refusal.
func (p *Proxy) trace(ctx context.Context, name string, take func(devices.Line)) error {
	for {
		err := p.traceOnce(ctx, name, take)
		if err != nil && ctx.Err() == nil {
			return err
		}
		select {
		case <-time.After(tracePause):
		case <-ctx.Done():
			return nil
		}
	}
}

func (p *Proxy) traceOnce(ctx context.Context, name string, take func(devices.Line)) error {
	return p.get(ctx, "trace", url.Values{"name": {name}}, func(body io.Reader) error {
		started := false
		lines := bufio.NewScanner(body)
		for lines.Scan() {
			var line devices.Line
			if len(lines.Bytes()) == 0 {
				continue
			}
			if err := json.Unmarshal(lines.Bytes(), &line); err != nil {
				return errors.Join(lines.Err(), fmt.Errorf("reading its trace: %w", err))
			}
			started = true
			take(line)
		}
		if err := lines.Err(); err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
			return err
		}
		if !started {
			return errors.New("its answer is no trace")
		}
		return nil
	})
}
