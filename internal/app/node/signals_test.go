//go:build real && unix

package node

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

// raiseDescriptorLimit lets the programs that the test starts open as many files as it can.
func raiseDescriptorLimit(t *testing.T, needed int) {
	var limit syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	if int64(limit.Cur) < int64(needed) {
		testbed.Missing(t, fmt.Sprint(needed, " descriptors"))
	}
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
}

func TestAFleetRidesThroughAReloadAndReturnsAfterABrokerRestart(t *testing.T) {
	const size, waveSize = 5000, 100
	raiseDescriptorLimit(t, 2*size+500)
	ca := testbed.NewCA(t)
	old, renewed := ca.Server(t), ca.Server(t)
	broker := testbed.StartMosquitto(t, testbed.MosquittoOptions{})
	plainAddr, secureAddr, adminAddr := testbed.FreeAddr(t), testbed.FreeAddr(t), testbed.FreeAddr(t)
	settings := fmt.Sprintf("listen: [%s, 'mqtts://%s']\ntls: {cert: %s, key: %s}\nadmin: %s\n", plainAddr, secureAddr, old.CertFile, old.KeyFile, adminAddr)
	proxy := testbed.StartProxy(t, testbed.ProxyOptions{Addr: secureAddr, Upstream: broker.Addr, Config: settings})

	// Every other device uses TLS. They join in waves that fit Mosquitto's accept queue.
	join := func(want testbed.Certificate) (fleet []*testbed.Client) {
		for len(fleet) < size {
			var wave []*testbed.Client
			for _, conn := range handshakes(t, secureAddr, ca, waveSize/2) {
				require.Equal(t, want.TLS.Leaf.Raw, conn.ConnectionState().PeerCertificates[0].Raw)
				wave = append(wave, testbed.NewClient(t, conn), testbed.Dial(t, plainAddr))
			}
			for i, device := range wave {
				device.Send(connect(fmt.Sprint("device-", len(fleet)+i)))
			}
			for _, device := range wave {
				device.Expect(decode.Connack)
			}
			fleet = append(fleet, wave...)
		}
		return fleet
	}
	fleet := join(old)

	replaceFile(t, old.CertFile, renewed.CertFile)
	replaceFile(t, old.KeyFile, renewed.KeyFile)
	require.NoError(t, os.WriteFile(proxy.ConfigFile, []byte(settings+"mode: enforce"), 0o600))
	publishRound(fleet, func() { proxy.Signal(syscall.SIGHUP) })
	proxy.AwaitLog("reloaded")
	publishRound(fleet, func() {})
	_, status := fetch(t, adminAddr, "/status")
	assert.Contains(t, status, fmt.Sprintf(`"mode":"enforce","ready":true,"connections":%d,`, size))

	broker.Kill()
	for _, device := range fleet {
		device.ExpectClose()
		device.Close()
	}
	testbed.StartMosquitto(t, testbed.MosquittoOptions{Addr: broker.Addr})
	publishRound(join(renewed), func() {})

	check := exec.Command(testbed.Require(t, "promtool"), "check", "metrics")
	_, metrics := fetch(t, adminAddr, "/metrics")
	check.Stdin = strings.NewReader(metrics)
	assert.NoError(t, check.Run())
	assert.Contains(t, metrics, fmt.Sprintf(`mqttwarden_packets_total{sender="broker",type="PUBACK"} %d`, 3*size))
	assert.Empty(t, proxy.Finish())
}

func handshakes(t *testing.T, addr string, ca *testbed.CA, n int) []*tls.Conn {
	settings, conns := ca.ClientConfig(), make([]*tls.Conn, n)
	settings.CurvePreferences = []tls.CurveID{tls.X25519} // the cheapest
	var shaking sync.WaitGroup
	for i := range conns {
		conns[i] = tls.Client(testbed.Local.Dial(t, addr), settings)
		shaking.Go(func() { assert.NoError(t, conns[i].Handshake()) })
	}
	shaking.Wait()
	require.False(t, t.Failed())
	return conns
}

// publishRound has each device publish a message, and calls midway while half of them are sent.
func publishRound(fleet []*testbed.Client, midway func()) {
	message := encode.Packet{Type: decode.Publish, QoS: 1, ID: 1, Topic: "plant/reading", Payload: []byte(time.Now().String())}.Bytes()
	for i, device := range fleet {
		if i == len(fleet)/2 {
			midway()
		}
		device.Send(message)
	}
	for _, device := range fleet {
		device.Expect(decode.Puback)
	}
}

// faultyRun is a proxy in monitor mode, with a device that can earn any number of findings.
type faultyRun struct {
	*testbed.Process
	device, broker  *testbed.Client
	addr, adminAddr string
	listener        net.Listener
}

func startFaultyRun(t *testing.T, stdout, stderr io.Writer, flags ...string) *faultyRun {
	r := &faultyRun{listener: testbed.Local.Listen(t, "127.0.0.1:0"), addr: testbed.FreeAddr(t), adminAddr: testbed.FreeAddr(t)}
	cmd := exec.Command(testbed.Binary(t), append([]string{"proxy", "--listen", r.addr, "--upstream", r.listener.Addr().String(), "--admin", r.adminAddr}, flags...)...)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	r.Process = testbed.StartCommand(t, cmd)
	r.AwaitPort(testbed.Local, r.addr)
	r.connect(t)
	return r
}

