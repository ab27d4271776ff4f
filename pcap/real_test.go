//go:build real && linux

package pcap

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

var bothRules = []string{"resend-new-id", "second-connect"}

// faultyDevice re-sends a message under a new identifier and connects again, whatever the answers.
func faultyDevice(id string) []byte {
	hello := encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: id, Clean: true}}.Bytes()
	message := encode.Packet{Type: decode.Publish, QoS: 2, ID: 7, Topic: "plant/valve", Payload: []byte(strings.Repeat("open", 1000))}
	again := message
	again.ID, again.Dup = 8, true
	return slices.Concat(hello, message.Bytes(), again.Bytes(), hello)
}

func rulesByClient(findings []testbed.Finding) map[string][]string {
	found := map[string][]string{}
	for _, f := range findings {
		found[f.ClientID] = append(found[f.ClientID], f.Rule)
	}
	return found
}

func TestRealTLSOfOpenSSLAndMosquitto(t *testing.T) {
	testbed.Require(t, "openssl")
	host, folder := testbed.NewNamespace(t), t.TempDir()
	server := testbed.NewCA(t).Server(t)
	const psk = "0123456789abcdef0123456789abcdef"
	testbed.StartMosquitto(t, testbed.MosquittoOptions{Host: host, Addr: "127.0.0.1:1883", Config: fmt.Sprintf(
		"psk_file %s\nlistener 8883 127.0.0.1\ncertfile %s\nkeyfile %s\nciphers ALL:@SECLEVEL=0\nciphers_tls1.3 %s\n"+
			"listener 8884 127.0.0.1\npsk_hint broker\nciphers PSK:@SECLEVEL=0\n",
		testbed.WriteFile(t, "psk", "dev:"+psk+"\n"), server.CertFile, server.KeyFile,
		"TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256:TLS_AES_128_CCM_SHA256:TLS_AES_128_CCM_8_SHA256")})
	capture, keyLog := testbed.StartCapture(t, host, "lo", "tcp"), filepath.Join(folder, "keys")

	want := map[string][]string{}
	for _, flags := range []string{
		"-ciphersuites TLS_AES_128_GCM_SHA256", "-ciphersuites TLS_AES_256_GCM_SHA384 -record_padding 512",
		"-ciphersuites TLS_CHACHA20_POLY1305_SHA256", "-ciphersuites TLS_AES_128_CCM_SHA256",
		"-ciphersuites TLS_AES_128_CCM_8_SHA256 -groups ffdhe2048:P-256",
		"-cipher ECDHE-ECDSA-AES128-GCM-SHA256 -maxfraglen 512", "-cipher ECDHE-ECDSA-AES256-GCM-SHA384",
		"-cipher ECDHE-ECDSA-CHACHA20-POLY1305", "-cipher ECDHE-ECDSA-AES128-SHA", "-cipher ECDHE-ECDSA-AES128-SHA256 -no_etm",
		"-cipher ECDHE-ECDSA-AES256-SHA384", "-cipher ECDHE-ECDSA-AES256-CCM", "-cipher PSK-AES128-CCM8", "-cipher PSK-AES128-CBC-SHA256",
	} {
		args := append([]string{"s_client", "-quiet", "-keylogfile", keyLog, "-connect", "127.0.0.1:8883"}, strings.Fields(flags)...)
		if strings.Contains(flags, "PSK") {
			args = append(args, "-psk", psk, "-psk_identity", "dev")
			args[5] = "127.0.0.1:8884"
		}
		if strings.HasPrefix(flags, "-cipher ") {
			args = append(args, "-tls1_2")
		}
		// It ends when the broker closes, at the second CONNECT.
		device := host.Command(t, "openssl", args...)
		device.Stdin = strings.NewReader(string(faultyDevice(flags)))
		testbed.StartCommand(t, device).Wait()
		want[flags] = bothRules
	}
	file := capture.Stop()
	assert.Equal(t, want, rulesByClient(testbed.Analyze(t, "--keylog", keyLog, file)))

	withSecrets := filepath.Join(folder, "secrets.pcapng")
	testbed.Run(t, "editcap", "--inject-secrets", "tls,"+keyLog, file, withSecrets)
	assert.Equal(t, want, rulesByClient(testbed.Analyze(t, withSecrets)))
}

