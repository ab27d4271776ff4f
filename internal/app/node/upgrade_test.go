//go:build unix

package node

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/app/upgrade"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

// site is the real binary in front of a broker that the test plays.
type site struct {
	*testbed.Family
	t                     *testing.T
	broker                net.Listener
	addr, admin, settings string
}

func startSite(t *testing.T, options testbed.FamilyOptions) *site {
	t.Parallel()
	s := &site{t: t, broker: testbed.Local.Listen(t, "127.0.0.1:0"), addr: testbed.FreeAddr(t), admin: testbed.FreeAddr(t)}
	s.settings = fmt.Sprintf("listen: %s\nupstream: %s\nadmin: %s\n", s.addr, s.broker.Addr(), s.admin)
	options.Config = s.settings + options.Config
	s.Family = testbed.StartFamily(t, options)
	return s
}

func (s *site) configure(more string) {
	require.NoError(s.t, os.WriteFile(s.ConfigFile, []byte(s.settings+more), 0o600))
}

// talk is both ends of a connection.
type talk struct {
	device, broker *testbed.Client
	hello          []byte
}

func (s *site) open(hello []byte, ackFlags uint8) talk {
	c := talk{device: testbed.Dial(s.t, s.addr), hello: hello}
	c.device.Send(hello)
	conn, err := s.broker.Accept()
	require.NoError(s.t, err)
	c.broker = testbed.NewClient(s.t, conn)
	c.broker.Expect(decode.Connect)
	c.broker.Send(encode.Packet{Type: decode.Connack, AckFlags: ackFlags}.Bytes())
	c.device.Expect(decode.Connack)
	return c
}

func (s *site) join(clientID string) talk { return s.open(connect(clientID), 0) }

func lasting(clientID string) []byte {
	return encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: clientID}}.Bytes()
}

func reading(id uint16, dup bool, payload string) []byte {
	return encode.Packet{Type: decode.Publish, QoS: 1, ID: id, Dup: dup, Topic: "meters/1/kwh", Payload: []byte(payload)}.Bytes()
}

func (c talk) pass(packet []byte) {
	c.device.Send(packet)
	c.broker.Expect(decode.Type(packet[0] >> 4))
}

func (c talk) offend() { c.pass(c.hello) }

func (c talk) leave() {
	c.pass(encode.Packet{Type: decode.Disconnect}.Bytes())
	c.drop()
}

func (c talk) drop() {
	c.device.Close()
	c.broker.ExpectClose()
	c.broker.Close()
}

type siteStatus struct {
	PID          int               `json:"pid"`
	Mode         string            `json:"mode"`
	Connections  int               `json:"connections"`
	UpgradeError string            `json:"upgrade_error"`
	Old          []upgrade.Process `json:"old_processes"`
}

func get[T any](t *testing.T, addr, path string) (value T) {
	_, body := fetch(t, addr, path)
	require.NoError(t, json.Unmarshal([]byte(body), &value), body)
	return value
}

// awaitStatus waits for an answer of the newest process, since the one before may still accept for a moment.
func (s *site) awaitStatus(what string, done func(siteStatus) bool) (status siteStatus) {
	s.t.Helper()
	testbed.Await(s.t, what, func() bool {
		status = get[siteStatus](s.t, s.admin, "/status")
		return status.PID == s.Newest() && done(status)
	})
	return status
}

func (s *site) awaitDevice(clientID, what string, done func(devices.Device) bool) (d devices.Device) {
	s.t.Helper()
	s.awaitStatus("the newest process", func(siteStatus) bool { return true })
	testbed.Await(s.t, clientID+" "+what, func() bool {
		list := get[[]devices.Device](s.t, s.admin, "/devices?client_id="+clientID)
		if len(list) != 1 {
			return false
		}
		d = get[devices.Device](s.t, s.admin, "/devices/"+list[0].ID)
		return done(d)
	})
	return d
}

func verdicts(findings []testbed.Finding) (list []string) {
	for _, f := range findings {
		list = append(list, strings.Join([]string{f.ClientID, f.Rule, f.Confidence, f.Action}, " "))
	}
	return list
}

func (s *site) awaitFindings(n int) []string {
	s.t.Helper()
	testbed.Await(s.t, fmt.Sprint(n, " findings"), func() bool { return len(s.Findings()) >= n })
	return verdicts(s.Findings())
}

