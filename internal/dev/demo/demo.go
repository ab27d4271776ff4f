package main

import (
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
)

// inCapture is what analyze must find. It kills nothing.
var inCapture = []string{
	"second-connect certain flagged",
	"resend-new-id certain flagged",
	"resend-new-id suspected flagged",
	"resend-new-id suspected flagged",
	"resend-new-id suspected flagged",
}

type demo struct {
	t         testbed.T
	out       io.Writer
	style     terminal.Style
	binary    string
	broker    *broker
	recording *recording
}

func run(t testbed.T, out io.Writer, binary, dir string) {
	must(t, os.MkdirAll(dir, 0o755))
	capture, err := os.Create(filepath.Join(dir, "plant.pcapng"))
	must(t, err)
	d := demo{t, out, terminal.StyleFor(out), binary, startBroker(t), newRecording(capture)}

	d.say("", "An embedded broker listens on "+d.broker.addr+". Each device reaches it through mqttwarden.")
	for i, s := range scenes {
		d.heading(i+1, s.title, s.story)
		d.play(s)
	}

	d.recording.addLostAck("tracker-09")
	must(t, d.recording.Close())
	must(t, capture.Close())
	d.heading(len(scenes)+1, "The same traffic in a capture", "It has one more device, whose PUBACK was sent and never arrived.")
	d.analyze(capture.Name(), filepath.Join(dir, "report.html"))
}

// play gives a scene a proxy of its own, whose exit shows that no further finding was on its way.
func (d *demo) play(s scene) {
	addr := testbed.FreeAddr(d.t)
	proxy := d.start("proxy", "--listen", addr, "--upstream", d.broker.addr, "--mode", s.mode, "--verbose")
	proxy.AwaitPort(testbed.Local, addr)
	s.play(&device{t: d.t, name: s.device, proxyAddr: addr, broker: d.broker, recording: d.recording})
	d.finish(proxy, proxy.Stop(), 0, s.findings)

	if delivered := d.broker.delivered.Swap(0); delivered != int64(s.delivered) {
		d.t.Fatalf("the broker has %d messages from %s, and should have %d", delivered, s.device, s.delivered)
	}
	if d.broker.secondConnects.Load() > 0 {
		d.t.Fatalf("a second CONNECT reached the broker")
	}
	d.say("   => ", d.style.Bold(s.moral))
}

func (d *demo) analyze(capture, report string) {
	analysis := d.start("analyze", "--report", report, capture)
	d.finish(analysis, analysis.Wait(), 1, inCapture)
	d.say("", d.style.Bold("All went as expected. Open "+report+" in a browser."))
}

// command is a run of mqttwarden that prints text for the audience, and writes JSON for the checks.
type command struct {
	*testbed.Process
	findingsFile string
}

func (d *demo) start(name string, args ...string) command {
	d.say("   ", d.style.Dim("$ mqttwarden "+name+" "+strings.Join(args, " ")))
	file := filepath.Join(d.t.TempDir(), "findings.json")
	sink := url.URL{Scheme: "file", Path: filepath.ToSlash(file)}
	color := "never"
	if d.style.Color {
		color = "always"
	}
	args = append([]string{name, "--format", "text", "--color", color, "--sink", sink.String()}, args...)
	return command{testbed.Start(d.t, d.binary, args...), file}
}

// finish shows what a command printed, and checks its exit status and findings.
func (d *demo) finish(c command, status, wantStatus int, want []string) {
	if text := strings.TrimSpace(c.Stdout()); text != "" {
		d.say("", "")
		d.say("   ", text)
	}
	d.say("", "")
	if status != wantStatus {
		d.t.Fatalf("mqttwarden exited with status %d, and should have with %d", status, wantStatus)
	}
	lines, err := os.ReadFile(c.findingsFile)
	if !os.IsNotExist(err) {
		must(d.t, err)
	}
	var got []string
	for _, finding := range testbed.ParseFindings(d.t, string(lines)) {
		got = append(got, outcome(finding))
	}
	if !slices.Equal(got, want) {
		d.t.Fatalf("mqttwarden found %q, and should have found %q", got, want)
	}
}

func outcome(f testbed.Finding) string {
	action := "flagged"
	if f.Action == "kill" && !f.WouldKill {
		action = "killed"
	}
	return f.Rule + " " + f.Confidence + " " + action
}

func (d *demo) heading(number int, title, story string) {
	d.say("\n", d.style.Bold(fmt.Sprintf("%d. %s", number, title)))
	d.say("   ", story)
}

// say prints each line of a text after a prefix.
func (d *demo) say(prefix, text string) {
	for line := range strings.SplitSeq(text, "\n") {
		_, err := fmt.Fprintln(d.out, strings.TrimRight(prefix+line, " "))
		must(d.t, err)
	}
}

func must(t testbed.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
