package report

import (
	"bufio"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/results/web"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
)

//go:embed assets/*.html assets/*.css assets/*.js
var assets embed.FS

// namedSources is how many captures the page's heading names before it folds the rest away.
const namedSources = 3

// page is what assets/page.html shows.
type page struct {
	Run
	Tally   *tally
	Verdict verdict
	Advice  map[string]web.Advice
	// Unchecked says which rules were off or relaxed.
	Unchecked []string
	// HasLists says that there is something for the script to draw.
	HasLists        bool
	UnlistedDevices uint64
	MoreSources     []string
	Period          string
	ContentPolicy   string
	Style           template.CSS
	Script          template.JS
}

// writePage writes the template's head, the batches, the devices and then the template's foot.
func writePage(w io.Writer, run Run, t *tally, batches io.Reader) error {
	layout, err := template.New("").
		Funcs(template.FuncMap{"count": terminal.Number[int], "count64": terminal.Number[uint64], "text": web.Text}).
		ParseFS(assets, "assets/page.html")
	if err != nil {
		return err
	}
	p, out := newPage(run, t), bufio.NewWriter(w)
	if err := layout.ExecuteTemplate(out, "head", p); err != nil {
		return err
	}
	if _, err := io.Copy(out, batches); err != nil {
		return err
	}
	if err := writeDevices(&elementWriter{out: out}, run.Devices); err != nil {
		return err
	}
	if err := layout.ExecuteTemplate(out, "foot", p); err != nil {
		return err
	}
	return out.Flush()
}

func newPage(run Run, t *tally) page {
	style, script := web.Bundle(assets)
	p := page{
		Run:             run,
		Tally:           t,
		Advice:          map[string]web.Advice{},
		HasLists:        t.Total > 0 || len(run.Devices) > 0,
		UnlistedDevices: run.ForgottenDevices + uint64(max(0, len(run.Devices)-maxListedDevices)),
		Period:          period(run.First, run.Last),
		ContentPolicy:   securityPolicy(style, script),
		Style:           template.CSS(style),
		Script:          template.JS(script),
	}
	for id, rule := range t.rules {
		p.Advice[id] = rule.Advice
	}
	unchecked, lenient := relaxations(&run.Policy)
	p.Unchecked, p.Remarks = unchecked, slices.Clone(run.Remarks)
	if len(lenient) > 0 {
		p.Remarks = append(p.Remarks, "Relaxed: "+strings.Join(lenient, "; ")+".")
	}
	p.Verdict = t.verdict(run, len(unchecked) > 0)
	if len(run.Sources) > namedSources {
		p.Sources, p.MoreSources = run.Sources[:namedSources], run.Sources[namedSources:]
	}
	return p
}

// securityPolicy allows this one style and script, no request of any kind, and no string as markup.
func securityPolicy(style, script string) string {
	hash := func(text string) string {
		sum := sha256.Sum256([]byte(text))
		return base64.StdEncoding.EncodeToString(sum[:])
	}
	return fmt.Sprintf("default-src 'none'; style-src 'sha256-%s'; script-src 'sha256-%s'; "+
		"base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'", hash(style), hash(script))
}

func period(first, last time.Time) string {
	if first.IsZero() || last.IsZero() {
		return ""
	}
	from, to := first.UTC().Format(time.DateTime), last.UTC().Format(time.DateTime)
	if first.UTC().Format(time.DateOnly) == last.UTC().Format(time.DateOnly) {
		to = last.UTC().Format(time.TimeOnly)
	}
	return from + " to " + to + " UTC"
}
