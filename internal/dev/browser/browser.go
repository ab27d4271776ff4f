// Package browser drives Chromium for the tests of the report and the dashboard.
package browser

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// Hostile is a name that would run as a script, end an element or begin a comment, if a page took it for markup.
const Hostile = `</script><img src=x onerror="document.title='owned'"><!--<script>&amp;`

// watchForFaults collects, in the page, what a user would only see in the console.
const watchForFaults = `window.pageFaults = [];
addEventListener('error', (e) => pageFaults.push(e.message));
addEventListener('unhandledrejection', (e) => pageFaults.push(String(e.reason)));
addEventListener('securitypolicyviolation', (e) => pageFaults.push('policy: ' + e.violatedDirective + ' ' + e.blockedURI));`

// Tab is a page open in Chromium.
type Tab struct {
	t   *testing.T
	ctx context.Context
}

// Open starts a Chromium that can reach nothing but 127.0.0.1, and loads a page. The test fails if the page
// that is open at its end has had a script error, or has broken its content policy.
func Open(t *testing.T, url string) Tab {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(testbed.Require(t, "chromium")),
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("disable-background-networking", true), chromedp.Flag("disable-sync", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.WSURLReadTimeout(2*time.Minute)) // The first start on a new machine reads it all from disk.
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)

	b := Tab{t, ctx}
	b.Do(chromedp.EmulateViewport(1280, 900))
	_, err := chromedp.Call(ctx, page.AddScriptToEvaluateOnNewDocument, page.AddScriptToEvaluateOnNewDocumentParams{Source: watchForFaults})
	require.NoError(t, err)
	b.Do(chromedp.Navigate(url))
	t.Cleanup(func() {
		if assert.Empty(t, Evaluate[[]string](b, "pageFaults")); t.Failed() {
			t.Logf("the page at %s read:\n%.3000s", Evaluate[string](b, "location.hash"), Evaluate[string](b, "document.body.innerText"))
		}
	})
	return b
}

// In returns the same tab for a subtest.
func (b Tab) In(t *testing.T) Tab { return Tab{t, b.ctx} }

// Do runs actions, which must succeed.
func (b Tab) Do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, actions...))
}

// Evaluate returns the value of an expression in the page.
func Evaluate[T any](b Tab, expression string) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression))
	require.NoError(b.t, err)
	return value
}

// Run runs statements in the page.
func (b Tab) Run(statements string) {
	b.t.Helper()
	Evaluate[bool](b, statements+"; true")
}

// Await waits until an expression is true.
func (b Tab) Await(condition string) {
	b.t.Helper()
	testbed.Await(b.t, condition, func() bool { return Evaluate[bool](b, "Boolean("+condition+")") })
}

// Texts returns the text of each element that a selector matches.
func (b Tab) Texts(selector string) []string {
	b.t.Helper()
	return Evaluate[[]string](b, fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e.textContent)`, selector))
}

// AwaitText waits until some element that a selector matches holds a text.
func (b Tab) AwaitText(selector, text string) {
	b.t.Helper()
	testbed.Await(b.t, fmt.Sprintf("%q in %s", text, selector), func() bool {
		return slices.ContainsFunc(b.Texts(selector), func(shown string) bool { return strings.Contains(shown, text) })
	})
}

// Click clicks the first element that a selector matches, once there is one.
func (b Tab) Click(selector string) {
	b.t.Helper()
	b.Do(chromedp.Click(chromedp.CSS(selector)))
}

// Type gives the focus to the first element that a selector matches, once there is one, and presses keys.
func (b Tab) Type(selector, keys string) {
	b.t.Helper()
	b.Await(fmt.Sprintf(`document.querySelector(%q)`, selector))
	b.Run(fmt.Sprintf(`document.querySelector(%q).focus()`, selector))
	b.Do(chromedp.KeyEvent(keys))
}

// HasFocus reports whether the element with the focus matches a selector, and nothing covers it.
func (b Tab) HasFocus(selector string) bool {
	b.t.Helper()
	return Evaluate[bool](b, fmt.Sprintf(`(() => {
		const e = document.activeElement, box = e.getClientRects()[0];
		return e.matches(%q) && e.contains(document.elementFromPoint(box.left + box.width / 2, box.top + 3));
	})()`, selector))
}

// Printed prints the page, and returns the text of each element that a selector matched on the paper.
func (b Tab) Printed(selector string) []string {
	b.t.Helper()
	b.Run(fmt.Sprintf(`addEventListener('beforeprint', () => {
		window.printed = [...document.querySelectorAll(%q)].map(e => e.textContent);
	}, {once: true})`, selector))
	_, err := chromedp.Run(b.ctx, chromedp.PrintToPDF(chromedp.PDFPageRanges("1")))
	require.NoError(b.t, err)
	return Evaluate[[]string](b, "printed")
}

// CheckWidths looks for sideways scrolling, on a phone and on a desk, in light and dark. With SCREENSHOTS
// set, it saves pictures in that folder.
func (b Tab) CheckWidths() {
	b.t.Helper()
	for _, view := range []struct {
		width  int64
		scheme string
	}{{360, "light"}, {900, "dark"}, {1280, "light"}} {
		b.Do(chromedp.EmulateViewport(view.width, 900))
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: view.scheme}},
		})
		require.NoError(b.t, err)
		assert.LessOrEqual(b.t, Evaluate[int64](b, `document.documentElement.scrollWidth`), view.width)
		if dir := os.Getenv("SCREENSHOTS"); dir != "" {
			picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			require.NoError(b.t, err)
			name := fmt.Sprintf("%s-%d-%s.png", strings.ReplaceAll(b.t.Name(), "/", "-"), view.width, view.scheme)
			require.NoError(b.t, os.WriteFile(filepath.Join(dir, name), picture, 0o644))
		}
	}
}
