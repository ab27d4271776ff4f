package admin

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/internal/results/web"
)

func ask[T any](t testing.TB, node *busyNode, path string) (value T, header http.Header) {
	t.Helper()
	response := request(newHandler(context.Background(), node, true), http.MethodGet, "http://localhost"+path, "Bearer "+node.token)
	require.Equal(t, http.StatusOK, response.Code, response.Body)
	require.NoError(t, json.Unmarshal(response.Body.Bytes(), &value))
	return value, response.Header()
}

func firstID(t *testing.T, node *busyNode, path string) string {
	t.Helper()
	list, _ := ask[[]struct{ ID string }](t, node, path)
	return list[0].ID
}

func TestWhatIsNotUnderstoodIsRefused(t *testing.T) {
	handler := newHandler(context.Background(), newBusyNode(), true)
	for path, says := range map[string]string{
		"/findings?clientid=x":         "unknown parameter clientid: this path takes q, client_id",
		"/connections?rule=x":          "unknown parameter rule",
		"/status?limit=1":              "takes none",
		"/findings?rule=second-conect": `the closest name is "second-connect"`,
		"/killed?rule=x%1b":            `rule "x\x1b" is unknown`,
		"/groups?group=own-tree,nope":  "nope is unknown",
		"/findings?limit=0":            "limit must be a number from 1 to 10000",
		"/devices?offset=-1":           "offset must be",
		"/devices?q=a&q=b":             "more than once",
		"/devices?q=a;state=online":    "cannot be read",
		"/devices?q=a+b+c+d+e+f+g+h+i": "at most 8 words",
		"/devices?state=up":            "online",
		"/devices?sort=size":           "last_seen",
		"/devices/1?before=noon":       "must be a time",
		"/findings?severity=bad":       "critical",
		"/fleet?window=2h":             "24h",
		"/trace":                       "name is needed",
	} {
		response := request(handler, http.MethodGet, "http://localhost"+path, "")
		assert.Equal(t, http.StatusBadRequest, response.Code, path)
		assert.Contains(t, response.Body.String(), says, path)
	}
	for _, path := range []string{"/devices/nobody", "/findings/nothing"} {
		assert.Equal(t, http.StatusNotFound, request(handler, http.MethodGet, "http://localhost"+path, "").Code, path)
	}
}

func TestTheDashboardNeedsNoTokenAndHoldsNoData(t *testing.T) {
	node := newBusyNode()
	node.token = "secret"
	response := request(newHandler(context.Background(), node, false), http.MethodGet, "/", "")
	assert.Equal(t, http.StatusOK, response.Code)
	assert.Contains(t, response.Header().Get("Content-Security-Policy"), "default-src 'none'")
	assert.NotContains(t, response.Body.String(), "wire")
}

func TestFromTheFleetToAFindingsDiagram(t *testing.T) {
	node := newBusyNode()
	overview, _ := ask[struct {
		Devices  devices.Counts
		Rules    []devices.RuleCount
		Brokers  []broker
		Sinks    []sinkState
		Database struct{ State string }
	}](t, node, "/fleet")
	assert.Equal(t, devices.Counts{Total: 2, Online: 1, Offline: 1, Faulty: 2}, overview.Devices)
	assert.Equal(t, []any{"mqtt://b:1", uint64(9), "off"}, []any{overview.Brokers[0].URL, overview.Sinks[0].Dropped, overview.Database.State})

	_, header := ask[[]devices.Group](t, node, "/groups?limit=1")
	assert.Equal(t, "2", header.Get("X-Total-Count"))
	id := firstID(t, node, "/devices?rule="+overview.Rules[0].Rule)
	type page struct {
		Name     string
		Timeline []struct {
			Time, Event string
			Finding     struct{ ID, Device string }
		}
	}
	device, _ := ask[page](t, node, "/devices/"+id)
	assert.Equal(t, fromTheWire, device.Name)
	require.Len(t, device.Timeline, 3)
	moments := device.Timeline
	assert.Equal(t, []string{"close", "finding", "connect", id}, []string{moments[0].Event, moments[1].Event, moments[2].Event, moments[1].Finding.Device})
	older, _ := ask[page](t, node, "/devices/"+id+"?limit=1&before="+moments[0].Time)
	assert.Equal(t, moments[1:2], older.Timeline)

	explained, _ := ask[web.Explained](t, node, "/findings/"+moments[1].Finding.ID)
	assert.GreaterOrEqual(t, len(explained.Evidence.Trail), 3)
	assert.NotEmpty(t, explained.Advice.Fix)
}

func TestTracesStreamAndAreFew(t *testing.T) {
	node := newBusyNode()
	server := httptest.NewServer(newHandler(context.Background(), node, true))
	defer server.Close()
	open := func() *http.Response {
		response, err := server.Client().Get(server.URL + "/trace?name=late")
		require.NoError(t, err)
		return response
	}
	var bodies []io.ReadCloser
	for range maxTraces {
		response := open()
		defer func() { _ = response.Body.Close() }()
		require.Equal(t, http.StatusOK, response.StatusCode)
		bodies = append(bodies, response.Body)
	}
	refused := open()
	assert.Equal(t, http.StatusTooManyRequests, refused.StatusCode)
	require.NoError(t, refused.Body.Close())

	node.engine.Connect("late").Publish(fromTheWire, "secret").Disconnect()
	var texts []string
	for lines := bufio.NewScanner(bodies[0]); len(texts) < 8 && lines.Scan(); {
		assert.NotRegexp(t, "secret|<|\u202e", lines.Text())
		var line devices.Line
		require.NoError(t, json.Unmarshal(lines.Bytes(), &line))
		texts = append(texts, line.Text)
	}
	assert.Regexp(t, `^following late, which has not been seen yet\nCONNECT late.*\nCONNACK\naccepted.*\nPUBLISH.*\nPUBACK.*\nDISCONNECT\nended.*disconnect`, strings.Join(texts, "\n"))
}

// BenchmarkLargeFleet gives the time of an answer about 100,000 devices.
func BenchmarkLargeFleet(b *testing.B) {
	node := newBusyNode()
	for i := range 100_000 {
		name := fmt.Sprintf("Meter-%06d", i*7919%100_000)
		node.engine.Connect(name).Publish("meters/"+name+"/kwh", "1").Publish("meters/"+name+"/state", "on").Disconnect()
	}
	handler := newHandler(context.Background(), node, true)
	for _, path := range []string{"/devices", "/devices?sort=last_seen&offset=90000", "/devices?q=meter-0777", "/devices?q=nowhere", "/groups", "/fleet"} {
		b.Run(path[1:], func(b *testing.B) {
			for b.Loop() {
				require.Equal(b, http.StatusOK, request(handler, http.MethodGet, "http://localhost"+path, "").Code)
			}
		})
	}
}
