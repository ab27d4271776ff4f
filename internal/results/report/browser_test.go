//go:build real

package report

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/capture/synth"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/rules"
)

// tab is a report open in Chromium.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func openInChromium(t *testing.T, r *Report, run Run) tab {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(testbed.Require(t, "chromium")),
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND"))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	path := testbed.WriteFile(t, "report.html", render(t, r, run))
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)

	b := tab{t, ctx}
	b.do(chromedp.EmulateViewport(1280, 900))
	start := time.Now()
	b.do(chromedp.Navigate("file://" + path))
	b.await(`!document.querySelector('#explorer').hidden`)
	t.Logf("the page was ready after %s", time.Since(start))
	return b
}

func (b tab) do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, actions...))
}

func evaluate[T any](b tab, expression string) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression))
	require.NoError(b.t, err)
	return value
}

func (b tab) await(condition string) {
	b.t.Helper()
	testbed.Await(b.t, condition, func() bool { return evaluate[bool](b, "Boolean("+condition+")") })
}

// texts returns the text of each element that a selector matches.
func (b tab) texts(selector string) []string {
	b.t.Helper()
	return evaluate[[]string](b, fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e.textContent)`, selector))
}

// click clicks an element, and waits for the first finding's evidence.
func (b tab) click(selector string) {
	b.t.Helper()
	b.do(chromedp.Click(chromedp.CSS(selector)))
	b.await(`document.querySelector('.diagram')`)
}

// checkWidths looks for sideways scrolling. With SCREENSHOTS set, it saves pictures in that folder.
func (b tab) checkWidths() {
	for _, view := range []struct {
		width  int64
		scheme string
	}{{390, "light"}, {1280, "dark"}, {1280, "light"}} {
		b.do(chromedp.EmulateViewport(view.width, 1700))
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: view.scheme}},
		})
		require.NoError(b.t, err)
		assert.LessOrEqual(b.t, evaluate[int64](b, `document.documentElement.scrollWidth`), view.width)
		if dir := os.Getenv("SCREENSHOTS"); dir != "" {
			picture, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
			require.NoError(b.t, err)
			name := fmt.Sprintf("%s-%d-%s.png", b.t.Name(), view.width, view.scheme)
			require.NoError(b.t, os.WriteFile(filepath.Join(dir, name), picture, 0o644))
		}
	}
}

func TestCountsInChromium(t *testing.T) {
	r, count := newReport(t), resend(1, "pump", "t")
	count.Count, count.FirstTime, count.Trail = 4900, noon, nil
	r.Add(resend(0, "pump", "t"))
	r.Add(count)
	b := openInChromium(t, r, Run{})
	assert.Equal(t, []string{"4,901 findings"}, b.texts("#matches"))
	assert.Equal(t, []string{"4,901", "4,901"}, b.texts("#by-rule b, #by-device b"))
	assert.Contains(t, b.texts("#timeline p")[0], "The tallest has 4,900 findings.")
	assert.Contains(t, b.texts(".headline .tag"), "4,900 times")
}

func TestMarkupInChromium(t *testing.T) {
	r, finding := newReport(t), resend(0, markup, markup+strings.Repeat("x", 150))
	r.Add(finding)
	r.Sequel(finding.ID, ack(finding, 8))
	b := openInChromium(t, r, Run{Sources: []string{markup}, NotInspected: []string{markup}, Packets: 7})

	assert.Equal(t, "1 fault proven · mqttwarden", evaluate[string](b, `document.title`))
	assert.Empty(t, b.texts("img"))
	assert.Equal(t, []string{markup, markup, markup, markup}, b.texts(".sources code, #not-inspected li, #by-device bdi, .device"))
	assert.Contains(t, b.texts(".facts dd"), finding.Topic)
	assert.Equal(t, []string{"PUBLISH 7", "original", "PUBACK 7", "ack never arrived", "PUBLISH 8", "copy"},
		b.texts(":is(.original, .lost, .offender) :is(b, mark)"))
	assert.Equal(t, []string{"Reconnect from [2001:db8::10]:40002"}, b.texts(".reconnect"))
	assert.Equal(t, []string{"PUBACK 8"}, b.texts(".step:last-child b"))
	rule, _ := rules.Lookup(finding.Rule)
	assert.Equal(t, []string{rule.Fix}, b.texts(".fix"))
	assert.Equal(t, []string{"MQTT-4.4.0-1 of MQTT 3.1.1"}, b.texts("cite"))
	b.checkWidths()

	t.Run("the page's policy refuses markup", func(t *testing.T) {
		refusal := evaluate[string](b, `try { document.createElement('p').innerHTML = '<b>'; '' } catch (e) { e.name }`)
		assert.Equal(t, "TypeError", refusal)
	})
	t.Run("tshark takes the filters", func(t *testing.T) {
		var file strings.Builder
		capture := synth.New(&file, synth.Options{})
		for _, client := range []rules.Summary{finding.Trail[0], finding.Trail[5], {ClientAddr: finding.BrokerAddr}} {
			capture.Dial(client.ClientAddr, finding.BrokerAddr)
		}
		require.NoError(t, capture.Close())
		path := testbed.WriteFile(t, "site.pcapng", file.String())
		var frames []string
		for _, filter := range b.texts(".wireshark code") {
			frames = append(frames, testbed.Run(t, "tshark", "-n", "-r", path, "-Y", filter, "-T", "fields", "-e", "frame.number"))
		}
		assert.Equal(t, []string{"1\n2\n3\n4\n5\n6\n7\n", "1\n2\n3\n4\n5\n6\n"}, frames)
	})
}

func TestAHundredThousandFindingsInChromium(t *testing.T) {
	r := newReport(t)
	for n := range 100_000 {
		f := resend(n, fmt.Sprintf("pump-%04d", n%5000), "plant/valve")
		if n%10 == 9 {
			f.Rule, f.Severity, f.Confidence = "packet-id-in-use", rules.Medium, rules.Suspected
		}
		r.Add(f)
		r.Sequel(f.ID, ack(f, uint16(n)))
	}
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	assert.Less(t, memory.HeapAlloc, uint64(16<<20))
	t.Logf("%d MB of findings, %d MB of heap", r.batches.size/1e6, memory.HeapAlloc/1e6)
	b := openInChromium(t, r, Run{Sources: []string{"site.pcap"}, Packets: 700_000})

	assert.Equal(t, []string{"resend-new-id90,000", "packet-id-in-use10,000"}, b.texts("#by-rule .bar"))
	assert.Less(t, evaluate[int](b, `document.querySelectorAll('main *').length`), 2000)
	b.checkWidths()
	b.click(".list-head .last")
	assert.Equal(t, "2026-03-02 15:46:39.000", b.texts("time")[49])

	b.click("#by-rule .bar.medium")
	assert.Equal(t, []string{"10,000 of 100,000 findings"}, b.texts("#matches"))
	b.click("#timeline .column")
	assert.Equal(t, []string{"360 of 100,000 findings"}, b.texts("#matches"))
	b.click(".chip")
	b.click(".chip")

	start := time.Now()
	b.do(chromedp.SendKeys(chromedp.CSS("#q"), "P-4321"))
	b.await(`document.querySelector('.diagram')`)
	t.Logf("six keys took %s", time.Since(start))
	assert.Equal(t, []string{"20 of 100,000 findings"}, b.texts("#matches"))
	assert.Equal(t, []string{"PUBACK 4321"}, b.texts(".step:last-child b"))

	b.await(fmt.Sprintf(`(location.hash = 'q=%032x') && document.querySelectorAll('.finding').length == 1`, 99_998))
	b.await(`document.querySelector('.diagram')`)
	assert.Contains(t, b.texts(".wireshark code")[0], "999986, 999987}")
}

func TestLiveTrafficHasNoFrameFilterInChromium(t *testing.T) {
	r := newReport(t)
	r.Add(resend(0, "pump", "t"))
	b := openInChromium(t, r, Run{Sources: []string{"eth0"}, Live: true})
	assert.Equal(t, []string{"The whole connections"}, b.texts(".wireshark span"))
}

func TestTheScriptsTypesHold(t *testing.T) {
	output, err := exec.Command(testbed.Require(t, "tsc"), "--project", "assets/jsconfig.json").CombinedOutput()
	assert.NoError(t, err, "%s", output)
}
