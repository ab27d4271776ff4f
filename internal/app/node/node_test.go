package node

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// TestMain keeps the default spool out of the home folder.
func TestMain(m *testing.M) {
	state, err := os.MkdirTemp("", "mqttwarden-state-")
	if err = errors.Join(err, os.Unsetenv("STATE_DIRECTORY"), os.Setenv("XDG_STATE_HOME", state)); err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(state) }()
	testbed.RunParallel(4)
	m.Run()
}

func connect(clientID string) []byte {
	return encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: clientID, Clean: true}}.Bytes()
}

var ping = encode.Packet{Type: decode.Pingreq}.Bytes()

// fetch returns the status and the body of a page of the admin server.
func fetch(t *testing.T, addr, path string) (int, string) {
	t.Helper()
	response, err := http.Get("http://" + addr + path)
	require.NoError(t, err)
	defer func() { require.NoError(t, response.Body.Close()) }()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(body)
}

func replaceFile(t *testing.T, path, source string) {
	content, err := os.ReadFile(source)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, content, 0o600))
}

// rig is a Node in front of a broker that the test plays.
type rig struct {
	*Node
	t              *testing.T
	broker         net.Listener
	settings       string
	stdout, stderr testbed.Buffer
	stopped        sync.Once
}

func startRig(t *testing.T, settings string) *rig {
	r := &rig{t: t, settings: settings, broker: testbed.Local.Listen(t, "127.0.0.1:0")}
	var err error
	r.Node, err = Start(Options{Stdout: &r.stdout, Stderr: &r.stderr, Load: func() (*config.Config, error) {
		return config.Parse("w.yaml", []byte(r.settings), config.Assignment{Key: "upstream", Values: []string{r.broker.Addr().String()}, Source: "test"})
	}})
	require.NoError(t, err)
	t.Cleanup(r.stop)
	return r
}

func (r *rig) stop() { r.stopWithin(context.Background()) }

func (r *rig) stopWithin(ctx context.Context) { r.stopped.Do(func() { r.Stop(ctx) }) }

const plain = "listen: 127.0.0.1:0\n"

func (r *rig) reload(settings string) {
	r.settings = settings
	r.Reload()
}

func (r *rig) addr() string { return r.server.Addrs()[0].String() }

func (r *rig) join() (device, broker *testbed.Client) { return r.joinAs("dev1") }

func (r *rig) joinAs(clientID string) (device, broker *testbed.Client) {
	device = testbed.Dial(r.t, r.addr())
	return device, r.admit(device, clientID)
}

func (r *rig) admit(device *testbed.Client, clientID string) (broker *testbed.Client) {
	device.Send(connect(clientID))
	conn, err := r.broker.Accept()
	require.NoError(r.t, err)
	broker = testbed.NewClient(r.t, conn)
	broker.Expect(decode.Connect)
	broker.Send(encode.Packet{Type: decode.Connack}.Bytes())
	device.Expect(decode.Connack)
	return broker
}

func (r *rig) awaitLog(text string) {
	testbed.Await(r.t, text, func() bool { return strings.Contains(r.stderr.String(), text) })
}

func TestAReloadAppliesToOpenConnectionsAndToSinks(t *testing.T) {
	r, sink := startRig(t, plain+"sensor: edge"), filepath.Join(t.TempDir(), "sink.cef")
	device, broker := r.join()
	r.reload(plain + "sensor: edge\nlimits: {sessions: 5}\noverrides: [{client_id: dev*, mode: enforce}]\nsinks: 'file:" + sink + "?format=cef'")
	device.Send(ping)
	broker.Expect(decode.Pingreq)
	device.Send(connect("dev1"))
	assert.Empty(t, broker.ExpectClose())
	assert.Equal(t, []string{"limits.sessions"}, r.Status().Config.NeedRestart)
	r.stop()

	findings := testbed.ParseFindings(t, r.stdout.String())
	require.Len(t, findings, 1)
	assert.Equal(t, []string{"second-connect", "kill", "edge"}, []string{findings[0].Rule, findings[0].Action, findings[0].Sensor})
	delivered, err := os.ReadFile(sink)
	require.NoError(t, err)
	assert.Regexp(t, `^CEF:0\|.*\|second-connect\|.*\n$`, string(delivered))
	assert.Contains(t, r.stderr.String(), `"keys":["limits.sessions"]`)
}

func TestADryRunStopsTheKillsOfAnOverrideAndSaysSo(t *testing.T) {
	addr := testbed.FreeAddr(t)
	settings := plain + "admin: " + addr + "\noverrides:\n- {client_id: dev*, mode: enforce}\n- {client_id: dev1}\n"
	r := startRig(t, settings)
	r.awaitLog("the mode is monitor, but overrides[0] (w.yaml:4) can kill")
	r.awaitLog("overrides[1] (w.yaml:5) can never match")
	_, status := fetch(t, addr, "/status")
	assert.Contains(t, status, `"dry_run":false,"overrides_can_kill":["overrides[0] (w.yaml:4)"]`)

	device, broker := r.join()
	r.reload(settings + "dry_run: true")
	r.awaitLog("this is a dry run")
	assert.Equal(t, 2, strings.Count(r.stderr.String(), "this is a dry run")+strings.Count(r.stderr.String(), "can kill"))
	device.Send(connect("dev1"))
	broker.Expect(decode.Connect)
	for path, parts := range map[string][]string{
		"/status":      {`"dry_run":true,"warnings":["overrides[1]`},
		"/connections": {`"mode":"enforce","dry_run":true`},
		"/findings":    {`"action":"kill","would_kill":true`},
		"/metrics": {
			"_dry_run 1\n", `_would_kill_total{rule="second-connect"} 1`, `_kills_total{rule="second-connect"} 0`,
			`_connections_killed_total{listener="127.0.0.1:0"} 0`, "_config_restart_needed 0\n",
		},
	} {
		_, page := fetch(t, addr, path)
		for _, part := range parts {
			assert.Contains(t, page, part)
		}
	}

	r.reload(settings)
	device, broker = r.joinAs("dev2")
	device.Send(connect("dev2"))
	assert.Empty(t, broker.ExpectClose())
}

