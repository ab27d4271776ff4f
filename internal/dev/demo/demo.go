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
	d.heading(1, "A duplicate, and its repair", meterStory)
	outcomes := d.compareModes(filepath.Join(dir, "meter.pcapng"))
	d.say("   ", outcomes)
	for i, s := range scenes {
		d.heading(i+2, s.title, s.story)
		d.play(s)
	}

	d.recording.addLostAck("tracker-09")
	must(t, d.recording.Close())
	must(t, capture.Close())
	d.heading(len(scenes)+2, "The same traffic in a capture", "It has one more device, whose PUBACK was sent and never arrived.")
	report := filepath.Join(dir, "report.html")
	analysis := d.start("analyze", "--report", report, capture.Name())
	d.finish(analysis, analysis.Wait(), 1, inCapture)

	// The start has scrolled away by now, and is what matters most.
	d.say("", meterStory+"\n")
	d.say("  ", outcomes)
	d.say("\n", d.style.Bold("All went as expected. Open "+report+" in a browser, or see the dashboard with: make demo ARGS=-live"))
}

// playThrough gives a device a proxy of its own, whose exit shows that no further finding was on its way.
func (d *demo) playThrough(player *device, play func(*device), findings []string, flags ...string) {
	player.t, player.broker, player.proxyAddr = d.t, d.broker, testbed.FreeAddr(d.t)
	proxy := d.start("proxy", append([]string{"--listen", player.proxyAddr, "--upstream", d.broker.addr}, flags...)...)
	proxy.AwaitPort(testbed.Local, player.proxyAddr)
	play(player)
	d.finish(proxy, proxy.Stop(), 0, findings)
}

func (d *demo) play(s scene) {
	d.playThrough(&device{name: s.device, recording: d.recording}, s.play, s.findings, "--mode", s.mode, "--verbose")
	if delivered := d.broker.delivered.Swap(0); delivered != int64(s.delivered) {
		d.t.Fatalf("the broker has %d messages from %s, and should have %d", delivered, s.device, s.delivered)
	}
	if d.broker.secondConnects.Load() > 0 {
		d.t.Fatalf("a second CONNECT reached the broker")
	}
	d.say("   => ", d.style.Bold(s.moral))
}

// command is a run of mqttwarden that prints text for the audience, and writes JSON for the checks.
type command struct {
	*testbed.Process
	findingsFile string
}

func (d *demo) start(name string, args ...string) command {
	d.say("   ", d.style.Dim(commandLine(append([]string{name}, args...))))
	file := filepath.Join(d.t.TempDir(), "findings.json")
	sink := url.URL{Scheme: "file", Path: filepath.ToSlash(file)}
	color := "never"
	if d.style.Color {
		color = "always"
	}
	args = append([]string{name, "--format", "text", "--color", color, "--sink", sink.String()}, args...)
	return command{testbed.Start(d.t, d.binary, args...), file}
}

// commandLine writes a command as one would type it.
func commandLine(args []string) string {
	return strings.ReplaceAll("$ mqttwarden "+strings.Join(args, " "), meterTopics, "'"+meterTopics+"'")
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
	} else if f.Action == "repair" && !strings.Contains(f.Line, `"would_repair":true`) {
		action = "repaired"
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
