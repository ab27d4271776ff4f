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

// printer writes findings and activity to standard output: through a queue, or directly if none may be lost.
type printer struct {
	render                   func(*rules.Finding) []byte
	renderActivity           func(*rules.Activity) []byte
	events                   format.EventSet
	queue                    *Queue
	lossLog, activityLossLog *zerolog.Logger

	mu     sync.Mutex
	direct io.Writer
	err    error
}

func newPrinter(options Options, events format.EventSet) *printer {
	p := &printer{events: events, lossLog: onceAMinute(options.Log), activityLossLog: onceAMinute(options.Log)}
	if p.chooseFormat(options); options.Lossless {
		p.direct = options.Stdout
		return p
	}
	p.queue = NewQueue(options.Stdout, options.Config.Limits.OutputBytes, func(dropped uint64) {
		options.Log.Warn().Uint64("dropped", dropped).Msg("standard output has caught up; it missed some findings")
	})
	return p
}

func isText(cfg *config.Config) bool { return cfg.Format == "" || cfg.Format == "text" }

func (p *printer) chooseFormat(options Options) {
	cfg := options.Config
	if isText(cfg) {
		style := StyleFor(cfg, options.Stdout)
		p.render = func(f *rules.Finding) []byte { return style.AppendFinding(nil, f, cfg.Verbose) }
		p.renderActivity = func(a *rules.Activity) []byte { return style.AppendActivity(nil, a) }
		return
	}
	encoder := format.Encoder{Format: format.Format(cfg.Format), Version: options.Version}
	p.render = func(f *rules.Finding) []byte { return append(encoder.AppendFinding(nil, f), '\n') }
	p.renderActivity = func(a *rules.Activity) []byte { return append(encoder.Append(nil, format.NewActivity(a)), '\n') }
}

func (p *printer) writeDirect(text []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err == nil {
		_, p.err = p.direct.Write(text)
	}
}

func (p *printer) printActivity(a *rules.Activity) {
	switch {
	case !p.events.Has(a.Event):
	case p.queue == nil:
		p.writeDirect(p.renderActivity(a))
	default:
		p.offer(record{p.renderActivity(a), counts{activity: 1}}, activityRank)
	}
}

func (p *printer) print(finding *rules.Finding) {
	if text := p.render(finding); p.queue == nil {
		p.writeDirect(text)
	} else {
		p.offer(record{text, counts{findings: finding.Faults()}}, rankOf(finding))
	}
}

func (p *printer) offer(r record, rank rank) {
	before := p.queue.Stats()
	p.queue.offer(r, rank)
	switch stats := p.queue.Stats(); {
	case stats.Err != nil:
		p.lossLog.Error().Err(stats.Err).Uint64("dropped", stats.Dropped).Msg("cannot write findings to standard output")
	case stats.Dropped > before.Dropped:
		p.lossLog.Error().Uint64("dropped", stats.Dropped).Str("setting", "limits.output_bytes").
			Msg("standard output is not being read; dropping findings for it")
	case stats.ActivityDropped > before.ActivityDropped:
		p.activityLossLog.Warn().Uint64("dropped", stats.ActivityDropped).Str("setting", "limits.output_bytes").
			Msg("standard output is not being read; dropping activity events for it")
	}
}

func (p *printer) close(ctx context.Context) error {
	if p.queue != nil {
		p.queue.Close(ctx)
		stats := p.queue.Stats()
		if missed := stats.Dropped + uint64(stats.Waiting); missed > 0 {
			return fmt.Errorf("standard output did not take %d of %d findings", missed, missed+stats.Written)
		}
		if missed := stats.ActivityDropped + uint64(stats.ActivityWaiting); missed > 0 {
			return fmt.Errorf("standard output did not take %s", terminal.Count(missed, "activity event"))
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
