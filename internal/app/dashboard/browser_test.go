//go:build real

package dashboard

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/browser"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

const (
	token = "s3cret-ünï-0123456789"
	// hostile also tries to turn the text around it.
	hostile      = browser.Hostile + "\u202e  x"
	shownHostile = browser.Hostile + `\u202e  x`
	hostileTopic = "t/" + hostile
)

// site is a proxy that repairs, in front of Mosquitto.
type site struct {
	t       *testing.T
	options testbed.ProxyOptions
	admin   string
	proxy   *testbed.Proxy
}

func startSite(t *testing.T) *site {
	s := &site{t: t, admin: testbed.FreeAddr(t)}
	s.options = testbed.ProxyOptions{
		Listen: testbed.FreeAddr(t), Upstream: testbed.StartMosquitto(t, testbed.MosquittoOptions{}).Addr, Mode: "repair",
		Args: []string{"--unique", "#", "--admin", s.admin, "--admin-token-file", testbed.WriteFile(t, "token", token+"\n"), "--data", t.TempDir()},
	}
	s.start()
	return s
}

func (s *site) start() {
	s.proxy = testbed.StartProxy(s.t, s.options)
	s.proxy.AwaitPort(testbed.Local, s.admin)
}

func (s *site) connect(name string) *testbed.Client {
	client := testbed.Dial(s.t, s.proxy.Addr)
	client.Connect(encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: name, Username: &name, Clean: true}}.Bytes())
	return client
}

func publish(client *testbed.Client, id uint16, topic, payload string) {
	client.Send(encode.Packet{Type: decode.Publish, QoS: 1, ID: id, Topic: topic, Payload: []byte(payload)}.Bytes())
	client.Expect(decode.Puback)
}

