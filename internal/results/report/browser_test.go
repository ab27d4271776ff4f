//go:build real

package report

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/capture/synth"
	"github.com/mqttwarden/mqttwarden/internal/dev/browser"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/rules"
)

const heading = "#findings .list-head h2"

func openInChromium(t *testing.T, r *Report, run Run) browser.Tab {
	b := browser.Open(t, "file://"+testbed.WriteFile(t, "report.html", render(t, r, run)))
	b.Await(`!document.querySelector('#explorer').hidden && !document.querySelector('.stand-in')`)
	return b
}

// visit changes the address as a user would, and waits for the open findings' evidence.
func visit(b browser.Tab, fragment string) {
	b.Run(fmt.Sprintf(`window.arrived = false; addEventListener('hashchange', () => arrived = true, {once: true}); location.hash = %q`, fragment))
	b.Await(`arrived && !document.querySelector('.stand-in')`)
}

func TestHostileNamesInChromium(t *testing.T) {
	const hebrew, long = "בית/חדר", 200
	r, finding := newReport(t), resend(0, browser.Hostile, browser.Hostile+strings.Repeat("x", 150))
	r.Add(finding)
	r.Sequel(finding.ID, ack(finding, 8))
	names := []string{"a b", "a  b", "a b ", strings.Repeat("n", long) + "1nnn", strings.Repeat("n", long) + "2nnn"}
	for n, name := range names {
		r.Add(resend(n+1, name, hebrew))
	}
	fleet := []devices.Device{{
		ClientID: browser.Hostile, Username: browser.Hostile, Addresses: []string{}, Connections: []devices.Connection{}, Refusals: []devices.Connection{},
		Topics: []devices.Topic{{Topic: finding.Topic, Payloads: devices.Unknown}}, Received: []devices.Topic{},
		Subscriptions: []devices.Subscription{}, Faults: []devices.Fault{}, BrokerFaults: []devices.Fault{},
	}}
	b := openInChromium(t, r, Run{Sources: []string{browser.Hostile}, NotInspected: []string{browser.Hostile}, Packets: 7, Devices: fleet})

	assert.Equal(t, "6 faults proven · mqttwarden", browser.Evaluate[string](b, `document.title`))
	for _, selector := range []string{".sources code", "#not-inspected li", "#by-device .name", ".device", ".actors .name"} {
		assert.Equal(t, browser.Hostile, b.Texts(selector)[0], selector)
	}
	assert.Contains(t, b.Texts(".facts dd"), finding.Topic)
	assert.Equal(t, []string{"PUBLISH 7", "original", "PUBACK 7", "ack never arrived", "PUBLISH 8", "copy"},
		b.Texts(":is(.original, .lost, .offender) :is(b, mark)"))
	assert.Equal(t, []string{"Reconnect from [2001:db8::10]:40002"}, b.Texts(".reconnect"))
	assert.Equal(t, []string{"PUBACK 8"}, b.Texts(".step:last-child b"))
	rule, _ := rules.Lookup(finding.Rule)
	assert.Equal(t, []string{rule.Fix}, b.Texts(".fix"))
	assert.Equal(t, []string{"MQTT-4.4.0-1 of MQTT 3.1.1"}, b.Texts("cite"))
	b.CheckWidths()

	t.Run("tshark takes the filters", func(t *testing.T) {
		var file strings.Builder
		capture := synth.New(&file, synth.Options{})
		for _, client := range []rules.Summary{finding.Trail[0], finding.Trail[5], {ClientAddr: finding.BrokerAddr}} {
			capture.Dial(client.ClientAddr, finding.BrokerAddr)
		}
		require.NoError(t, capture.Close())
		path := testbed.WriteFile(t, "site.pcapng", file.String())
		var frames []string
		for _, filter := range b.In(t).Texts(".wireshark code") {
			frames = append(frames, testbed.Run(t, "tshark", "-n", "-r", path, "-Y", filter, "-T", "fields", "-e", "frame.number"))
		}
		assert.Equal(t, []string{"1\n2\n3\n4\n5\n6\n7\n", "1\n2\n3\n4\n5\n6\n"}, frames)
	})
	t.Run("names that differ look different", func(t *testing.T) {
		b := b.In(t)
		visit(b, fmt.Sprintf("open=%032x", 4))
		assert.Equal(t, names, browser.Evaluate[[]string](b, `[...document.querySelectorAll('#by-device .name')].slice(1).map(e => e.innerText)`))
		assert.Equal(t, []string{"  ", " "}, b.Texts("#by-device .spaces"))
		assert.Empty(t, browser.Evaluate[[]string](b, `[...document.querySelectorAll('#view *')]
			.filter(e => /hidden|clip/.test(getComputedStyle(e).overflow) && e.querySelector('.name')).map(e => e.className)`), "these may cut a name")
	})
	t.Run("right-to-left text keeps its place", func(t *testing.T) {
		// Each word must start to the right of the one before it.
		assert.True(t, browser.Evaluate[bool](b.In(t), `['.offender .note', '.finding[open] .message'].every((selector) => {
			const walker = document.createTreeWalker(document.querySelector(selector), NodeFilter.SHOW_TEXT), lefts = [];
			while (walker.nextNode()) {
				const range = new Range();
				range.selectNode(walker.currentNode);
				if (walker.currentNode.data) lefts.push(range.getBoundingClientRect().left);
			}
			return lefts.length >= 5 && lefts.every((left, i) => i === 0 || left > lefts[i - 1]);
		})`))
	})
	t.Run("devices", func(t *testing.T) {
		b := b.In(t)
		b.Click(".tabs a:last-child")
		assert.Equal(t, []string{browser.Hostile, finding.Topic, finding.Topic}, b.Texts("td .name"))
		assert.Empty(t, b.Texts("img"))
		b.CheckWidths()
	})
	t.Run("the page's policy refuses markup", func(t *testing.T) {
		b := b.In(t)
		assert.Equal(t, "TypeError", browser.Evaluate[string](b, `try { document.createElement('p').innerHTML = '<b>'; '' } catch (e) { e.name }`))
		b.Await(`pageFaults.pop()?.includes('trusted-types')`)
	})
}

