package sink

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"log"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/siem/format"
)

const secret = "s3cr3t-t0k3n"

func secretFile(t *testing.T) string { return testbed.WriteFile(t, "token", secret+"\n") }

// acceptHEC is a strict collector. As Splunk does, it stores the events ahead of a bad one.
func acceptHEC(t *testing.T, bad string) acceptor {
	return func(in *inbox, w http.ResponseWriter, r *http.Request, body []byte) {
		assert.Equal(t, "POST /services/collector/event Splunk "+secret, r.Method+" "+r.RequestURI+" "+r.Header.Get("Authorization"))
		assert.Regexp(t, `^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`, r.Header.Get("X-Splunk-Request-Channel"))
		decoder := json.NewDecoder(bytes.NewReader(body))
		decoder.DisallowUnknownFields()
		for n := 0; decoder.More(); n++ {
			var envelope struct {
				Time                            float64
				Host, Source, Sourcetype, Index string
				Event                           json.RawMessage
			}
			if !assert.NoError(t, decoder.Decode(&envelope)) {
				return
			}
			event := parseEvent(t, envelope.Event)
			assert.InDelta(t, float64(event.Time.UnixMilli())/1000, envelope.Time, 0.0001)
			assert.Equal(t, "mqttwarden:json iot", envelope.Sourcetype+" "+envelope.Index)
			if event.ID == bad {
				http.Error(w, fmt.Sprintf(`{"text":"Invalid data format","code":6,"invalid-event-number":%d}`, n), http.StatusBadRequest)
				return
			}
			in.store(event)
		}
		_, _ = io.WriteString(w, `{"text":"Success","code":0}`)
	}
}

func hecConfig(t *testing.T, r *receiver) Config {
	return Config{URL: "splunk+" + r.URL, TokenFile: secretFile(t), Index: "iot"}
}

// acceptBulk answers each item with the status that fate gives.
func acceptBulk(t *testing.T, fate func(id string) (status int, errorType string)) acceptor {
	return func(in *inbox, w http.ResponseWriter, r *http.Request, body []byte) {
		if r.Method == http.MethodPut {
			assert.True(t, json.Valid(body))
			w.WriteHeader(http.StatusForbidden)
			return
		}
		assert.Equal(t, "/mqttwarden/_bulk application/x-ndjson", r.RequestURI+" "+r.Header.Get("Content-Type"))
		assert.True(t, bytes.HasSuffix(body, []byte("\n")))
		var items []string
		for pair := range slices.Chunk(slices.Collect(bytes.Lines(body)), 2) {
			event := parseEvent(t, pair[1])
			assert.JSONEq(t, `{"create":{"_id":"`+event.ID+`"}}`, string(pair[0]))
			status, errorType := fate(event.ID)
			if status == http.StatusCreated {
				in.store(event)
			}
			items = append(items, fmt.Sprintf(`{"create":{"status":%d,"error":{"type":%q}}}`, status, errorType))
		}
		_, _ = fmt.Fprintf(w, `{"errors":true,"items":[%s]}`, strings.Join(items, ","))
	}
}

func TestHTTPSinksOutlastEveryFailure(t *testing.T) {
	t.Parallel()
	script := []int{429, 500, 403, stall, 401, 404}
	hec, webhook := newReceiver(t, acceptHEC(t, ""), script...), newWebhook(t, script...)
	bulk := newReceiver(t, acceptBulk(t, func(string) (int, string) { return 201, "" }), script...)
	configs := append(sinks(webhook.URL, "opensearch+"+bulk.URL+"?format=json"), hecConfig(t, hec))
	for i := range configs {
		configs[i].Timeout = 500 * time.Millisecond
	}
	set := open(t, Options{Sinks: configs, DownTimeout: 600 * time.Millisecond})
	offer(set, 0, 50)
	require.NoError(t, drain(t, set))
	for _, r := range []*receiver{hec, webhook, bulk} {
		// On a slow machine an attempt can time out after the receiver has stored it.
		assert.Equal(t, ids(0, 50), r.distinctIDs())
	}
	for _, stats := range set.Stats() {
		assert.EqualValues(t, 50, stats.Delivered)
		assert.GreaterOrEqual(t, stats.Retries, uint64(4))
	}
}