func TestTheDashboardInChromium(t *testing.T) {
	s := startSite(t)
	for n := range 60 {
		if client := s.connect(fmt.Sprintf("pump-%02d", n)); n < 10 {
			client.Reset()
		}
	}
	meter := s.connect(hostile)
	publish(meter, 1, hostileTopic, "reading")
	publish(meter, 2, hostileTopic, "reading")
	tab := browser.Open(t, "http://"+s.admin+"/#view=devices&q=pump-1")
	step := func(name string, test func(*testing.T, browser.Tab)) {
		if !t.Run(name, func(t *testing.T) { test(t, tab.In(t)) }) {
			t.FailNow()
		}
	}

	step("a wrong token", func(t *testing.T, b browser.Tab) {
		b.Type("#token", "guess"+kb.Enter)
		b.AwaitText("[role=alert]", "That is not the token.")
		assert.True(t, b.HasFocus("#token"))
		assert.NotContains(t, b.Texts("body")[0], "pump")
		assert.Zero(t, browser.Evaluate[int](b, "sessionStorage.length"))
		b.CheckWidths()
	})
	step("the right token leads to the address that was asked for", func(_ *testing.T, b browser.Tab) {
		b.Type("#token", token+kb.Enter)
		b.AwaitText(".list-head h2", "10 of 61 devices")
		b.Do(chromedp.Reload())
		b.AwaitText(".list-head h2", "10 of 61 devices")
	})
	step("the fleet", func(t *testing.T, b browser.Tab) {
		b.Type("#tabs a", kb.Enter)
		b.AwaitText(".tiles", "Online51")
		assert.Equal(t, []string{"51", "10", "1", "1"}, b.Texts(".tile b"))
		assert.Equal(t, []string{shownHostile}, b.Texts(".feed .name"))
		assert.Contains(t, b.Texts(".endpoints td")[0], s.options.Upstream)
		b.CheckWidths()
	})
	step("devices by keyboard", func(t *testing.T, b browser.Tab) {
		b.Type(".tile.online", kb.Enter)
		b.AwaitText(".list-head h2", "51 of 61 devices")
		assert.Len(t, b.Texts("tbody tr"), 50)
		b.CheckWidths()
		b.Type(".items + .pager .next", kb.Enter)
		b.Await(`document.querySelectorAll('tbody tr').length == 1`)
		assert.True(t, b.HasFocus(".list-head .next"))
		b.Do(chromedp.KeyEvent("/script"))
		b.AwaitText("td .name", shownHostile)
		assert.True(t, b.HasFocus("#q"))
		b.Run("history.back()")
		b.AwaitText("td .name", "pump-59")
		b.Click(".filter .tabs a:last-child")
		b.AwaitText(".group", "1 device")
		assert.Equal(t, []string{"resend-new-id", shownHostile}, b.Texts(".group :is(.tag, .name)"))
		b.CheckWidths()
		b.Click(".group")
		b.AwaitText(".chip", "exactly resend-new-id")
	})
	step("a device and its trace", func(t *testing.T, b browser.Tab) {
		b.Click("td a")
		b.AwaitText("#trace", "Following from here")
		assert.Equal(t, []string{shownHostile, "t/" + shownHostile}, b.Texts("h1, .topics .name"))
		publish(meter, 3, hostileTopic, "next")
		b.AwaitText(".trace", "PUBACK")
		assert.Empty(t, b.Texts("img"))
		b.CheckWidths()
	})
	step("a restart", func(t *testing.T, b browser.Tab) {
		b.Run(`document.querySelector('.pause').focus()`)
		require.Zero(t, s.proxy.Stop())
		assert.NotContains(t, s.proxy.Output(), "s3cret")
		b.AwaitText("#trouble", "The proxy does not answer")
		assert.Equal(t, []string{shownHostile}, b.Texts("h1"), "what was known stays")
		s.start()
		b.AwaitText(".standing", "The proxy shut down")
		b.AwaitText("#trace", "Following again")
		publish(s.connect(hostile), 4, "after/restart", "x")
		b.AwaitText(".trace", "after/restart")
		assert.NotContains(t, b.Texts("#trouble")[0], "does not answer")
		assert.Equal(t, "Pause", browser.Evaluate[string](b, "document.activeElement.textContent"))
	})
	step("a finding from before it", func(t *testing.T, b browser.Tab) {
		b.Type(".timeline a", kb.Enter) // The next refresh moves it, and could do so under the mouse.
		rule, _ := rules.Lookup("resend-new-id")
		b.AwaitText(".fix", rule.Fix)
		assert.Equal(t, []string{"PUBLISH 2", "copy", "PUBACK 2", "by the proxy"}, b.Texts(".only-client :is(b, mark)"))
		assert.Contains(t, b.Texts(".headline .tag"), "repaired")
		assert.Empty(t, b.Texts("img"))
		b.CheckWidths()
	})
	step("a device that is kept out", func(t *testing.T, b browser.Tab) {
		// Mosquitto closes at the first of these, with no CONNACK. Those of one read have one time.
		noID := bytes.Repeat(encode.Packet{Type: decode.Publish, QoS: 1, Topic: "t"}.Bytes(), 60)
		for range 2 {
			attempt := testbed.Dial(t, s.proxy.Addr)
			attempt.Send(slices.Concat(encode.Packet{Type: decode.Connect, Connect: encode.Connect{
				ClientID: "pump-20", Username: new("pump-20"), Will: &encode.Will{Topic: "#"},
			}}.Bytes(), noID))
			attempt.ExpectClose()
		}
		b.Run(`location.hash = "view=devices&q=pump-20"`)
		b.AwaitText("td .detail", "The proxy shut down. A later attempt: ")
		b.AwaitText("td .tag", "not accepted: packet-id-zero 120")
		b.CheckWidths()
		b.Click("td a")
		b.AwaitText(".notices .more", "Older")
		b.Click(".notices .more")
		b.AwaitText(".notices .more", "Latest")
		assert.Equal(t, 60, strings.Count(fmt.Sprint(b.Texts(".timeline b")), "packet-id-zero"), "none is lost between the pages")
	})
	step("a wrong address", func(_ *testing.T, b browser.Tab) {
		for _, wrong := range [][2]string{
			{"view=device&id=../metrics", "Not found"}, {"view=devices&state=bogus", "state"}, {"view=findings&open=abc&page=1e99", "no longer kept"},
		} {
			b.Run(fmt.Sprintf("location.hash = %q", wrong[0]))
			b.AwaitText("#view", wrong[1])
		}
	})
	step("the token is in no address, and signing out forgets it", func(t *testing.T, b browser.Tab) {
		history := browser.Evaluate[[]string](b, `navigation.entries().map(e => e.url)`)
		require.NotEmpty(t, history)
		requests := browser.Evaluate[[]string](b, `performance.getEntriesByType('resource').map(e => e.name)`)
		require.NotEmpty(t, requests)
		for _, request := range requests {
			assert.True(t, strings.HasPrefix(request, "http://"+s.admin+"/"), request)
		}
		assert.NotContains(t, fmt.Sprint(history, requests), "s3cret")
		assert.Empty(t, browser.Evaluate[string](b, `document.cookie + Object.values(localStorage)`))
		b.Click("#proxy button")
		b.AwaitText("h1", "Sign in")
		assert.Zero(t, browser.Evaluate[int](b, "sessionStorage.length"))
		assert.NotContains(t, b.Texts("body")[0], "onerror")
	})
}

func TestTheScriptsTypesHold(t *testing.T) {
	testbed.Run(t, "tsc", "--project", "assets/jsconfig.json")
}