// expectAtSink starts the receiver only now, and waits for a finding about each client.
func expectAtSink(t *testing.T, addr string, clientIDs ...string) {
	conn, err := testbed.Local.Listen(t, addr).Accept()
	require.NoError(t, err)
	defer func() { require.NoError(t, conn.Close()) }()
	require.NoError(t, conn.SetDeadline(time.Now().Add(testbed.Patience)))
	var got []string
	for events := bufio.NewReader(conn); len(got) < len(clientIDs); {
		field, err := events.ReadString(',')
		require.NoError(t, err)
		if name, found := strings.CutPrefix(field, `"client_id":`); found {
			got = append(got, strings.Trim(name, `",`))
		}
	}
	assert.ElementsMatch(t, clientIDs, got)
}

func TestThreeProcessesShareOneSpoolAndOneListOfDevices(t *testing.T) {
	syslog := testbed.FreeAddr(t)
	s := startSite(t, testbed.FamilyOptions{Config: fmt.Sprintf("data: %s\nsinks: 'syslog+tcp://%s'", t.TempDir(), syslog)})
	s.join("early").offend()
	first, halfway := s.join("first"), testbed.Dial(t, s.addr)
	halfway.Send(connect("halfway")[:5])
	conn, err := s.broker.Accept()
	require.NoError(t, err)
	halfwayBroker := testbed.NewClient(t, conn)
	s.Upgrade()
	second := s.join("second")
	s.Upgrade()
	third := s.join("third")

	halfway.Send(connect("halfway")[5:])
	halfwayBroker.Expect(decode.Connect)
	halfwayBroker.Send(encode.Packet{Type: decode.Connack}.Bytes())
	halfway.Expect(decode.Connack)
	for _, c := range []talk{first, second, third} {
		c.offend()
	}
	s.awaitFindings(4)
	status := s.awaitStatus("both old processes", func(status siteStatus) bool { return len(status.Old) == 2 })
	assert.Equal(t, [4]int{s.PIDs[1], 1, s.PIDs[0], 3}, [4]int{status.Old[0].PID, status.Old[0].Connections, status.Old[1].PID, status.Old[1].Connections})
	for name, findings := range map[string]uint64{"early": 1, "first": 1, "second": 1, "third": 1, "halfway": 0} {
		d := s.awaitDevice(name, "online", func(d devices.Device) bool { return d.Online })
		assert.Equal(t, [2]uint64{findings, 1}, [2]uint64{d.Findings, d.ConnectionCount}, name)
		assert.Empty(t, d.Connections[0].Reason, name)
	}
	testbed.Await(t, "all in /findings", func() bool { return len(get[[]any](t, s.admin, "/findings")) == 4 })

	first.pass(reading(1, false, "a"))
	first.leave()
	d := s.awaitDevice("first", "offline", func(d devices.Device) bool { return !d.Online })
	assert.Equal(t, "disconnect", d.Connections[0].Reason)
	assert.EqualValues(t, 1, d.FromClient.Messages)

	// SIGTERM reaches all three. What the sink has not had, and the devices, outlast them.
	assert.Len(t, s.Finish(), 4)
	assert.Zero(t, s.First.Wait())
	second.device.ExpectClose()
	halfway.ExpectClose()
	assert.NotContains(t, s.Log(), "signing off")
	assert.NotContains(t, s.Log(), "database fails")
	s.startAgain()
	expectAtSink(t, syslog, "early", "first", "second", "third")
	for name, reason := range map[string]string{"early": "shutdown", "first": "disconnect", "second": "shutdown", "halfway": "shutdown"} {
		d := s.awaitDevice(name, "known", func(devices.Device) bool { return true })
		require.Len(t, d.Connections, 1, name)
		assert.Equal(t, reason, d.Connections[0].Reason, name)
	}
}