func TestABadEventCostsOnlyItself(t *testing.T) {
	t.Parallel()
	hec := newReceiver(t, acceptHEC(t, id(7)))
	webhook := newReceiver(t, func(in *inbox, w http.ResponseWriter, r *http.Request, body []byte) {
		switch {
		case len(body) > 2000:
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		case bytes.Contains(body, []byte(id(7))):
			w.WriteHeader(http.StatusUnprocessableEntity)
		default:
			acceptArray(t)(in, w, r, body)
		}
	})
	for r, config := range map[*receiver]Config{hec: hecConfig(t, hec), webhook: {URL: webhook.URL}} {
		r.down.Store(true)
		set := open(t, Options{Sinks: []Config{config}})
		offer(set, 0, 20)
		r.down.Store(false)
		assert.ErrorContains(t, drain(t, set), "1 lost): the receiver refused them, first "+id(7))
		assert.Equal(t, slices.Concat(ids(0, 7), ids(8, 20)), r.distinctIDs())
		assert.Equal(t, 1, r.sum(format.Loss))
	}
}

func TestBulkItemsFailOneByOne(t *testing.T) {
	t.Parallel()
	tried := map[string]int{}
	r := newReceiver(t, acceptBulk(t, func(item string) (int, string) {
		switch tried[item]++; {
		case item == id(0):
			return 409, "version_conflict_engine_exception"
		case item == id(1):
			return 400, "mapper_parsing_exception"
		case item == id(2) && tried[item] < 3:
			return 429, "rejected_execution_exception"
		case item == id(3) && tried[item] < 2:
			return 400, "index_closed_exception"
		default:
			return 201, ""
		}
	}))
	set := open(t, Options{Sinks: sinks("elasticsearch+" + r.URL + "?format=json")})
	offer(set, 0, 6)
	require.ErrorContains(t, drain(t, set), "mapper_parsing_exception")
	assert.ElementsMatch(t, ids(2, 6), r.ids())
	assert.Equal(t, 1, r.sum(format.Loss))
	assert.Equal(t, [2]uint64{5, 1}, [2]uint64{set.Stats()[0].Delivered, set.Stats()[0].Dropped})
}

func TestAReceiverThatRefusesAllLosesNothing(t *testing.T) {
	t.Parallel()
	r := newWebhook(t, slices.Repeat([]int{400}, 12)...)
	set := open(t, Options{Sinks: sinks(r.URL + "?batch=1"), DownTimeout: 300 * time.Millisecond})
	offer(set, 0, 5)
	require.NoError(t, drain(t, set))
	assert.Equal(t, ids(0, 5), r.ids())
}

func TestARefusedNoticeHoldsNoFindingBack(t *testing.T) {
	t.Parallel()
	var refusals atomic.Int64
	r := newReceiver(t, func(in *inbox, w http.ResponseWriter, r *http.Request, body []byte) {
		if bytes.Contains(body, []byte("findings-dropped")) {
			refusals.Add(1)
			w.WriteHeader(http.StatusUnprocessableEntity)
			return
		}
		acceptArray(t)(in, w, r, body)
	})
	r.down.Store(true)
	set := open(t, Options{Sinks: sinks(r.URL + "?queue=4KiB"), DownTimeout: 300 * time.Millisecond})
	offer(set, 0, 50)
	r.down.Store(false)
	await(t, "an empty queue", func() bool { return refusals.Load() > 0 && set.Stats()[0].QueuedBytes == 0 })
	offer(set, 50, 51)
	await(t, "a later finding", func() bool { return slices.Contains(r.ids(), id(50)) })
	assert.EqualValues(t, 51-len(r.ids()), set.Stats()[0].Dropped)
}

func TestAWebPageIsNoReceipt(t *testing.T) {
	t.Parallel()
	r := newReceiver(t, func(_ *inbox, w http.ResponseWriter, _ *http.Request, _ []byte) {
		_, _ = io.WriteString(w, "<html>Log in")
	})
	assert.ErrorContains(t, probe(t, hecConfig(t, r)).Err, "not a collector's receipt")
	assert.ErrorContains(t, probe(t, Config{URL: "opensearch+" + r.URL}).Err, "not that of a _bulk API")
}

func TestRetryAfterIsHonoured(t *testing.T) {
	t.Parallel()
	var first, second atomic.Int64
	r := newReceiver(t, func(_ *inbox, w http.ResponseWriter, _ *http.Request, _ []byte) {
		if first.CompareAndSwap(0, time.Now().UnixNano()) {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		}
		second.Store(time.Now().UnixNano())
	})
	set := open(t, Options{Sinks: sinks(r.URL)})
	offer(set, 0, 1)
	require.NoError(t, drain(t, set))
	assert.GreaterOrEqual(t, time.Duration(second.Load()-first.Load()), time.Second)
}

