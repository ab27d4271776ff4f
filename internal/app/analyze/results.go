package analyze

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/mqttwarden/mqttwarden/internal/capture"
	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/internal/results/junit"
	"github.com/mqttwarden/mqttwarden/internal/results/report"
	"github.com/mqttwarden/mqttwarden/internal/results/summary"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/rules"
)

// results are the files that analyze writes at its end. They are opened first, so that a bad path
// does not cost a long run.
type results struct {
	options *Options
	// files is keyed by flag. Standard output is nil.
	files   map[string]*os.File
	page    *report.Report
	devices *devices.Table
	suite   *junit.Suite
}

var resultFlags = []string{"summary", "report", "junit"}

// path returns the file that a flag names.
func (o *Options) path(flag string) string {
	return map[string]string{"config": o.ConfigPath, "keylog": o.KeyLog, "summary": o.Summary, "report": o.Report, "junit": o.JUnit}[flag]
}

func openResults(options *Options) (*results, error) {
	r := &results{options: options, files: map[string]*os.File{}}
	var err error
	for _, flag := range resultFlags {
		if path := options.path(flag); path != "" && err == nil {
			err = r.open(flag, path)
		}
	}
	if options.Report != "" && err == nil {
		r.page, err = report.New()
	}
	if err != nil {
		r.close()
		return nil, err
	}
	if options.JUnit != "" {
		r.suite = junit.New(options.FailOn)
	}
	return r, nil
}

func (r *results) open(flag, path string) error {
	if path == "-" {
		r.files[flag] = nil
		return nil
	}
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		if looksLikeCapture(path) {
			return hint.With(fmt.Errorf("--%s would overwrite the capture %s", flag, path), "--"+flag+" takes the name of a file to write")
		}
		for name, list := range r.options.Config.Lists {
			if isFile(info, list.File) {
				return fmt.Errorf("--%s would overwrite the list %s", flag, name)
			}
		}
		if other := r.flagNaming(info); other != "" {
			return fmt.Errorf("--%s and --%s name the same file", other, flag)
		}
	}
	file, err := os.Create(path)
	if err != nil {
		return fmt.Errorf("--%s: %w", flag, err)
	}
	r.files[flag] = file
	return nil
}

// flagNaming returns the flag under which a file is already read or written, if there is one.
func (r *results) flagNaming(file os.FileInfo) string {
	for _, flag := range slices.AppendSeq([]string{"config", "keylog"}, maps.Keys(r.files)) {
		if isFile(file, r.options.path(flag)) {
			return flag
		}
	}
	return ""
}

func isFile(file os.FileInfo, path string) bool {
	info, err := os.Stat(path)
	return err == nil && os.SameFile(file, info)
}

// looksLikeCapture catches "--summary a.pcap b.pcap", where the flag was taken for a switch.
func looksLikeCapture(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	return capture.Recognize(file)
}

// attach asks the engine for what only the report shows.
func (r *results) attach(options *rules.Options, limits *config.Limits) {
	if r.page != nil {
		options.Trail, options.Sequel = max(options.Trail, limits.Trail), r.page.Sequel
		r.devices = devices.New(devices.Options{Memory: limits.DeviceMemory})
		r.devices.Attach(options)
	}
}

func (r *results) add(finding rules.Finding) {
	if r.page != nil {
		r.page.Add(finding)
	}
	if r.suite != nil {
		r.suite.Add(finding)
	}
}

func (r *results) write(s *summary.Run) error {
	policy := r.options.Config.Policy()
	return errors.Join(
		r.writeFile("summary", s.WriteJSON),
		r.writeFile("report", func(w io.Writer) error {
			return r.page.Write(w, report.Run{
				Version: r.options.Version, Sources: s.Files, Live: r.options.Live, Policy: policy, First: s.First, Last: s.Last,
				Frames: s.Frames, Connections: s.Connections, Packets: s.Packets, NotInspected: s.Omissions(), Problem: s.Problem,
				Remarks: s.Remarks(), Repairs: s.Repair.Sentences(), Devices: r.devices.All(), ForgottenDevices: r.devices.Forgotten(),
			})
		}),
		r.writeFile("junit", func(w io.Writer) error {
			return r.suite.Write(w, junit.Run{
				Sources: s.Files, Rules: policy.All(), Off: r.options.Config.RulesOff(),
				Repairs: s.Repair.Sentences(), NotInspected: s.Omissions(), Problem: s.Problem,
			})
		}),
	)
}

func (r *results) writeFile(flag string, write func(io.Writer) error) error {
	file, wanted := r.files[flag]
	if !wanted {
		return nil
	}
	buffered := bufio.NewWriter(r.options.Stdout)
	if file != nil {
		buffered.Reset(file)
	}
	err := write(buffered)
	if err == nil {
		err = buffered.Flush()
	}
	if delete(r.files, flag); file != nil {
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		return fmt.Errorf("--%s: %w", flag, err)
	}
	return nil
}

// close releases what a failed run left open.
func (r *results) close() {
	for _, file := range r.files {
		if file != nil {
			_ = file.Close()
		}
	}
	if r.page != nil {
		_ = r.page.Close()
	}
}