func TestAFailedReloadChangesNothingAndShows(t *testing.T) {
	addr := testbed.FreeAddr(t)
	base := plain + "admin: " + addr + "\n"
	r := startRig(t, base)
	for i, bad := range []string{
		base + "mode: enforce\nrules: {second-conect: off}",
		base + "mode: enforce\nsinks: [{url: 'https://127.0.0.1:1', token_file: absent}]",
		"",
	} {
		r.reload(bad)
		_, metrics := fetch(t, addr, "/metrics")
		assert.Contains(t, metrics, "\nmqttwarden_config_last_reload_successful 0\n")
		assert.Contains(t, metrics, fmt.Sprintf("\nmqttwarden_config_reload_failures_total %d\n", i+1))
	}
	r.awaitLog(`w.yaml:4: unknown rule \"second-conect\"`)
	device, broker := r.join()
	device.Send(connect("dev1"))
	broker.Expect(decode.Connect)
	_, findings := fetch(t, addr, "/findings")
	assert.Contains(t, findings, `"would_kill":true`)

	r.reload(plain + "mode: strict\nadmin: {token: secret, listen: " + addr + "}")
	assert.NoError(t, r.Status().Config.Err)
	assert.Equal(t, rules.Strict, r.Status().Mode)
	status, _ := fetch(t, addr, "/findings")
	assert.Equal(t, http.StatusUnauthorized, status)
}

func TestAReloadTakesANewCertificateOnlyIfItIsWhole(t *testing.T) {
	ca := testbed.NewCA(t)
	old, renewed := ca.Server(t), ca.Server(t)
	files := fmt.Sprintf("tls: {cert: '%s', key: '%s'}\n", old.CertFile, old.KeyFile)
	r := startRig(t, files+"listen: mqtts://127.0.0.1:0")
	served := func() []byte {
		conn := tls.Client(testbed.Local.Dial(t, r.addr()), ca.ClientConfig())
		require.NoError(t, conn.Handshake())
		return conn.ConnectionState().PeerCertificates[0].Raw
	}
	replaceFile(t, old.CertFile, renewed.CertFile)
	r.Reload()
	assert.ErrorContains(t, r.Status().Config.Err, "does not match")
	assert.Equal(t, old.TLS.Leaf.Raw, served())

	replaceFile(t, old.KeyFile, renewed.KeyFile)
	r.reload(files + "listen: ['mqtts://127.0.0.1:0', '127.0.0.1:0']")
	assert.Equal(t, renewed.TLS.Leaf.Raw, served())
	assert.Equal(t, []string{"listeners"}, r.Status().Config.NeedRestart)
}

func TestADrainGoesUnreadyAndKeepsForwarding(t *testing.T) {
	addr := testbed.FreeAddr(t)
	r := startRig(t, plain+"drain: 1h\nadmin: "+addr)
	device, broker := r.join()
	var stopping sync.WaitGroup
	stopping.Go(r.stop)
	testbed.Await(t, "unreadiness", func() bool {
		status, _ := fetch(t, addr, "/readyz")
		return status == http.StatusServiceUnavailable
	})
	device.Send(ping)
	broker.Expect(decode.Pingreq)
	device.Close()
	broker.Close()
	stopping.Wait()
}

func TestADrainClosesTheFirstDeviceLongBeforeTheLast(t *testing.T) {
	r := startRig(t, plain+"drain: 50s")
	first, _ := r.join()
	var last, lastBroker *testbed.Client
	for i := range 99 {
		last, lastBroker = r.joinAs(fmt.Sprint("other", i))
	}
	ctx, secondSignal := context.WithCancel(t.Context())
	var stopping sync.WaitGroup
	stopping.Go(func() { r.stopWithin(ctx) })
	first.ExpectClose()
	last.Send(ping)
	lastBroker.Expect(decode.Pingreq)
	secondSignal()
	last.ExpectClose()
	stopping.Wait()
}

func TestALimitOfTheEngineIsLoggedAndIsNoFinding(t *testing.T) {
	r := startRig(t, plain+"mode: strict\nlimits: {header_bytes: 1KiB}")
	device, broker := r.join()
	device.Send(encode.Packet{Type: decode.Publish, Topic: strings.Repeat("t", 5000)}.Bytes())
	broker.Expect(decode.Publish)
	r.awaitLog("limits.header_bytes")
	r.stop()
	assert.Empty(t, r.stdout.String())
}

func TestAFailedStartHoldsNothing(t *testing.T) {
	busy, adminAddr, spool := testbed.Local.Listen(t, "127.0.0.1:0").Addr().String(), testbed.FreeAddr(t), t.TempDir()
	rest := fmt.Sprintf("admin: %s\nspool: '%s'\nsinks: 'file:%s'\n", adminAddr, spool, filepath.Join(t.TempDir(), "sink"))
	_, err := Start(Options{Stdout: io.Discard, Stderr: io.Discard, Load: func() (*config.Config, error) {
		return config.Parse("w.yaml", []byte(rest+"upstream: 127.0.0.1:1\nlisten: "+busy))
	}})
	require.ErrorContains(t, err, busy)
	assert.True(t, startRig(t, rest+plain).Ready(), "the admin port and the spool are free again")
}
