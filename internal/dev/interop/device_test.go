//go:build real

package interop

import (
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// profile says how a device connects. It publishes to a topic of its own, and subscribes to it.
type profile struct {
	ID        string         `json:"id"`
	Host      string         `json:"host"`
	Port      uint16         `json:"port"`
	Topic     string         `json:"topic"`
	Version   decode.Version `json:"version"`
	QoS       byte           `json:"qos"`
	Clean     bool           `json:"clean"`
	KeepAlive uint16         `json:"keepAlive"`

	library library
	place   testbed.Host
}

func (p profile) addr() string { return p.Host + ":" + strconv.Itoa(int(p.Port)) }

func (p profile) via(addr string) profile {
	parsed := netip.MustParseAddrPort(addr)
	p.Host, p.Port = parsed.Addr().String(), parsed.Port()
	return p
}

// sessionExpiry is for MQTT 5.
func (p profile) sessionExpiry() uint32 {
	if p.Clean {
		return 0
	}
	return 300
}

// device is a client library at work. It reconnects by itself, and subscribes again.
type device struct {
	publish func(payload string)
	// log has a line "ready" for each SUBACK, and "got PAYLOAD" for each message.
	log func() string
	// ready counts the connections on which it can both publish and receive.
	ready func() int
}

func newDevice(publish func(string), log func() string) *device {
	return &device{publish: publish, log: log, ready: func() int { return strings.Count(log(), "ready\n") }}
}

func (d *device) received(payload string) int { return strings.Count(d.log(), "got "+payload+"\n") }

type library struct {
	name     string
	versions []decode.Version
	start    func(*testing.T, profile) *device
}

var everyVersion = []decode.Version{decode.V31, decode.V311, decode.V5}

// libraries returns the real clients, once it has made sure that they are installed.
func libraries(t *testing.T) []library {
	testbed.Require(t, "mosquitto_pub")
	testbed.Require(t, "stdbuf")
	return []library{
		{"mosquitto", everyVersion, startMosquittoClients},
		{"pahogo3", []decode.Version{decode.V31, decode.V311}, startPaho3},
		{"pahogo5", []decode.Version{decode.V5}, startPaho5},
		{"pahopy", everyVersion, script(pahoPython(t), "testdata/device.py")},
		{"mqttjs", everyVersion, script("node", filepath.Join(npmInstall(t, "mqttjs"), "device.js"))},
	}
}

// profiles returns every library in each of its versions, at each QoS given, clean and resuming.
func profiles(t *testing.T, levels ...byte) (all []profile) {
	for _, l := range libraries(t) {
		for _, version := range l.versions {
			for _, qos := range levels {
				for session, clean := range map[string]bool{"clean": true, "keep": false} {
					// MQTT 3.1 allows 23 characters.
					id := fmt.Sprintf("%s-v%dq%d%s", l.name, version, qos, session)
					all = append(all, profile{ID: id, Topic: "echo/" + id, Version: version, QoS: qos, Clean: clean, KeepAlive: 60, library: l})
				}
			}
		}
	}
	return all
}

// together runs a subtest for each profile at once. They mostly wait, so cores are no limit.
func together(t *testing.T, all []profile, test func(*testing.T, profile)) {
	var group sync.WaitGroup
	for _, p := range all {
		group.Go(func() { t.Run(p.ID, func(t *testing.T) { test(t, p) }) })
	}
	group.Wait()
}

// pahoPython returns Debian's Python, which has the package and need not be the first in PATH.
func pahoPython(t *testing.T) string {
	const python = "/usr/bin/python3"
	if exec.Command(python, "-c", "import paho.mqtt").Run() != nil {
		testbed.Missing(t, "python3-paho-mqtt")
	}
	return python
}

// npmInstall copies a folder of testdata out of the checkout, installs its locked packages, and returns it.
func npmInstall(t *testing.T, folder string) string {
	testbed.Require(t, "node")
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", folder))))
	// It has no time limit of ours, since on a new machine it downloads them, and waits out a registry's failures.
	output, err := testbed.Local.Command(t, "npm", "ci", "--prefix", dir, "--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund").CombinedOutput()
	require.NoError(t, err, "%s", output)
	return dir
}

func script(interpreter, path string) func(*testing.T, profile) *device {
	return func(t *testing.T, p profile) *device {
		argument, err := json.Marshal(p)
		require.NoError(t, err)
		process, publish := startReadingLines(t, p.place.Command(t, interpreter, path, string(argument)))
		return newDevice(publish, process.Stdout)
	}
}

func startReadingLines(t *testing.T, cmd *exec.Cmd) (*testbed.Process, func(string)) {
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	// If the program has gone, the wait for its message fails and shows its output.
	return testbed.StartCommand(t, cmd), func(line string) { _, _ = io.WriteString(input, line+"\n") }
}

// startMosquittoClients makes one device of mosquitto_pub and mosquitto_sub.
func startMosquittoClients(t *testing.T, p profile) *device {
	command := func(program, suffix string, args ...string) *exec.Cmd {
		args = append(args, "-d", "-h", p.Host, "-p", fmt.Sprint(p.Port), "-i", p.ID+suffix, "-t", p.Topic,
			"-V", mosquittoVersion(p.Version), "-q", fmt.Sprint(p.QoS), "-k", fmt.Sprint(p.KeepAlive))
		if !p.Clean {
			args = append(args, "-c")
		}
		if p.Version == decode.V5 {
			// Mosquitto 2.0.11 overruns the default of 20 when a session resumes, and mosquitto_sub then quits.
			args = append(args, "-D", "connect", "receive-maximum", "1000")
		}
		return p.place.Command(t, "stdbuf", append([]string{"-oL", program}, args...)...)
	}
	sub := testbed.StartCommand(t, command("mosquitto_sub", "s", "-F", "got %p"))
	pub, publish := startReadingLines(t, command("mosquitto_pub", "p", "-l"))
	return &device{publish: publish, log: sub.Stdout, ready: func() int {
		return min(strings.Count(sub.Stdout(), "received SUBACK"), strings.Count(pub.Stdout(), "received CONNACK"))
	}}
}

func mosquittoVersion(v decode.Version) string {
	return map[decode.Version]string{decode.V31: "mqttv31", decode.V311: "mqttv311", decode.V5: "mqttv5"}[v]
}