func TestAFailedUpgradeLeavesTheOldProcessWhole(t *testing.T) {
	syslog, token := testbed.FreeAddr(t), testbed.WriteFile(t, "token", "secret")
	good := fmt.Sprintf("sinks: ['syslog+tcp://%s', {url: 'http://%s', token_file: %s}]\n", syslog, testbed.FreeAddr(t), token)
	s := startSite(t, testbed.FamilyOptions{Config: good})
	c := s.open(lasting("dev"), 0)
	c.pass(reading(7, false, "open"))
	fail := func(cause string) {
		t.Helper()
		assert.Contains(t, s.TryUpgrade(), cause)
		s.awaitStatus(cause, func(status siteStatus) bool { return strings.Contains(status.UpgradeError, cause) })
		c.pass(ping)
		s.join("other").leave()
	}
	s.Install(filepath.Join(t.TempDir(), "missing"))
	fail("no such file")
	s.InstallScript("exit 3")
	fail("exit status 3")
	s.Install(testbed.Binary(t))
	s.configure("mode: enfroce")
	fail("enfroce")
	require.NoError(t, os.WriteFile(s.ConfigFile, nil, 0o600))
	fail("is now empty")
	require.NoError(t, os.WriteFile(s.ConfigFile, []byte(strings.Replace(s.settings, s.addr, testbed.Local.Listen(t, "127.0.0.1:0").Addr().String(), 1)), 0o600))
	fail("has the port")
	s.configure(good)
	require.NoError(t, os.Remove(token))
	fail("token_file")
	_, metrics := fetch(t, s.admin, "/metrics")
	assert.Contains(t, metrics, "\nmqttwarden_upgrade_failures_total 6\n")
	assert.Contains(t, metrics, "\nmqttwarden_database_failing 0\n")

	c.drop()
	resumed := s.open(lasting("dev"), 1)
	resumed.pass(reading(8, true, "open"))
	assert.Equal(t, []string{"dev resend-new-id certain flag"}, s.awaitFindings(1))
	expectAtSink(t, syslog, "dev")
	s.configure("")
	s.Upgrade()
}

func TestANewProcessThatHangsIsKilled(t *testing.T) {
	pidFile := filepath.Join(t.TempDir(), "pid")
	r := startRig(t, plain)
	r.options.Command = upgrade.Command{Path: "/bin/sh", Args: []string{"-c", `echo $$ >"$0"; exec sleep 60`, pidFile}}
	r.options.UpgradePatience = 300 * time.Millisecond
	r.Upgrade()
	assert.ErrorContains(t, r.Status().Upgrade.Err, "did not get ready in time")
	if text, _ := os.ReadFile(pidFile); len(text) > 0 { // on a busy machine it has not come that far
		pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
		require.NoError(t, err)
		assert.Error(t, syscall.Kill(pid, 0))
	}
	r.join()
}

func TestSessionsAreJudgedAcrossAnUpgrade(t *testing.T) {
	s := startSite(t, testbed.FamilyOptions{Config: "mode: enforce"})
	owing := map[string]talk{}
	for _, name := range []string{"idle", "leaves", "half-open", "honest"} {
		owing[name] = s.open(lasting(name), 0)
		owing[name].pass(reading(7, false, "open"))
	}
	owing["idle"].drop()
	s.Upgrade()
	s.Upgrade()
	owing["leaves"].drop()
	owing["honest"].broker.Send(encode.Packet{Type: decode.Puback, ID: 7}.Bytes())
	owing["honest"].device.Expect(decode.Puback)

	resumed := map[string]talk{}
	for _, name := range []string{"idle", "leaves", "half-open"} {
		owing[name].broker.Close()
		resumed[name] = s.open(lasting(name), 1)
		resumed[name].device.Send(reading(8, true, "open"))
	}
	for name, c := range resumed {
		assert.Empty(t, c.broker.ExpectClose(), name)
	}
	honest := s.open(lasting("honest"), 1)
	owing["honest"].broker.Close()
	honest.pass(reading(8, false, "open"))
	honest.leave()
	assert.ElementsMatch(t, []string{"idle resend-new-id certain kill", "leaves resend-new-id certain kill", "half-open resend-new-id certain kill"}, verdicts(s.Finish()))
}

func TestSessionsAreNotTrustedAfterAnotherBrokerNameAndBack(t *testing.T) {
	s := startSite(t, testbed.FamilyOptions{Config: "mode: enforce"})
	first := s.settings
	lose := func(c talk, id uint16) {
		c.pass(reading(id, false, "open"))
		c.drop()
	}
	lose(s.open(lasting("dev"), 0), 7)
	s.settings = strings.Replace(first, "upstream: "+s.broker.Addr().String(), fmt.Sprintf("upstream: {url: '%s', name: other}", s.broker.Addr()), 1)
	s.configure("mode: enforce")
	s.Upgrade()
	c := s.open(lasting("dev"), 1)
	c.pass(reading(7, true, "open"))
	c.broker.Send(encode.Packet{Type: decode.Puback, ID: 7}.Bytes())
	c.device.Expect(decode.Puback)
	lose(c, 8)
	s.settings = first
	s.configure("mode: enforce")
	s.Upgrade()
	c = s.open(lasting("dev"), 1)
	c.pass(reading(8, true, "open"))
	c.leave()
	assert.Empty(t, s.Finish())
}