// someFleet has 60 findings of 30 pumps, a count of pump-00, a fault of the broker and a repair.
func someFleet(t *testing.T) *Report {
	r := newReport(t)
	for n := range 60 {
		r.Add(resend(n, fmt.Sprintf("pump-%02d", n%30), "t"))
	}
	count, broker, repaired := resend(60, "pump-00", "t"), resend(61, "pump-00", "t"), resend(62, "meter", "t")
	count.Count, count.FirstTime, count.Trail = 4900, noon, nil
	broker.Sender, broker.Rule, broker.Severity = rules.Broker, "unexpected-ack", rules.Critical
	repaired.Action, repaired.WouldKill, repaired.ConnID, repaired.Details["repair"] = rules.Repair, false, "second", "answered"
	repaired.Trail = append(repaired.Trail, rules.Summary{Time: repaired.Time, ConnID: "second", Type: decode.Puback, PacketID: 8, Role: rules.ProxyAck})
	for _, f := range []rules.Finding{count, broker, repaired} {
		r.Add(f)
	}
	return r
}

func TestExploringInChromium(t *testing.T) {
	tab := openInChromium(t, someFleet(t), Run{Sources: []string{"eth0"}, Live: true})
	step := func(name string, test func(*testing.T, browser.Tab)) {
		t.Run(name, func(t *testing.T) {
			visit(tab.In(t), "step="+strings.ReplaceAll(name, " ", "-"))
			test(t, tab.In(t))
		})
	}
	step("counts", func(t *testing.T, b browser.Tab) {
		assert.Equal(t, []string{"4,962 findings"}, b.Texts(heading))
		assert.Contains(t, b.Texts("#timeline p")[0], "The tallest has 4,901 findings.")
		assert.Equal(t, []string{"The whole connections"}, b.Texts(".wireshark > span"), "live traffic has no frame numbers")
	})
	step("the broker has a bar of its own", func(t *testing.T, b browser.Tab) {
		assert.Equal(t, []string{"Broker 192.0.2.1:18831", "pump-004,902"}, b.Texts("#by-device .bar")[:2])
		b.Click("#by-device .bar:nth-child(2)")
		assert.Equal(t, []string{"4,902 of 4,962 findings"}, b.Texts(heading))
		assert.Contains(t, b.Texts(".headline .tag"), "4,900 times")
	})
	step("a repair", func(t *testing.T, b browser.Tab) {
		visit(b, "q=repair")
		assert.Contains(t, b.Texts(".headline .tag"), "repaired")
		assert.Equal(t, []string{"PUBLISH 8", "copy", "PUBACK 8", "by the proxy"}, b.Texts(".only-client :is(b, mark)"))
		assert.Contains(t, browser.Evaluate[string](b, `document.querySelector('.facts').innerText`), "action\nrepair")
		b.CheckWidths()
	})
	step("back undoes each step", func(t *testing.T, b browser.Tab) {
		b.Type("#q", "pump-07")
		b.Click(".finding:nth-child(2) summary")
		assert.Contains(t, browser.Evaluate[string](b, `location.hash`), fmt.Sprintf("%032x", 37))
		b.Do(chromedp.Reload())
		b.Await(`document.querySelectorAll('.finding[open] .diagram').length == 2`)
		b.Run(`history.back()`)
		b.Await(`document.querySelectorAll('.finding[open]').length == 1 && q.value == 'pump-07'`)
		b.Run(`history.back()`)
		b.Await(`document.querySelectorAll('.finding').length == 50 && q.value == ''`)
	})
	step("a link finds its page", func(t *testing.T, b browser.Tab) {
		visit(b, fmt.Sprintf("open=%032x", 58))
		assert.Equal(t, []string{"pump-28"}, b.Texts(".finding[open] .device"))
	})
	step("the focus stays", func(t *testing.T, b browser.Tab) {
		for _, action := range []struct{ press, then string }{
			{"#by-device .more", "#by-device .more"},
			{"#by-device .bar:nth-child(20)", "#by-device .bar[aria-current]"},
			{".chip", "#q"},
			{"#timeline a.column", "#timeline a"},
			{".chip", "#q"},
			{".items + .pager .next", ".list-head .next"},
			{".list-head .first", ".list-head .first"},
			{".finding:nth-child(40) summary", ".finding[open]:nth-child(40) summary"},
		} {
			b.Type(action.press, kb.Enter)
			assert.True(t, b.HasFocus(action.then), "after %s the focus is on %s", action.press, browser.Evaluate[string](b, `document.activeElement.outerHTML.slice(0, 200)`))
		}
		for range 20 {
			b.Do(chromedp.KeyEvent(kb.Tab, chromedp.KeyModifiers(chromedp.ModifierShift)))
			require.True(t, b.HasFocus("summary"), "the filter covers the focus")
		}
	})
	step("paper has it all", func(t *testing.T, b browser.Tab) {
		visit(b, "q=pump&confidence=certain")
		b.Await(`!view.ariaBusy`)
		printed := strings.Join(b.Printed("#printed-filter, #by-device .bar, .fix, .stand-in"), "\n")
		rule, _ := rules.Lookup("resend-new-id")
		assert.Contains(t, printed, `Filter: the words "pump"; certain.`)
		assert.Equal(t, 30, strings.Count(printed, "\npump-"))
		assert.Equal(t, 61, strings.Count(printed, rule.Fix))
		assert.Len(t, b.Texts(".finding[open]"), 1, "the screen is as it was")
	})
	step("a wild address does no harm", func(t *testing.T, b browser.Tab) {
		visit(b, "page=1e99&from=-5&to=1e30&severity=x&open=%22].&devices-page=NaN&__proto__=1")
		assert.Equal(t, []string{"4,962 findings"}, b.Texts(heading))
	})
}

