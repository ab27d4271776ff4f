package analyze

import (
	"io"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
)

const (
	// barDelay keeps the bar away from short runs.
	barDelay   = 500 * time.Millisecond
	barRefresh = 100 * time.Millisecond
)

// progressBar shows how much of a long capture is read. A nil one shows nothing.
type progressBar struct {
	w     io.Writer
	bar   *progressbar.ProgressBar
	due   time.Time
	drawn bool
}

func newProgressBar(w io.Writer) *progressBar {
	if !terminal.IsTerminal(w) {
		return nil
	}
	return &progressBar{w: w, due: time.Now().Add(barDelay)}
}

// show draws the bar. A terminal that fails to take it is no reason to stop.
func (p *progressBar) show(done, total int64) {
	if p == nil || done >= total {
		return
	}
	if p.bar == nil {
		p.bar = progressbar.NewOptions64(total, progressbar.OptionSetWriter(p.w), progressbar.OptionSetDescription("reading"),
			progressbar.OptionShowBytes(true), progressbar.OptionSetWidth(24))
		p.bar.StartWithoutRender()
	}
	if time.Now().Before(p.due) {
		return
	}
	_ = p.bar.Set64(done)
	p.due, p.drawn = time.Now().Add(barRefresh), true
}

// clear makes room for a line of output.
func (p *progressBar) clear() {
	if p != nil && p.drawn {
		_ = p.bar.Clear()
		p.drawn = false
	}
}
