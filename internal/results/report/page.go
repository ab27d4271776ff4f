package report

import (
	"bufio"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"io/fs"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
)

//go:embed assets/*.html assets/*.css assets/*.js
var assets embed.FS

// namedSources is how many captures the page's heading names before it folds the rest away.
const namedSources = 3

// page is what assets/page.html shows.
type page struct {
	Run
	Tally       *tally
	Verdict     verdict
	MoreSources []string
	Period      string
	Policy      string
	Style       template.CSS
	Script      template.JS
}

// writePage writes the template's head, the batches and then the template's foot.
func writePage(w io.Writer, run Run, t *tally, batches io.Reader) error {
	layout, err := template.New("").
		Funcs(template.FuncMap{"count": terminal.Number[int], "count64": terminal.Number[uint64], "text": wireText}).
		ParseFS(assets, "assets/page.html")
	if err != nil {
		return err
	}
	p, err := newPage(run, t)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(w)
	if err := layout.ExecuteTemplate(out, "head", p); err != nil {
		return err
	}
	if _, err := io.Copy(out, batches); err != nil {
		return err
	}
	if err := layout.ExecuteTemplate(out, "foot", p); err != nil {
		return err
	}
	return out.Flush()
}

func newPage(run Run, t *tally) (page, error) {
	style, err := concatenate("assets/*.css")
	if err != nil {
		return page{}, err
	}
	script, err := concatenate("assets/*.js")
	if err != nil {
		return page{}, err
	}
	script = "'use strict';\n" + script + "main();\n"
	p := page{
		Run:     run,
		Tally:   t,
		Verdict: t.verdict(run),
		Period:  period(run.First, run.Last),
		Policy:  securityPolicy(style, script),
		Style:   template.CSS(style),
		Script:  template.JS(script),
	}
	if len(run.Sources) > namedSources {
		p.Sources, p.MoreSources = run.Sources[:namedSources], run.Sources[namedSources:]
	}
	return p, nil
}

func concatenate(pattern string) (string, error) {
	names, err := fs.Glob(assets, pattern)
	if err != nil {
		return "", err
	}
	var all strings.Builder
	for _, name := range names {
		content, err := assets.ReadFile(name)
		if err != nil {
			return "", err
		}
		all.Write(content)
	}
	// A browser hashes the text with its line ends normalised, and a Windows checkout may have CRLF.
	return strings.ReplaceAll(all.String(), "\r\n", "\n"), nil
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