func TestARedirectIsNotFollowed(t *testing.T) {
	t.Parallel()
	elsewhere := newWebhook(t)
	r := newReceiver(t, func(_ *inbox, w http.ResponseWriter, r *http.Request, _ []byte) {
		http.Redirect(w, r, elsewhere.URL+"/"+secret, http.StatusTemporaryRedirect)
	})
	err := probe(t, Config{URL: r.URL, TokenFile: secretFile(t), TokenHeader: "X-Key"}).Err
	assert.EqualError(t, err, "HTTP 307 Temporary Redirect; redirects are not followed, so give the final URL")
	assert.Zero(t, elsewhere.requests.Load())
}

func TestSecretsStayOutOfLogsErrorsAndTheSpool(t *testing.T) {
	t.Parallel()
	echo := newReceiver(t, func(_ *inbox, w http.ResponseWriter, r *http.Request, _ []byte) {
		_, password, _ := r.BasicAuth()
		http.Error(w, fmt.Sprint("\x1b", r.RequestURI, r.Header["Authorization"], r.Header["X-Key"], password), http.StatusForbidden)
	})
	var logged testbed.Buffer
	folder := t.TempDir()
	set := open(t, Options{Log: zerolog.New(&logged), SpoolDir: folder, Sinks: []Config{
		hecConfig(t, echo),
		{URL: echo.URL + "/hooks/" + secret},
		{URL: echo.URL + "?sig=" + secret},
		{URL: echo.URL, Headers: map[string]string{"X-Key": secret}},
		{URL: "opensearch+" + echo.URL, Username: "u", PasswordFile: secretFile(t)},
		{URL: "http://" + testbed.FreeAddr(t) + "/" + secret},
	}})
	offer(set, 0, 1)
	await(t, "six warnings", func() bool { return strings.Count(logged.String(), "cannot deliver") == 6 })
	err := closeNow(set)
	require.Error(t, err)
	assert.Equal(t, 5, strings.Count(err.Error(), "HTTP 403"))
	said := fmt.Sprint(err, logged.String(), set.Stats(), readTree(t, folder))
	for _, leak := range []string{secret, "dTpzM2NyM3Q", "\x1b"} {
		assert.NotContains(t, said, leak)
	}
}

func TestWebhookBodies(t *testing.T) {
	t.Parallel()
	for query, want := range map[string]string{
		"framing=newline": `^(application/x-ndjson (\{.*\}\n)+)+$`,
		"framing=single":  `^(application/json \{.*\}\n){3}$`,
		"format=cef":      `^(text/plain; charset=utf-8 (CEF:0.*\n)+)+$`,
	} {
		var got testbed.Buffer
		r := newReceiver(t, func(_ *inbox, _ http.ResponseWriter, r *http.Request, body []byte) {
			assert.Equal(t, "/in?a=1 Bearer "+secret, r.RequestURI+" "+r.Header.Get("Authorization"))
			_, _ = fmt.Fprintf(&got, "%s %s", r.Header.Get("Content-Type"), body)
		}, 503)
		set := open(t, Options{Sinks: []Config{{URL: r.URL + "/in?a=1&" + query, TokenFile: secretFile(t)}}})
		offer(set, 0, 3)
		require.NoError(t, drain(t, set))
		assert.Regexp(t, want, got.String())
		assert.Equal(t, 3, strings.Count(got.String(), "\n"))
	}
}

func TestHTTPSVerifiesBothWays(t *testing.T) {
	t.Parallel()
	ca := testbed.NewCA(t)
	client := ca.Client(t, "sensor")
	r := unstartedReceiver(t, acceptArray(t))
	r.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Server(t).TLS}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: ca.Pool}
	r.Config.ErrorLog = log.New(io.Discard, "", 0)
	r.StartTLS()
	assert.ErrorContains(t, probe(t, Config{URL: r.URL}).Err, "set ca to")
	assert.ErrorContains(t, probe(t, Config{URL: r.URL, CA: ca.CertFile, ServerName: "other"}).Err, "set server_name")
	assert.Error(t, probe(t, Config{URL: r.URL, CA: ca.CertFile}).Err)
	result := probe(t, Config{URL: r.URL, CA: ca.CertFile, Cert: client.CertFile, Key: client.KeyFile})
	require.NoError(t, result.Err)
	require.Len(t, r.events(format.Test), 1)
	assert.Equal(t, result.EventID, r.events(format.Test)[0].ID)
}

