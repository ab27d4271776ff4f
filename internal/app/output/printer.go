package output

import (
	"context"
	"fmt"
	"io"
	"sync"

	"github.com/rs/zerolog"

	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/siem/format"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
	"github.com/mqttwarden/mqttwarden/rules"
)

// printer writes findings to standard output: through a queue, or directly if none may be lost.
type printer struct {
	render  func(*rules.Finding) []byte
	queue   *Queue
	lossLog *zerolog.Logger

	mu     sync.Mutex
	direct io.Writer
	err    error
}

func newPrinter(options Options) *printer {
	p := &printer{render: renderer(options), lossLog: onceAMinute(options.Log)}
	if options.Lossless {
		p.direct = options.Stdout
		return p
	}
	p.queue = NewQueue(options.Stdout, options.Config.Limits.OutputBytes, func(dropped uint64) {
		options.Log.Warn().Uint64("dropped", dropped).Msg("standard output has caught up; it missed some findings")
	})
	return p
}

func isText(cfg *config.Config) bool { return cfg.Format == "" || cfg.Format == "text" }

func renderer(options Options) func(*rules.Finding) []byte {
	cfg := options.Config
	if isText(cfg) {
		style := StyleFor(cfg, options.Stdout)
		return func(f *rules.Finding) []byte { return style.AppendFinding(nil, f, cfg.Verbose) }
	}
	encoder := format.Encoder{Format: format.Format(cfg.Format), Version: options.Version}
	return func(f *rules.Finding) []byte { return append(encoder.AppendFinding(nil, f), '\n') }
}

func (p *printer) print(finding *rules.Finding) {
	text := p.render(finding)
	if p.queue == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.err == nil {
			_, p.err = p.direct.Write(text)
		}
		return
	}
	before := p.queue.Stats()
	p.queue.offer(record{text, finding.Faults()}, finding.Killed())
	switch stats := p.queue.Stats(); {
	case stats.Err != nil:
		p.lossLog.Error().Err(stats.Err).Uint64("dropped", stats.Dropped).Msg("cannot write findings to standard output")
	case stats.Dropped > before.Dropped:
		p.lossLog.Error().Uint64("dropped", stats.Dropped).Str("setting", "limits.output_bytes").
			Msg("standard output is not being read; dropping findings for it")
	}
}

func (p *printer) close(ctx context.Context) error {
	if p.queue != nil {
		p.queue.Close(ctx)
		stats := p.queue.Stats()
		if missed := stats.Dropped + uint64(stats.Waiting); missed > 0 {
			return fmt.Errorf("standard output did not take %d of %d findings", missed, missed+stats.Written)
		}
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err != nil {
		return fmt.Errorf("cannot write findings: %w", p.err)
	}
	return nil
}

// StyleFor returns the style of text written to w, as the color setting has it.
func StyleFor(cfg *config.Config, w io.Writer) terminal.Style {
	style := terminal.StyleFor(w)
	if cfg.Color != "auto" {
		style.Color = cfg.Color == "always"
	}
	return style
}