func TestRealKeyUpdateAndRenegotiation(t *testing.T) {
	testbed.Require(t, "openssl")
	certificate := testbed.NewCA(t).Server(t)
	for version, command := range map[string][2]string{"-tls1_3": {"K\n", "KEYUPDATE"}, "-tls1_2": {"R\n", "RENEGOTIATING"}} {
		host, keyLog := testbed.NewNamespace(t), filepath.Join(t.TempDir(), "keys")
		start := func(args ...string) (*testbed.Process, io.Writer) {
			cmd := host.Command(t, "openssl", append(args, version)...)
			stdin, err := cmd.StdinPipe()
			require.NoError(t, err)
			return testbed.StartCommand(t, cmd), stdin
		}
		capture := testbed.StartCapture(t, host, "lo", "tcp")
		server, _ := start("s_server", "-accept", "127.0.0.1:8883", "-cert", certificate.CertFile, "-key", certificate.KeyFile, "-client_renegotiation")
		server.AwaitLog("ACCEPT")
		device, typed := start("s_client", "-connect", "127.0.0.1:8883", "-keylogfile", keyLog)
		_, _ = typed.Write(connect("before"))
		server.AwaitLog("before")
		_, _ = io.WriteString(typed, command[0])
		device.AwaitLog(command[1])
		_, _ = typed.Write(connect("afterwards"))
		server.AwaitLog("afterwards")
		assert.Equal(t, map[string][]string{"before": {"second-connect"}}, rulesByClient(testbed.Analyze(t, "--keylog", keyLog, capture.Stop())), version)
	}
}

// plant is a device and a broker, joined by a veth pair.
func plant(t *testing.T) (device, server testbed.Host) {
	device, server = testbed.NewNamespace(t), testbed.NewNamespace(t)
	testbed.Link(t, testbed.End{Host: device, Device: "eth0", Addrs: []string{"10.1.0.2/24"}},
		testbed.End{Host: server, Device: "eth0", Addrs: []string{"10.1.0.1/24"}})
	testbed.StartMosquitto(t, testbed.MosquittoOptions{Host: server, Addr: "10.1.0.1:1883"})
	return device, server
}

func watchCommand(t *testing.T, host testbed.Host, name, summary string) *exec.Cmd {
	return host.Command(t, testbed.Binary(t), "analyze", "--interface", name, "--format", "json", "--summary", summary)
}

func readSummary(t *testing.T, path string) (o outcome) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &o.Summary))
	return o
}

func TestRealInterfaceShowsBothFaults(t *testing.T) {
	device, server := plant(t)
	for name, from := range map[string]testbed.Host{"eth0": device, "any": device, "lo": server} {
		summary := filepath.Join(t.TempDir(), "summary.json")
		watcher := testbed.StartCommand(t, watchCommand(t, server, name, summary))
		watcher.AwaitLog("watching")
		c := testbed.NewClient(t, from.Dial(t, "10.1.0.1:1883"))
		c.Send(faultyDevice(name))
		c.ExpectClose()
		watcher.AwaitLog("second-connect")
		watcher.Signal(os.Interrupt)
		assert.Equal(t, 1, watcher.Wait())
		assert.Equal(t, map[string][]string{name: bothRules}, rulesByClient(testbed.ParseFindings(t, watcher.Stdout())))
		assert.Empty(t, readSummary(t, summary).NotInspected)
	}
}

func TestRealDropsAreCountedAndAreGaps(t *testing.T) {
	device, server := plant(t)
	summary := filepath.Join(t.TempDir(), "summary.json")
	watcher := testbed.StartCommand(t, watchCommand(t, server, "eth0", summary))
	watcher.AwaitLog("watching")
	c := testbed.NewClient(t, device.Dial(t, "10.1.0.1:1883"))
	c.Connect(connect("dev1"))

	watcher.Signal(syscall.SIGSTOP)
	const mebibytes = 48 // The kernel buffers 32.
	for id := range uint16(mebibytes) {
		c.Send(publish(id+1, fmt.Sprint(strings.Repeat(" ", 1<<20), id)))
		c.Expect(decode.Puback)
	}
	watcher.Signal(syscall.SIGCONT)
	// A finding on another connection shows that the ring has room again.
	testbed.Await(t, "the watcher to catch up", func() bool {
		probe, err := device.DialContext(context.Background(), "tcp", "10.1.0.1:1883")
		require.NoError(t, err)
		defer func(probe net.Conn) { _ = probe.Close() }(probe)
		_, _ = probe.Write(ping)
		return strings.Contains(watcher.Stdout(), "connect-not-first")
	})
	c.Send(ping)
	c.Expect(decode.Pingresp)
	c.Send(connect("dev1"))
	watcher.AwaitLog("second-connect")
	watcher.Signal(os.Interrupt)
	assert.Equal(t, 1, watcher.Wait())
	assert.Equal(t, []string{"second-connect"}, rulesByClient(testbed.ParseFindings(t, watcher.Stdout()))["dev1"])
	omitted := readSummary(t, summary).omitted()
	assert.NotZero(t, omitted["dropped_frames"])
	assert.NotZero(t, omitted["gaps"])
}