func TestSessionsGoOverWhenAnotherBrokerIsAdded(t *testing.T) {
	s := startSite(t, testbed.FamilyOptions{})
	c := s.open(lasting("dev"), 0)
	c.pass(reading(7, false, "open"))
	c.drop()
	more := fmt.Sprintf("listeners: [{listen: '%s'}, {listen: '%s', upstream: '%s'}]", s.addr, testbed.FreeAddr(t), testbed.FreeAddr(t))
	s.settings = strings.Replace(s.settings, "listen: "+s.addr, more, 1)
	s.configure("")
	s.Upgrade()
	s.open(lasting("dev"), 1).pass(reading(8, true, "open"))
	assert.Equal(t, []string{"dev resend-new-id certain flag"}, s.awaitFindings(1))
}

func TestAListThatHasBecomeEmptyFailsAnUpgrade(t *testing.T) {
	list := testbed.WriteFile(t, "known.txt", "dev")
	s := startSite(t, testbed.FamilyOptions{Config: "lists: {known: '" + list + "'}"})
	require.NoError(t, os.WriteFile(list, []byte("\n"), 0o600))
	assert.Contains(t, s.TryUpgrade(), "is now empty")
}

func TestACopyIsRepairedAcrossAnUpgrade(t *testing.T) {
	s := startSite(t, testbed.FamilyOptions{Config: "mode: repair\nrules: {resend-new-id: {unique_topics: meters/+/kwh}}"})
	old := s.join("dev")
	s.Upgrade()
	old.pass(reading(1, false, "a"))
	old.broker.Send(encode.Packet{Type: decode.Puback, ID: 1}.Bytes())
	old.device.Expect(decode.Puback)

	old.broker.Close()
	c := s.join("dev")
	c.device.Send(reading(2, false, "a"), reading(3, false, "b"))
	assert.EqualValues(t, 2, c.device.Expect(decode.Puback).ID)
	assert.Equal(t, reading(3, false, "b"), c.broker.Expect(decode.Publish).Raw)
}

func TestTheEmergencyStopReachesEveryProcess(t *testing.T) {
	s := startSite(t, testbed.FamilyOptions{Config: "mode: enforce"})
	first, later := s.join("first"), s.join("later")
	s.Upgrade()
	second := s.join("second")
	s.Upgrade()
	allDry := func(want bool) {
		s.awaitStatus("dry_run in the old processes", func(status siteStatus) bool {
			return len(status.Old) == 2 && status.Old[0].DryRun == want && status.Old[1].DryRun == want
		})
	}
	s.configure("mode: enforce\ndry_run: true")
	s.Signal(syscall.SIGHUP)
	allDry(true)
	first.offend()
	second.offend()

	s.configure("mode: enforce")
	s.First.Signal(syscall.SIGHUP) // a script may know only the first pid
	allDry(false)
	later.device.Send(later.hello)
	assert.Empty(t, later.broker.ExpectClose())
}

func TestAnOldProcessThatCannotReadTheFileStillStops(t *testing.T) {
	r := startRig(t, plain+"mode: enforce")
	device, broker := r.join()
	r.settings = plain + "a_key_of_a_later_release: 1\ndry_run: true"
	r.follow(upgrade.Follow{DryRun: true})
	device.Send(connect("dev1"))
	broker.Expect(decode.Connect)
}

func TestAnOldProcessEndsWithItsConnectionsOrItsTime(t *testing.T) {
	s := startSite(t, testbed.FamilyOptions{})
	first := s.join("first")
	s.Upgrade()
	var fleet []talk
	for i := range 20 {
		fleet = append(fleet, s.join(fmt.Sprint("dev", i)))
	}
	s.Upgrade()
	first.leave()
	assert.Zero(t, s.First.Wait())

	s.configure("upgrade_wait: 1ms")
	start := time.Now()
	s.Signal(syscall.SIGHUP)
	for i, c := range fleet {
		c.device.ExpectClose()
		assert.GreaterOrEqual(t, time.Since(start), time.Duration(i)*closeInterval)
	}
	s.AwaitEnd(s.PIDs[1])
	s.awaitStatus("no old process", func(status siteStatus) bool { return len(status.Old) == 0 })
	s.join("dev0").leave()
	assert.Empty(t, s.Finish())
}