func TestACleanPageShowsWhatWasTestedInChromium(t *testing.T) {
	meter := func(name string, payloads devices.Payloads) devices.Device {
		return devices.Device{
			ID: name, ClientID: name, Addresses: []string{"192.0.2.7"}, Refusals: []devices.Connection{},
			Connections: []devices.Connection{{Reason: "keep-alive"}}, Received: []devices.Topic{}, Subscriptions: []devices.Subscription{},
			Faults: []devices.Fault{}, BrokerFaults: []devices.Fault{},
			Topics: []devices.Topic{{Topic: "kwh/" + name, Messages: 9, Payloads: devices.Unique}, {Topic: "status", Messages: 5, Payloads: payloads}},
		}
	}
	b := openInChromium(t, newReport(t), Run{Packets: 28, Devices: []devices.Device{meter("a", devices.Unique), meter("b", devices.Repeat)}})
	assert.Equal(t, []string{"2 devices", "3 topics"}, b.Texts(".list-head h2"))
	assert.Contains(t, b.Texts("#devices td"), "Silent past its Keep Alive")
	assert.Equal(t, []string{"status", "10", "repeat", "kwh/a", "9", "unique", "kwh/b", "9", "unique"}, b.Texts("#topics td:is(:nth-child(-n+2), :last-child)"))
	b.Type("#q", "kwh/b")
	assert.Equal(t, []string{"1 of 2 devices", "1 topic"}, b.Texts(".list-head h2"))
}

