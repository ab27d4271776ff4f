//go:build real && linux

package sink

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

// javaTimeout allows for a JVM on a loaded machine.
const javaTimeout = 5 * time.Minute

type openSearch struct {
	*testing.T
	addr string
}

func (o openSearch) start() {
	program, err := filepath.EvalSymlinks(testbed.Require(o, "opensearch"))
	require.NoError(o, err)
	installed := filepath.Dir(filepath.Dir(program))
	// Not under TempDir, whose parent the user "nobody" cannot enter.
	home, err := os.MkdirTemp("", "opensearch")
	require.NoError(o, err)
	o.Cleanup(func() { assert.NoError(o, os.RemoveAll(home)) })
	// It writes into its home, and finds that by the path of its script.
	for _, name := range []string{"bin", "config"} {
		require.NoError(o, os.CopyFS(filepath.Join(home, name), os.DirFS(filepath.Join(installed, name))))
	}
	for _, name := range []string{"lib", "agent"} {
		require.NoError(o, os.Symlink(filepath.Join(installed, name), filepath.Join(home, name)))
	}
	require.NoError(o, os.CopyFS(filepath.Join(home, "modules/transport-netty4"), os.DirFS(filepath.Join(installed, "modules/transport-netty4"))))
	for _, name := range []string{"plugins", "logs", "tmp"} {
		require.NoError(o, os.Mkdir(filepath.Join(home, name), 0o755))
	}
	cmd := exec.Command(filepath.Join(home, "bin/opensearch"), "-Ediscovery.type=single-node", "-Enetwork.host=127.0.0.1",
		"-Ehttp.port="+testbed.Port(o.addr), "-Etransport.port="+testbed.Port(testbed.FreeAddr(o)),
		"-Ecluster.routing.allocation.disk.threshold_enabled=false")
	cmd.Dir = home
	cmd.Env = append(os.Environ(), "OPENSEARCH_TMPDIR="+filepath.Join(home, "tmp"), "OPENSEARCH_JAVA_OPTS=-Xms512m -Xmx512m -XX:TieredStopAtLevel=1")
	if jvm := filepath.Join(installed, "../../lib/jvm"); exists(jvm) {
		cmd.Env = append(cmd.Env, "OPENSEARCH_JAVA_HOME="+jvm)
	}
	if os.Geteuid() == 0 {
		const nobody = 65534
		testbed.Run(o, "chown", "-hR", fmt.Sprint(nobody), home)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	process := testbed.StartCommand(o, cmd)
	o.Cleanup(process.Kill)
	require.Eventually(o, func() bool { return process.Exited() || strings.Contains(process.Output(), "] started") }, javaTimeout, 100*time.Millisecond)
	require.False(o, process.Exited())
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// count returns how many documents of an index have all these values, or -1 if it cannot say.
func (o openSearch) count(index string, terms map[string]any) int {
	filters := []any{}
	for field, value := range terms {
		filters = append(filters, map[string]any{"term": map[string]any{field: value}})
	}
	query, _ := json.Marshal(map[string]any{"query": map[string]any{"bool": map[string]any{"filter": filters}}})
	answer := struct{ Count int }{-1}
	defer http.DefaultClient.CloseIdleConnections()
	for _, call := range [][2]string{{"_refresh", ""}, {"_count", string(query)}} {
		response, err := http.Post("http://"+o.addr+"/"+index+"/"+call[0], "application/json", strings.NewReader(call[1]))
		if err != nil {
			return -1
		}
		_ = json.NewDecoder(response.Body).Decode(&answer)
		_ = response.Body.Close()
	}
	return answer.Count
}

// provoke makes each of many devices send a second CONNECT, over a few connections at a time.
func provoke(t *testing.T, proxy *testbed.Proxy, connections, each int) {
	for c := range connections {
		connect := encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: fmt.Sprint("dev", c), Clean: true}}.Bytes()
		client := testbed.Dial(t, proxy.Addr)
		client.Send([]byte(strings.Repeat(string(connect), each+1)))
		require.NoError(t, client.Conn.(interface{ CloseWrite() error }).CloseWrite())
		client.ExpectClose()
		client.Close()
	}
}

