// Package inventory is the body of the commands devices and trace. Each reads captures, or asks a running proxy.
package inventory

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/mqttwarden/mqttwarden/internal/app/analyze"
	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
	"github.com/mqttwarden/mqttwarden/rules"
)

// Options describes one run.
type Options struct {
	// Proxy is asked if it is set. Otherwise the Captures are read.
	Proxy *Proxy
	analyze.Options
	// JSON asks for a line of JSON for each device or packet, in place of text in Style.
	JSON  bool
	Style terminal.Style
}

// Devices writes those that match: a page for each if the query has a Name, and otherwise a table. If a
// capture breaks off, it writes what was read and returns the error.
func Devices(ctx context.Context, options Options, q devices.Query) error {
	var list []devices.Device
	var table *devices.Table
	var problem error
	if options.Proxy != nil {
		list, problem = options.Proxy.devices(ctx, q)
	} else {
		table = devices.New(devices.Options{Memory: options.Config.Limits.DeviceMemory})
		problem = analyze.Observe(ctx, options.Options, table)
		list, _ = table.List(q)
		if n := table.Forgotten(); n > 0 {
			options.Log.Warn().Msg(terminal.Count(n, "device") + " did not fit, the longest offline first; raise limits.device_memory in the config")
		}
	}
	switch {
	case len(list) > 0:
	case problem != nil:
		return problem
	case q.Name != "" && q.State+q.Search != "":
		return fmt.Errorf("no device that is named %s matches the filter", terminal.Value(q.Name))
	case q.Name != "":
		return unknownDevice(ctx, q.Name, options.Proxy, table)
	}
	out := bufio.NewWriter(options.Stdout)
	switch {
	case options.JSON:
		for i := range list {
			problem = errors.Join(problem, writeJSON(out, &list[i]))
		}
	case q.Name != "":
		writePages(out, list, options.Style)
	default:
		writeTable(out, list, options.Style)
	}
	return errors.Join(problem, out.Flush())
}

// unknownDevice suggests a name among those lately seen by the proxy, or else in the table of the captures.
func unknownDevice(ctx context.Context, name string, proxy *Proxy, table *devices.Table) error {
	var known []devices.Device
	lately, ifCapture := devices.Query{Sort: "last_seen", Limit: pageSize}, "no file has that name either"
	if proxy != nil {
		known, _ = proxy.page(ctx, lately) // the error below is right without a suggestion
		ifCapture = "to read a capture, leave out --admin"
	} else {
		known, _ = table.List(lately)
	}
	err := fmt.Errorf("no device is named %s", terminal.Value(name))
	if strings.Contains(name, ".pcap") {
		return hint.With(err, ifCapture)
	}
	names := make([]string, len(known))
	for i := range known {
		names[i] = known[i].Name
	}
	return hint.With(err, hint.Closest(rules.CutText(name), names), `"mqttwarden devices" with no name lists them`)
}

// Trace writes a device's packets until the captures end, or until ctx does.
func Trace(ctx context.Context, options Options, name string) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	printer := tracePrinter{style: options.Style}
	var written int
	var writeErr error
	write := func(line devices.Line) {
		if written++; writeErr != nil {
			return
		}
		if options.JSON {
			writeErr = writeJSON(options.Stdout, &line)
		} else {
			_, writeErr = io.WriteString(options.Stdout, printer.text(&line))
		}
		if writeErr != nil {
			stop()
		}
	}
	var err error
	if options.Proxy != nil {
		err = options.Proxy.trace(ctx, name, write)
	} else {
		table := devices.New(devices.Options{Memory: options.Config.Limits.DeviceMemory})
		table.Follow(name, write)
		if terminal.IsTerminal(options.Stdout) {
			options.Stderr = io.Discard // a progress bar would break into the lines
		}
		if err = analyze.Observe(ctx, options.Options, table); err == nil && written == 0 {
			err = unknownDevice(ctx, name, nil, table)
		}
	}
	if writeErr != nil {
		return writeErr
	}
	return err
}

func writeJSON(w io.Writer, value any) error {
	text, err := json.Marshal(value)
	if err == nil {
		_, err = w.Write(append(terminal.SafeJSON(text), '\n'))
	}
	return err
}
