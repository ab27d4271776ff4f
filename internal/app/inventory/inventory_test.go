package inventory

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/results/devices"
)

// busyProxy serves a list whose order, unless it is by name, has changed with each request.
func busyProxy(t *testing.T, byName []devices.Device) *Proxy {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		offset, _ := strconv.Atoi(r.FormValue("offset"))
		limit, _ := strconv.Atoi(r.FormValue("limit"))
		list := slices.Clone(byName)
		if r.FormValue("sort") != "" && offset > 0 {
			slices.Reverse(list)
		}
		assert.NoError(t, json.NewEncoder(w).Encode(devices.Page(list, offset, limit)))
	}))
	t.Cleanup(server.Close)
	proxy, err := NewProxy(server.URL, "")
	require.NoError(t, err)
	return proxy
}

func TestASortedListOfManyPagesLacksNoDevice(t *testing.T) {
	fleet := make([]devices.Device, pageSize+1)
	for i := range fleet {
		fleet[i] = devices.Device{ID: strconv.Itoa(i), Name: fmt.Sprintf("m%05d", i), Findings: uint64(i)}
	}
	list, err := busyProxy(t, fleet).devices(t.Context(), devices.Query{Sort: "findings"})
	require.NoError(t, err)
	require.Equal(t, len(fleet), len(list)) //nolint:testifylint // Len would print them all
	assert.Equal(t, []string{"m10000", "m00000"}, []string{list[0].Name, list[pageSize].Name})
}

func TestAnAddressNeedsItsPortAndAURLDoesNot(t *testing.T) {
	_, err := NewProxy("proxy.example", "token")
	require.ErrorContains(t, err, "no address of an admin server")
	_, err = NewProxy("https://proxy.example/mqttwarden", "token")
	require.NoError(t, err)
}

func TestNamesThatLookAlikeAreToldApart(t *testing.T) {
	var text strings.Builder
	options := Options{Proxy: busyProxy(t, []devices.Device{
		{ID: "a1", Name: "long…", ClientID: "long…"},
		{ID: "b2", Name: "long…", ClientID: "long…"},
		{ID: "c3", Name: "-", ClientID: "-"},
		{ID: "d4", Name: "192.0.2.7", Addresses: []string{"192.0.2.7"}},
	})}
	options.Stdout = &text
	require.NoError(t, Devices(t.Context(), options, devices.Query{}))
	assert.Regexp(t, `\nlong… .* id a1\nlong… .* id b2\n"-" .* 0\n- +- +192.0.2.7 `, text.String())
}
