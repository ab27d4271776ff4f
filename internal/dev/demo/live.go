package main

import (
	"context"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
)

// runLive keeps the fleet running behind the dashboard for a time.
func runLive(t testbed.T, out io.Writer, binary string, span time.Duration) {
	d := demo{t: t, out: out, style: terminal.StyleFor(out), binary: binary, broker: startBroker(t)}
	proxy, admin := d.startLive()
	d.say("\n", d.style.Bold("Open http://"+admin+"/ in a browser."))
	d.say("", "Some of the "+terminal.Count(len(fleet()), "device")+" have faults. All stops after "+span.String()+", or at Ctrl-C.")
	for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(min(span, time.Second)) {
		if proxy.Exited() {
			t.Fatalf("mqttwarden has stopped")
		}
	}
}

// startLive starts a proxy that repairs, and the fleet. They end with the demo. It returns the admin server's address.
func (d *demo) startLive() (proxy *testbed.Process, admin string) {
	addr, admin, data := testbed.FreeAddr(d.t), testbed.FreeAddr(d.t), d.t.TempDir()
	sink := url.URL{Scheme: "file", Path: filepath.ToSlash(filepath.Join(data, "findings.json")), RawQuery: "name=findings.json"}
	args := []string{"proxy", "--listen", addr, "--upstream", d.broker.addr, "--mode", "repair", "--unique", meterTopics, "--admin", admin}
	d.say("", d.style.Dim(commandLine(args)))
	cmd := testbed.Local.Command(d.t, d.binary, append(args, "--data", data, "--sink", sink.String())...)
	cmd.Stdout, cmd.Env = io.Discard, append(os.Environ(), "MQTTWARDEN_SENSOR=demo")
	proxy = testbed.StartCommand(d.t, cmd)
	proxy.AwaitPort(testbed.Local, addr)

	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for i, member := range fleet() {
		running.Go(func() { member.live(ctx, addr, i) })
	}
	d.t.Cleanup(func() {
		stop()
		running.Wait()
	})
	return proxy, admin
}