func TestChangedListenersAndAPipedConfig(t *testing.T) {
	t.Run("listeners", func(t *testing.T) {
		s := startSite(t, testbed.FamilyOptions{})
		c, removed := s.join("dev"), s.addr
		s.addr = testbed.FreeAddr(t)
		s.settings = strings.Replace(s.settings, removed, s.addr, 1)
		s.configure("")
		s.Upgrade()
		s.join("new").leave()
		c.pass(ping)
		// The new process closes the sockets that it has no use for when it has started.
		testbed.Await(t, "the old port to close", func() bool {
			conn, err := net.Dial("tcp", removed)
			if err == nil {
				require.NoError(t, conn.Close())
			}
			return errors.Is(err, syscall.ECONNREFUSED)
		})
		s.awaitDevice("dev", "online", func(d devices.Device) bool { return d.Online })
	})
	t.Run("pipe", func(t *testing.T) {
		s := startSite(t, testbed.FamilyOptions{Config: "mode: strict", Piped: true, Env: []string{"MQTTWARDEN_SENSOR=edge"}})
		s.Upgrade()
		s.Upgrade()
		c := s.join("dev")
		c.device.Send(c.hello)
		assert.Equal(t, []string{"dev second-connect certain kill"}, s.awaitFindings(1))
		assert.Equal(t, "edge", s.Findings()[0].Sensor)
		assert.NotContains(t, s.Log(), `"level":"error"`)
	})
}

func TestEitherProcessOutlivesTheOther(t *testing.T) {
	t.Run("the new one crashes", func(t *testing.T) {
		syslog := testbed.FreeAddr(t)
		s := startSite(t, testbed.FamilyOptions{Config: "sinks: 'syslog+tcp://" + syslog + "'"})
		c := s.join("dev")
		s.Upgrade()
		s.Signal(syscall.SIGKILL)
		s.AwaitLog("the new process has ended", 1)
		c.offend()
		s.awaitFindings(1)
		c.leave()
		expectAtSink(t, syslog, "dev") // it waits for that, though it has no connection
		assert.Zero(t, s.First.Wait())
	})
	t.Run("the old one crashes", func(t *testing.T) {
		s := startSite(t, testbed.FamilyOptions{Config: "mode: enforce"})
		s.open(lasting("dev"), 0).pass(reading(7, false, "open"))
		s.Upgrade()
		s.awaitDevice("dev", "online", func(d devices.Device) bool { return d.Online })
		s.First.Kill()
		d := s.awaitDevice("dev", "offline", func(d devices.Device) bool { return !d.Online })
		assert.Equal(t, devices.ReasonCrash, d.Connections[0].Reason)
		s.open(lasting("dev"), 1).pass(reading(8, false, "open"))
		assert.Empty(t, s.Finish())
	})
}

func TestSystemdIsToldOfTheMainProcess(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs Linux")
	}
	path := filepath.Join(t.TempDir(), "notify")
	manager, err := net.ListenPacket("unixgram", path)
	require.NoError(t, err)
	defer func() { require.NoError(t, manager.Close()) }()
	s := startSite(t, testbed.FamilyOptions{Env: []string{"NOTIFY_SOCKET=" + path}})
	next := func() string {
		message := make([]byte, 4096)
		require.NoError(t, manager.SetDeadline(time.Now().Add(testbed.Patience)))
		n, _, err := manager.ReadFrom(message)
		require.NoError(t, err)
		return string(message[:n])
	}
	assert.Regexp(t, `^READY=1\nSTATUS=serving with version \S+$`, next())
	s.join("dev")
	s.Upgrade()
	assert.Regexp(t, fmt.Sprintf(`^MAINPID=%d\nSTATUS=serving with version \S+$`, s.Newest()), next())
	assert.Equal(t, strconv.Itoa(os.Getpid()), testbed.ProcField(fmt.Sprintf("/proc/%d/status", s.Newest()), "PPid"), "it must be the manager's own child")
	s.configure("mode: enfroce")
	s.TryUpgrade()
	assert.Regexp(t, `^STATUS=serving with version \S+; failed upgrade 1: .*enfroce`, next())
}

func TestAUnitThatCannotBeToldRefusesAnUpgrade(t *testing.T) {
	s := startSite(t, testbed.FamilyOptions{Wrapper: []string{"sh", "-c", `unset NOTIFY_SOCKET; SYSTEMD_EXEC_PID=$$ exec "$@"`, "sh"}})
	assert.Contains(t, s.TryUpgrade(), "Type=notify")
	s.join("dev")
}