func TestRealCapturesOfTcpdumpAndWireshark(t *testing.T) {
	device, server := plant(t)
	captures := []*testbed.Capture{testbed.StartCapture(t, server, "eth0", "tcp"), testbed.StartCapture(t, device, "any", "tcp")}
	c := testbed.NewClient(t, device.Dial(t, "10.1.0.1:1883"))
	c.Send(faultyDevice("dev1"))
	c.ExpectClose()
	ethernet, cooked, folder := captures[0].Stop(), captures[1].Stop(), t.TempDir()
	merged, pieces := filepath.Join(t.TempDir(), "merged.pcapng"), filepath.Join(folder, "piece.pcapng")
	testbed.Run(t, "mergecap", "-w", merged, ethernet, cooked)
	testbed.Run(t, "editcap", "-c", "2", ethernet, pieces)
	for _, input := range [][]string{{ethernet}, {cooked}, {ethernet, cooked}, {merged}, {folder}} {
		assert.Equal(t, map[string][]string{"dev1": bothRules}, rulesByClient(testbed.Analyze(t, input...)), input)
	}
}

func TestRealFrameNumbersAreThoseOfTshark(t *testing.T) {
	testbed.Require(t, "tshark")
	file := withCustomBlocks(t)
	o, path := analyzeFile(t, Options{}, file), testbed.WriteFile(t, "custom.pcapng", string(file))
	require.Len(t, o.findings, 1)
	assert.Equal(t, fmt.Sprintln(o.findings[0].Frame), testbed.Run(t, "tshark", "-r", path, "-Y", `mqtt.clientid == "dev2"`, "-T", "fields", "-e", "frame.number"))
	assert.Len(t, strings.Fields(testbed.Run(t, "tshark", "-r", path, "-T", "fields", "-e", "frame.number")), int(o.Frames))
}

func TestRealEarlyDataOfOpenSSL(t *testing.T) {
	testbed.Require(t, "openssl")
	certificate, host, folder := testbed.NewCA(t).Server(t), testbed.NewNamespace(t), t.TempDir()
	session, keyLog := filepath.Join(folder, "session"), filepath.Join(folder, "keys")
	start := func(args ...string) (*testbed.Process, io.Writer) {
		cmd := host.Command(t, "openssl", args...)
		stdin, err := cmd.StdinPipe()
		require.NoError(t, err)
		return testbed.StartCommand(t, cmd), stdin
	}
	capture := testbed.StartCapture(t, host, "lo", "tcp")
	server, answer := start("s_server", "-accept", "127.0.0.1:8883", "-cert", certificate.CertFile, "-key", certificate.KeyFile, "-early_data")
	server.AwaitLog("ACCEPT")
	dial := []string{"s_client", "-connect", "127.0.0.1:8883", "-keylogfile", keyLog}
	// The first connection only fetches a ticket, which comes ahead of any data.
	device, typed := start("s_client", "-connect", "127.0.0.1:8883", "-sess_out", session)
	server.AwaitLog("CIPHER is")
	_, _ = io.WriteString(answer, "welcome\n")
	device.AwaitLog("welcome")
	_, _ = io.WriteString(typed, "Q\n")
	device.AwaitLog("DONE")
	// A ticket is good for one use, so the second try is rejected, and its CONNECT is sent again.
	for _, status := range []string{"accepted", "rejected"} {
		hello := connect(status)
		device, typed = start(append(dial, "-sess_in", session, "-early_data", testbed.WriteFile(t, "early", string(hello)))...)
		device.AwaitLog("Early data was " + status)
		if status == "rejected" {
			_, _ = typed.Write(hello)
		}
		_, _ = typed.Write(connect("after-" + status))
		server.AwaitLog("after-" + status)
		_, _ = io.WriteString(typed, "Q\n")
		device.AwaitLog("DONE")
	}
	assert.Equal(t, map[string][]string{"accepted": {"second-connect"}, "rejected": {"second-connect"}},
		rulesByClient(testbed.Analyze(t, "--keylog", keyLog, capture.Stop())))
}