func TestASecretAndCertificatesMayBeSavedOnWindows(t *testing.T) {
	t.Parallel()
	resaved := func(path string) string {
		return testbed.WriteFile(t, "file", "\ufeff"+strings.ReplaceAll(readTree(t, path), "\n", "\r\n"))
	}
	ca := testbed.NewCA(t)
	client := ca.Client(t, "sensor")
	r := unstartedReceiver(t, func(_ *inbox, _ http.ResponseWriter, r *http.Request, _ []byte) {
		assert.Equal(t, "Bearer "+secret, r.Header.Get("Authorization"))
	})
	r.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Server(t).TLS}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: ca.Pool}
	r.StartTLS()
	assert.NoError(t, probe(t, Config{
		URL: r.URL, TokenFile: resaved(secretFile(t)), CA: resaved(ca.CertFile), Cert: resaved(client.CertFile), Key: resaved(client.KeyFile),
	}).Err)
}

func TestAnAnswerThatRepeatsTheURLShowsNoQuery(t *testing.T) {
	t.Parallel()
	answers := map[string]func(w http.ResponseWriter, r *http.Request){
		"values alone": func(w http.ResponseWriter, r *http.Request) {
			http.Error(w, fmt.Sprint(r.URL.Query(), r.URL.Path), http.StatusForbidden)
		},
		"JSON": func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusForbidden)
			_ = json.NewEncoder(w).Encode(r.URL.Query())
		},
		"HTML": func(w http.ResponseWriter, r *http.Request) {
			http.Error(w, html.EscapeString(r.RequestURI), http.StatusNotFound)
		},
		"a login page": func(w http.ResponseWriter, r *http.Request) {
			http.Error(w, "https://u:S3CRET@sso/?state=S3CRET to return to "+url.QueryEscape(r.RequestURI), http.StatusUnauthorized)
		},
		"a malformed redirect": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "http://u:S3CRET@[/in?other=S3CRET")
			w.WriteHeader(http.StatusFound)
		},
	}
	for name, answer := range answers {
		r := newReceiver(t, func(_ *inbox, w http.ResponseWriter, r *http.Request, _ []byte) { answer(w, r) })
		for _, tail := range []string{"?t=S3CRET", "?S3CRET", "?S3CRET==", "?v=1&t=%3CS3CRET%26%2Fb", "/in&t=S3CRET"} {
			err := probe(t, Config{URL: r.URL + tail}).Err
			require.Error(t, err)
			assert.NotContains(t, err.Error(), "S3CRET", "%s, %s", name, tail)
		}
	}
}

// A password that starts with digits and a slash reads as a port and a path, which a webhook may have.
func TestAPasswordThatReadsAsAPortIsNotShown(t *testing.T) {
	t.Parallel()
	port := testbed.Port(testbed.FreeAddr(t))
	for _, password := range []string{port + "/x", "0" + port + "/x", port + "?x", port + "#x", port + "/x=y"} {
		result := probe(t, Config{URL: "http://localhost:" + password + "@host/hook"})
		require.Error(t, result.Err)
		assert.NotContains(t, result.Sink+result.Err.Error(), port, password)
	}
}

func TestATokenThatIsEchoedEscapedOrAloneIsNotShown(t *testing.T) {
	t.Parallel()
	const token = "S3CRETone/S3CRETtwo+S3CRETthree=="
	r := newReceiver(t, func(_ *inbox, w http.ResponseWriter, r *http.Request, _ []byte) {
		sent := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ") + r.Header.Get("X-Key")
		// PHP and .NET write JSON with these escapes.
		http.Error(w, "invalid token "+strings.NewReplacer("/", `\/`, "+", `\u002B`).Replace(sent), http.StatusForbidden)
	})
	file := testbed.WriteFile(t, "token", token)
	for _, config := range []Config{
		{URL: r.URL, TokenFile: file},
		{URL: r.URL, TokenFile: file, TokenHeader: "X-Key"},
		{URL: r.URL, Headers: map[string]string{"Authorization": "Bearer " + token}},
		{URL: r.URL, Headers: map[string]string{"Authorization": "Bearer S3CRETplain"}},
	} {
		err := probe(t, config).Err
		require.ErrorContains(t, err, "invalid token")
		assert.NotContains(t, err.Error(), "S3CRET")
	}
}
