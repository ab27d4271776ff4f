package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"strconv"

	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
)

// route is a path that needs the token.
type route struct {
	// parameters lists those that it takes.
	parameters []string
	serve      func(http.ResponseWriter, *http.Request, *call)
}

// call is a request that has been admitted and understood.
type call struct {
	*query
	node Node
	// stillAdmitted is for an answer that lasts, since a reload can change the token.
	stillAdmitted func() bool
	// traces has an entry for each open trace.
	traces chan struct{}
	// tracing ends when the traces should.
	tracing context.Context
}

var deviceFilters = []string{"q", "client_id", "name", "state", "rule", "group", "offset", "limit"}

var routes = map[string]route{
	"/status":        {nil, one(status)},
	"/fleet":         {[]string{"window"}, one(overview)},
	"/connections":   {[]string{"client_id", "limit"}, list(connections)},
	"/killed":        {[]string{"client_id", "rule", "limit"}, list(killed)},
	"/devices":       {append([]string{"sort"}, deviceFilters...), list(listDevices)},
	"/devices/{id}":  {[]string{"before", "limit"}, one(device)},
	"/groups":        {deviceFilters, list(groups)},
	"/findings":      {[]string{"q", "client_id", "device", "rule", "severity", "confidence", "sender", "offset", "limit"}, list(findings)},
	"/findings/{id}": {nil, one(finding)},
	"/trace":         {[]string{"name"}, trace},
}

// one serves what view returns, or 404 for nil.
func one(view func(context.Context, *call) any) func(http.ResponseWriter, *http.Request, *call) {
	return func(w http.ResponseWriter, r *http.Request, asked *call) {
		if value := view(r.Context(), asked); value != nil {
			writeJSON(w, value)
		} else {
			http.Error(w, "nothing is known under this ID", http.StatusNotFound)
		}
	}
}

// uncounted is the total of a list that does not look beyond its limit.
const uncounted = -1

// list serves a page of a list, with the length of the whole in a header.
func list[T any](view func(context.Context, *call) (page []T, total int)) func(http.ResponseWriter, *http.Request, *call) {
	return func(w http.ResponseWriter, r *http.Request, asked *call) {
		asked.Limit = cmp.Or(asked.Limit, defaultLimit)
		page, total := view(r.Context(), asked)
		if total != uncounted {
			w.Header().Set("X-Total-Count", strconv.Itoa(total))
		}
		setContentType(w, "application/json")
		// One by one, so that the text of a long list is never in memory.
		text := []byte{'['}
		for i := range page {
			item, err := json.Marshal(&page[i])
			if i > 0 {
				text = append(text, ',')
			}
			if text = append(text, terminal.SafeJSON(item)...); err == nil {
				_, err = w.Write(text)
			}
			if text = text[:0]; err != nil {
				panic(http.ErrAbortHandler) // so that half a list is not taken for the whole
			}
		}
		_, _ = w.Write(append(text, "]\n"...)) // the client has gone
	}
}

func setContentType(w http.ResponseWriter, mediaType string) {
	w.Header().Set("Content-Type", mediaType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
}

func writeJSON(w http.ResponseWriter, value any) {
	body, err := json.Marshal(value)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	setContentType(w, "application/json")
	_, _ = w.Write(append(terminal.SafeJSON(body), '\n')) // the client has gone
}