func TestEndingsNameWhoEndedThemInChromium(t *testing.T) {
	var fleet []devices.Device
	for i, c := range []devices.Connection{
		{Reason: "shutdown", ClosedBy: "broker"}, {Reason: "killed", ClosedBy: "broker", Rule: "second-connect"}, {Reason: "closed", ClosedBy: "broker"},
	} {
		fleet = append(fleet, devices.Device{
			ID: fmt.Sprint("a", i), ClientID: strings.Repeat("n", rules.MaxText) + "…", Addresses: []string{}, Refusals: []devices.Connection{},
			Connections: []devices.Connection{c}, Received: []devices.Topic{}, Subscriptions: []devices.Subscription{}, BrokerFaults: []devices.Fault{},
			Topics: []devices.Topic{{Topic: strings.Repeat("t", rules.MaxText)}}, Faults: []devices.Fault{{Rule: "resend-new-id", Severity: "high"}},
		})
	}
	fleet[0].Refusals = []devices.Connection{{}}
	b := openInChromium(t, newReport(t), Run{Packets: 9, Devices: fleet})
	assert.Equal(t, []string{
		"The broker shut down. A later attempt: No CONNACK by the end of the capture",
		"Closed by the broker after second-connect", "Closed by the broker, with no CONNACK",
	}, b.Texts("#devices td:nth-child(5)"))
	assert.Equal(t, []string{"id a0", "id a1", "id a2"}, b.Texts("#devices td:first-child .detail"), "their names are alike")
	assert.Less(t, browser.Evaluate[int](b, `document.querySelector('#devices .tag').offsetHeight`), 30, "long names squeeze a rule into two lines")
	b.CheckWidths()
}

func TestAnOpeningPacketIsDrawnOnceInChromium(t *testing.T) {
	r := newReport(t)
	r.Add(rules.Finding{ID: "a1", Rule: "connect-not-first", Severity: rules.High, Time: noon, ConnID: "c", PacketType: "PUBLISH"})
	r.Sequel("a1", []rules.Summary{{Time: noon, ConnID: "c", Type: decode.Publish, Flags: 2, PacketID: 1}})
	assert.Equal(t, []string{"No CONNECT", "missing", "PUBLISH 1", "came first"}, openInChromium(t, r, Run{Packets: 1}).Texts(".step :is(b, mark)"))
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
	b := openInChromium(t, r, Run{Sources: []string{"site.pcap"}, Packets: 700_000})

	assert.Equal(t, []string{"resend-new-id90,000", "packet-id-in-use10,000"}, b.Texts("#by-rule .bar"))
	assert.Less(t, browser.Evaluate[int](b, `document.querySelectorAll('main *').length`), 2000)
	b.Click(".list-head .last")
	assert.Equal(t, "2026-03-02 15:46:39.000", b.Texts("time")[49])

	b.Click("#by-rule .bar.medium")
	assert.Equal(t, []string{"10,000 of 100,000 findings"}, b.Texts(heading))
	b.Click("#timeline a.column")
	assert.Equal(t, []string{"360 of 100,000 findings"}, b.Texts(heading))
	b.Click(".chip")
	b.Click(".chip")

	b.Type("#q", "P-4321")
	assert.Equal(t, []string{"20 of 100,000 findings"}, b.Texts(heading))
	b.AwaitText(".step:last-child b", "PUBACK 4321")

	visit(b, fmt.Sprintf("q=%032x", 99_998))
	assert.Contains(t, b.Texts(".wireshark code")[0], "999986, 999987}")
}

func TestTheScriptsTypesHold(t *testing.T) {
	testbed.Run(t, "tsc", "--project", "assets/jsconfig.json")
}