func TestOpenSearch(t *testing.T) {
	testbed.Require(t, "opensearch")
	const total = 100_000
	o, folder := openSearch{t, testbed.FreeAddr(t)}, t.TempDir()
	options := testbed.ProxyOptions{
		Upstream: discardingBroker(t),
		Args:     []string{"--spool", folder, "--sink", "opensearch+http://" + o.addr + "/crash?timeout=2m"},
		// Each device stays below the folding, so every finding is an event.
		Config: "fold: {first: 50}",
	}
	proxy := testbed.StartProxy(t, options)
	provoke(t, proxy, total/50, 50)
	testbed.Await(t, "every finding", func() bool { return strings.Count(proxy.Stdout(), "\n") >= total })
	time.Sleep(time.Second) // All that is promised to survive is what is a second old.
	proxy.Kill()
	require.Equal(t, total, strings.Count(proxy.Stdout(), "\n"))

	proxy = testbed.StartProxy(t, options)
	o.start()

	t.Run("every finding outlives an outage and kill -9", func(t *testing.T) {
		require.Eventually(t, func() bool {
			segments, _ := filepath.Glob(filepath.Join(folder, "*", "*.log"))
			return len(segments) == 0
		}, javaTimeout, 100*time.Millisecond, "an empty spool")
		assert.Equal(t, total, o.count("crash", map[string]any{"rule.id": "second-connect", "source.ip": "127.0.0.1", "event.dataset": "mqttwarden.finding"}))
		assert.Equal(t, 50, o.count("crash", map[string]any{"device.id": "dev1999"}))
		assert.Empty(t, proxy.Finish())
	})
	t.Run("queries find events of each JSON format", func(t *testing.T) { testQueries(t, o) })
	t.Run("activity shares an index with findings", func(t *testing.T) { testActivityQueries(t, o) })
}

func testQueries(t *testing.T, o openSearch) {
	url := "opensearch+http://" + o.addr + "?timeout=2m&index="
	set := open(t, Options{DownTimeout: javaTimeout, Sinks: sinks(url+"ecs", url+"ocsf&format=ocsf", url+"json&format=json")})
	// A name that looks like a date, and a detail whose type varies, must not spoil the index for the rest.
	for n, name := range []string{"2024-01-01", "dev\n\x00\xff\"", strings.Repeat("x", 65535), "v6", "2024-01-01"} {
		f := finding(n % 4)
		f.ClientID, f.Details = name, map[string]any{"second_client_id": name, "value": []any{int64(1), "text", true, []string{"a"}}[n%4]}
		if name == "v6" {
			f.Rule, f.ClientAddr = "resend-new-id", netip.MustParseAddrPort("[fe80::1%eth0]:1")
		}
		set.Offer(f)
	}
	require.NoError(t, set.Close(t.Context()))
	assert.Equal(t, 4, o.count("ecs", nil), "the repeated id is stored once")
	assert.Equal(t, 3, o.count("ecs", map[string]any{"source.ip": "192.0.2.0/24", "rule.id": "second-connect"}))
	assert.Equal(t, 1, o.count("ecs", map[string]any{"source.ip": "fe80:0::1", "rule.id": "resend-new-id"}))
	assert.Equal(t, 0, o.count("ecs", map[string]any{"source.ip": "192.0.2.10", "rule.id": "resend-new-id"}))
	assert.Equal(t, 3, o.count("ocsf", map[string]any{"evidences.src_endpoint.ip": "192.0.2.10", "class_uid": 2004}))
	assert.Equal(t, 1, o.count("json", map[string]any{"client_id": "2024-01-01"}))
}
