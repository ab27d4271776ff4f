//go:build unix

package node

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/results/devices"
)

// expectOnce wants dev to have one connection and one finding.
func (s *site) expectOnce() {
	s.t.Helper()
	s.awaitDevice("dev", "known", func(devices.Device) bool { return true })
	testbed.Await(s.t, "the finding, and the database", func() bool {
		state := get[struct{ Database struct{ State string } }](s.t, s.admin, "/fleet").Database.State
		return len(get[[]any](s.t, s.admin, "/findings")) == 1 && (state == "ok" || state == "off")
	})
	d := s.awaitDevice("dev", "faulty", func(d devices.Device) bool { return d.Findings > 0 })
	assert.Equal(s.t, []int{1, 1, 1}, []int{int(d.Findings), int(d.ConnectionCount), len(d.Connections)})
}

func (s *site) startAgain() {
	config, err := os.ReadFile(s.ConfigFile)
	require.NoError(s.t, err)
	s.Family = testbed.StartFamily(s.t, testbed.FamilyOptions{Config: string(config)})
}

func TestTheSpoolAndTheDatabaseFollowTheFirstListener(t *testing.T) {
	syslog := testbed.FreeAddr(t)
	more := fmt.Sprintf("data: %s\nsinks: 'syslog+tcp://%s'", t.TempDir(), syslog)
	s := startSite(t, testbed.FamilyOptions{Config: more})
	s.join("dev").offend()
	s.awaitFindings(1)
	first := s.settings
	for _, ahead := range []string{testbed.FreeAddr(t) + ",", "", testbed.FreeAddr(t) + ","} {
		s.settings = strings.Replace(first, s.addr, "["+ahead+s.addr+"]", 1)
		s.configure(more)
		s.Upgrade()
		s.expectOnce()
	}
	s.Finish()
	s.startAgain()
	s.expectOnce()
	expectAtSink(t, syslog, "dev")
}

func TestASpoolThatStaysBehindIsNamed(t *testing.T) {
	first, sinks := t.TempDir(), "\nsinks: 'syslog+tcp://"+testbed.FreeAddr(t)+"'"
	s := startSite(t, testbed.FamilyOptions{Config: "data: " + first + sinks})
	s.join("dev").offend()
	s.awaitFindings(1)
	s.configure("data: " + t.TempDir() + sinks)
	s.Upgrade()
	s.AwaitLog("does not use this spool", 1)
	assert.Regexp(t, `"folder":"`+regexp.QuoteMeta(first)+`.*does not use this spool`, s.Log())
}

func TestAnotherDataFolderAndBackCountsNothingTwice(t *testing.T) {
	first := "data: " + t.TempDir()
	s := startSite(t, testbed.FamilyOptions{Config: first})
	s.join("dev").offend()
	s.expectOnce()
	s.Finish()
	s.startAgain()
	s.expectOnce()
	for _, data := range []string{"data: " + t.TempDir(), "data: off", first} {
		s.configure(data)
		s.Upgrade()
		s.expectOnce()
	}
}

func TestFindingsThatALockedDatabaseLacksGoOver(t *testing.T) {
	data := t.TempDir()
	s := startSite(t, testbed.FamilyOptions{Config: "data: " + data})
	testbed.Await(t, "the database", func() bool {
		return get[struct{ Database struct{ State string } }](t, s.admin, "/fleet").Database.State == "ok"
	})
	paths, err := filepath.Glob(filepath.Join(data, "*", "fleet.db"))
	require.NoError(t, err)
	db, err := sql.Open("sqlite", paths[0]+"?_txlock=immediate&_pragma=busy_timeout(30000)")
	require.NoError(t, err)
	defer func() { require.NoError(t, db.Close()) }()
	lock, err := db.Begin()
	require.NoError(t, err)

	c := s.join("dev")
	c.offend()
	s.awaitFindings(1)
	s.Upgrade()
	c.leave()
	s.AwaitEnd(s.PIDs[0])
	require.NoError(t, lock.Rollback())
	s.expectOnce()
	s.Finish()
	s.startAgain()
	s.expectOnce()
}

func TestADeviceKeepsMoreOpenConnectionsThanItLists(t *testing.T) {
	s := startSite(t, testbed.FamilyOptions{})
	var nameless []talk
	for range devices.MaxConnections + 2 {
		nameless = append(nameless, s.join(""))
	}
	await := func(what string, done func(devices.Device) bool) {
		s.awaitStatus("the newest process", func(siteStatus) bool { return true })
		testbed.Await(t, what, func() bool { return slices.ContainsFunc(get[[]devices.Device](t, s.admin, "/devices"), done) })
	}
	s.Upgrade()
	await("the device", func(d devices.Device) bool { return d.Online })
	for _, c := range nameless[1:] {
		c.leave()
	}
	nameless[0].offend()
	await("its fault", func(d devices.Device) bool { return d.Online && d.Findings == 1 })
	nameless[0].drop()
	await("its end", func(d devices.Device) bool { return !d.Online && d.RefusalCount == 0 })
}

func TestATraceGoesOnAcrossAnUpgrade(t *testing.T) {
	s := startSite(t, testbed.FamilyOptions{})
	old := s.join("dev")
	trace := testbed.Start(t, testbed.Binary(t), "trace", "dev", "--admin", s.admin)
	trace.AwaitLog("which is online")
	s.Upgrade()
	trace.AwaitLogCount("following dev", 2)
	s.awaitDevice("dev", "online", func(d devices.Device) bool { return d.Online })
	testbed.Start(t, testbed.Binary(t), "trace", "dev", "--admin", s.admin).AwaitLog("only once it has reconnected")
	old.leave()
	s.join("dev").pass(reading(1, false, "a"))
	trace.AwaitLog("meters/1/kwh")
}
