package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/app/fleet"
	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
)

const (
	// maxTraces leaves most of the server's connections to scrapers and probes.
	maxTraces = 16
	// heartbeat keeps a quiet trace open through a reverse proxy, and finds a reader that has gone.
	heartbeat = 10 * time.Second
	// stalledReader is how long a reader may take nothing before its trace ends.
	stalledReader = 10 * time.Minute
)

// trace streams a device's packets as JSON lines, until the reader or the server leaves.
func trace(w http.ResponseWriter, r *http.Request, asked *call) {
	if asked.Name == "" {
		http.Error(w, "name is needed: a client identifier, the address of a device that has none, or a device's id", http.StatusBadRequest)
		return
	}
	select {
	case asked.traces <- struct{}{}:
		defer func() { <-asked.traces }()
	default:
		http.Error(w, fmt.Sprintf("%d traces are open already: end one first", maxTraces), http.StatusTooManyRequests)
		return
	}
	setContentType(w, "application/x-ndjson")
	w.Header().Set("X-Accel-Buffering", "no") // or nginx holds the lines back
	if r.Method == http.MethodHead {
		return
	}
	known := asked.loaded(r.Context())
	following := known.Table().Trace(asked.Name)
	defer following.Close()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(asked.tracing, cancel)()
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	for lines := []devices.Line{startLine(known, asked.Name)}; ctx.Err() == nil && asked.stillAdmitted(); {
		if writeLines(w, lines) != nil {
			return
		}
		lines = following.Read(ctx.Done(), ticker.C)
	}
}

func startLine(f *fleet.Fleet, name string) devices.Line {
	table, state := f.Table(), "which has not been seen yet"
	inherited := func(c devices.Connection) bool { return c.Closed.IsZero() && c.Opened.Before(f.Started()) }
	if online, _ := table.List(devices.Query{Name: name, State: "online", Limit: 1}); len(online) > 0 {
		if state = "which is online"; slices.ContainsFunc(online[0].Connections, inherited) {
			state += " through the process before an upgrade, so its packets show only once it has reconnected"
		}
	} else if _, known := table.List(devices.Query{Name: name, Limit: 1}); known > 0 {
		state = "which is offline"
	}
	return devices.Line{Time: time.Now().UTC(), Event: devices.StartEvent, Text: "following " + terminal.Value(name) + ", " + state}
}

// writeLines sends an empty line for none.
func writeLines(w http.ResponseWriter, lines []devices.Line) error {
	var text []byte
	for i := range lines {
		line, err := json.Marshal(&lines[i])
		if err != nil {
			return err
		}
		text = append(append(text, terminal.SafeJSON(line)...), '\n')
	}
	if len(text) == 0 {
		text = []byte{'\n'}
	}
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Now().Add(stalledReader)) // a writer without deadlines has none to lift
	if _, err := w.Write(text); err != nil {
		return err
	}
	return control.Flush()
}