func (r *faultyRun) connect(t *testing.T) {
	r.device = testbed.Dial(t, r.addr)
	r.device.Send(connect("faulty"))
	conn, err := r.listener.Accept()
	require.NoError(t, err)
	r.broker = testbed.NewClient(t, conn)
	r.broker.Expect(decode.Connect)
}

// flood earns 3,000 findings, far more than a pipe holds. A connection's later ones would be counted.
func (r *faultyRun) flood(t *testing.T) {
	for range 30 {
		r.offend(100)
		r.device.Close()
		r.broker.ExpectClose()
		r.broker.Close()
		r.connect(t)
	}
}

// offend returns once the broker has received n more CONNECTs.
func (r *faultyRun) offend(n int) {
	for range n {
		r.device.Send(connect("faulty"))
		r.broker.Expect(decode.Connect)
	}
}

func pipe(t *testing.T) (reader, writer *os.File) {
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = reader.Close(), writer.Close() })
	return reader, writer
}

func TestOutputThatNobodyReadsStallsNeitherTrafficNorTheExit(t *testing.T) {
	for _, state := range []string{"full", "closed"} {
		t.Run(state, func(t *testing.T) {
			t.Parallel()
			reader, writer := pipe(t)
			r := startFaultyRun(t, writer, writer, "--config", testbed.WriteFile(t, "w.yaml", "limits: {output_bytes: 10kB}"), "--sink", "syslog+tcp://"+testbed.FreeAddr(t))
			if state == "closed" {
				require.NoError(t, reader.Close())
			}
			r.flood(t)
			r.Signal(syscall.SIGHUP)
			dropped := regexp.MustCompile(`\nmqttwarden_stdout_dropped_total \d{4}\n`)
			testbed.Await(t, "the count of dropped findings", func() bool {
				_, metrics := fetch(t, r.adminAddr, "/metrics")
				return dropped.MatchString(metrics)
			})
			r.Signal(syscall.SIGTERM)
			assert.Zero(t, r.Wait())
		})
	}
}

func TestEveryFindingIsWrittenBeforeTheExit(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		reader, writer := pipe(t)
		r := startFaultyRun(t, writer, nil, "--config", testbed.WriteFile(t, "w.yaml", "shutdown_timeout: 1m"))
		require.NoError(t, writer.Close())
		r.flood(t)
		r.offend(150) // the last 50 are a count, which is reported at the close
		r.Signal(signal)
		r.device.ExpectClose()
		written, err := io.ReadAll(reader)
		require.NoError(t, err)
		assert.Zero(t, r.Wait())
		findings := testbed.ParseFindings(t, string(written))
		require.Equal(t, 3101, len(findings))
		assert.Contains(t, findings[3100].Line, `"count":50,`)
	}
}

func TestASecondSignalEndsADrain(t *testing.T) {
	r := startFaultyRun(t, nil, nil, "--drain", "1h")
	r.Signal(syscall.SIGTERM)
	testbed.Await(t, "unreadiness", func() bool {
		status, _ := fetch(t, r.adminAddr, "/readyz")
		return status == http.StatusServiceUnavailable
	})
	r.offend(1)
	testbed.Await(t, "the exit", func() bool {
		_ = syscall.Kill(r.PID(), syscall.SIGINT) // it may have just ended
		return r.Exited()
	})
	assert.Zero(t, r.Wait())
}

func TestATerminalGetsTextWithColourUnlessToldOtherwise(t *testing.T) {
	for variable, coloured := range map[string]bool{"NO_COLOR=": true, "NO_COLOR=1": false} {
		addr, broker := testbed.FreeAddr(t), testbed.Local.Listen(t, "127.0.0.1:0")
		command := fmt.Sprintf("exec '%s' proxy --verbose --listen %s --upstream %s", testbed.Binary(t), addr, broker.Addr())
		cmd := exec.Command(testbed.Require(t, "script"), "--quiet", "--flush", "--command", command, os.DevNull)
		cmd.Env = append(os.Environ(), "TERM=xterm", variable)
		keyboard, err := cmd.StdinPipe()
		require.NoError(t, err)
		terminal := testbed.StartCommand(t, cmd)
		terminal.AwaitPort(testbed.Local, addr)
		testbed.Dial(t, addr).Send(connect("dev\x1b]0;title"), connect("dev"))
		terminal.AwaitLog("<- the fault")
		_, err = keyboard.Write([]byte{0x03}) // Ctrl-C
		require.NoError(t, err)
		terminal.AwaitLog("stopped")
		assert.Equal(t, coloured, strings.Contains(terminal.Output(), "\x1b["))
		assert.Contains(t, terminal.Output(), `device "dev\x1b]0;title"`)
		assert.NotContains(t, terminal.Output(), "\x1b]")
	}
}
