package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

const hostileName = "m\x1b[2J\u202e\nx"

func hostileCapture(t *testing.T) string {
	login := encode.Connect{ClientID: hostileName, Username: new(hostileName), Password: new("secret"), Clean: true}
	return testbed.WriteFile(t, "site.pcapng", captureOf(t,
		encode.Packet{Type: decode.Connect, Connect: login}.Bytes(),
		encode.Packet{Type: decode.Subscribe, ID: 1, Filters: []encode.Filter{{Filter: hostileName}}}.Bytes(),
		encode.Packet{Type: decode.Publish, Topic: hostileName + "/#", Payload: []byte("secret")}.Bytes(),
	))
}

func devicesIn(t *testing.T, jsonLines string) (list []devices.Device) {
	for line := range strings.Lines(jsonLines) {
		var d devices.Device
		require.NoError(t, json.Unmarshal([]byte(line), &d))
		list = append(list, d)
	}
	return list
}

func TestTextFromTheWireStaysText(t *testing.T) {
	capture := hostileCapture(t)
	for _, args := range [][]string{{"devices", capture}, {"devices", hostileName, capture}, {"devices", capture, hostileName}, {"trace", hostileName, capture}} {
		text := outputOf(t, args...)
		assert.Contains(t, text, `"m\x1b[2J\u202e\nx"`, args)
		assert.NotRegexp(t, "\x1b|\u202e|\nx|secret", text, args)
		assert.NotRegexp(t, "\x1b|\u202e|\nx|secret", outputOf(t, append(args, "--format", "json")...), args)
	}
	list := devicesIn(t, outputOf(t, "devices", "--format", "json", capture))
	require.Len(t, list, 1)
	assert.Equal(t, []any{hostileName, hostileName + "/#", true}, []any{list[0].ClientID, list[0].Topics[0].Topic, list[0].PasswordInClear})
}

func TestADeviceWhoseConnackIsNotInTheCaptureWasNotRefused(t *testing.T) {
	assert.Regexp(t, `dev1 .* unanswered .* no CONNACK by the end of the capture`, outputOf(t, "devices", faultyCapture(t)))
}

func TestDevicesAndTraceSayWhatIsWrong(t *testing.T) {
	capture, nobody := faultyCapture(t), testbed.FreeAddr(t)
	for command, want := range map[string]string{
		"devices":                                  "no capture was given",
		"devices missing.pcap":                     "missing.pcap",
		"devices dev2 " + capture:                  `the closest name is "dev1"`,
		"devices --state up " + capture:            "it is one of clear-password",
		"devices --format cef " + capture:          "text or json",
		"devices " + capture + " b.pcapng":         "no file has that name either",
		"devices --state repaired dev1 " + capture: "no device that is named dev1 matches",
		"devices --mode repair --admin " + nobody:  "--mode is for captures",
		"trace " + capture:                         "no device was named",
		"trace dev2 " + capture:                    "no device is named dev2",
		"trace --admin " + nobody:                  "no device was named",
		"trace --admin " + nobody + " dev1":        "started with --admin",
		"devices --admin " + nobody + " a b":       "no capture",
		"devices --admin ftp://" + nobody:          "host:port",
		"devices --admin http://u:p@" + nobody:     "host:port",
	} {
		status, _, stderr := invoke(t, strings.Fields(command)...)
		assert.Equal(t, statusFailed, status, command)
		assert.Contains(t, stderr, want, command)
	}
}

func TestDevicesAndTraceOfAProxyThatRestarts(t *testing.T) {
	listener, admin := testbed.Local.Listen(t, "127.0.0.1:0"), testbed.FreeAddr(t)
	access := []string{"--admin", admin, "--admin-token-file", testbed.WriteFile(t, "token", "secret\n")}
	options := testbed.ProxyOptions{Listen: testbed.FreeAddr(t), Upstream: listener.Addr().String(), Args: append([]string{"--data", t.TempDir()}, access...)}
	proxy := testbed.StartProxy(t, options)
	_, _, stderr := invoke(t, "devices", "--admin", admin)
	assert.Contains(t, stderr, "it needs a token")

	read, write := io.Pipe()
	traced := make(chan int, 1)
	go func() {
		traced <- run(context.Background(), append([]string{"trace", "dev1"}, access...), nil, write, io.Discard)
		_ = write.Close()
	}()
	lines := bufio.NewScanner(read)
	awaitLine := func(text string) {
		for lines.Scan() && !strings.Contains(lines.Text(), text) {
			t.Log(lines.Text())
		}
		require.Contains(t, lines.Text(), text)
	}
	awaitLine("following dev1")
	device := testbed.Dial(t, proxy.Addr)
	device.Send(analyzedConnect)
	conn, err := listener.Accept()
	require.NoError(t, err)
	testbed.NewClient(t, conn).Send(encode.Packet{Type: decode.Connack}.Bytes())
	device.Expect(decode.Connack)
	device.Send(encode.Packet{Type: decode.Publish, Topic: "last/words"}.Bytes())
	awaitLine("device > PUBLISH qos=0 last/words")
	assert.Regexp(t, `dev1 .* online`, outputOf(t, append([]string{"devices"}, access...)...))
	_, _, stderr = invoke(t, append([]string{"devices", "dev2"}, access...)...)
	assert.Contains(t, stderr, `the closest name is "dev1"`)

	proxy.Stop()
	go func() { _, _ = io.Copy(io.Discard, read) }()
	assert.Equal(t, statusFailed, <-traced)
	testbed.StartProxy(t, options)
	assert.Regexp(t, `(?s)dev1  offline.*the proxy shut down.*dialled from 127.0.0.1:.*last/words`, outputOf(t, append([]string{"devices", "dev1"}, access...)...))
}
