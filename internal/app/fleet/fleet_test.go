package fleet

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/app/database"
	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/internal/dev/scripted"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/proxy"
	"github.com/mqttwarden/mqttwarden/rules"
)

var zeroID = scripted.Message(0, "t", "secret payload")

// run is a Fleet behind a scripted engine.
type run struct {
	*Fleet
	*scripted.Engine
	t    *testing.T
	stop func() error
	log  testbed.Buffer
}

func newPath(t *testing.T) string {
	t.Parallel()
	return filepath.Join(t.TempDir(), "a?b #c%", "fleet.db")
}

func start(t *testing.T, path string, change ...func(*Options)) *run {
	r := &run{t: t}
	options := Options{Path: path, Keep: 24 * time.Hour, Size: 1 << 30, RecentFindings: 10, Trail: 16, Log: zerolog.New(&r.log)}
	for _, f := range change {
		f(&options)
	}
	r.Fleet = New(options)
	r.Engine = scripted.New(rules.Options{}, r.Attach)
	r.stop = sync.OnceValue(func() error { return r.Close(context.Background()) })
	t.Cleanup(func() { _ = r.stop() })
	<-r.saver.tried
	return r
}

func (r *run) awaitLog(text string) {
	testbed.Await(r.t, text, func() bool { return strings.Contains(r.log.String(), text) })
}

func (r *run) device(name string) devices.Device {
	r.t.Helper()
	list, _ := r.Table().List(devices.Query{Name: name})
	require.Len(r.t, list, 1)
	return list[0]
}

// otherProgram opens the file as the sqlite3 shell would.
func otherProgram(t *testing.T, path string) *sql.DB {
	db, err := sql.Open("sqlite", "file:"+strings.NewReplacer("%", "%25", "?", "%3f", "#", "%23").Replace(path)+"?_pragma=busy_timeout(5000)")
	require.NoError(t, err)
	db.SetMaxOpenConns(1)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func count(t *testing.T, db *sql.DB, from string) (n int) {
	require.NoError(t, db.QueryRow("SELECT count(*) FROM "+from).Scan(&n))
	return n
}

func TestDevicesConnectionsAndFindingsOutliveARestart(t *testing.T) {
	path := newPath(t)
	first := start(t, path)
	const connections = 3 * devices.MaxConnections
	for i := range connections {
		login := encode.Connect{ClientID: "meter'--", Username: new("u"), Password: new("secret password"), Clean: true}
		first.Ask(login).Receive(encode.Packet{Type: decode.Connack}).Publish("kwh", fmt.Sprint(i)).Send(zeroID).Disconnect()
	}
	first.sample(time.Now(), first.Stats(), proxy.Stats{})
	before := first.device("meter'--")
	latest := first.Findings(t.Context(), database.FindingQuery{})[0]
	require.NoError(t, first.stop())

	second := start(t, path)
	assert.Equal(t, before, second.device("meter'--"))
	assert.Len(t, second.Findings(t.Context(), database.FindingQuery{}), 10)
	all := second.Findings(t.Context(), database.FindingQuery{ClientID: "meter'--", Rule: "packet-id-zero", Limit: 1000})
	assert.Len(t, all, connections)
	assert.Len(t, second.Timeline(t.Context(), &before, time.Time{}, 1000), 2*connections+int(before.Findings))
	saved, found := second.Finding(t.Context(), latest.ID)
	require.True(t, found)
	assert.Equal(t, []any{before.ID, latest.Message, len(latest.Trail), 1}, []any{saved.Device, saved.Message, len(saved.Trail), len(saved.Sequel)})
	for _, packet := range saved.Trail {
		assert.Less(t, packet.Content, uint64(100), "no hash of a payload is stored")
		assert.True(t, packet.Connect == nil || packet.Connect.Password < 100, "nor one of a password")
	}
	points, _ := second.Series(time.Hour, time.Now())
	require.Len(t, points, 1)
	assert.EqualValues(t, 2*connections, points[0].Messages)

	files, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	for _, file := range files {
		content, err := os.ReadFile(filepath.Join(filepath.Dir(path), file.Name()))
		require.NoError(t, err)
		assert.NotContains(t, string(content), "secret")
		info, err := file.Info()
		require.NoError(t, err)
		assert.True(t, runtime.GOOS == "windows" || info.Mode().Perm() == 0o600, "%s is %s", file.Name(), info.Mode())
	}
}

func TestAfterACrashNobodyIsOnline(t *testing.T) {
	path := newPath(t)
	first := start(t, path)
	first.Connect("meter").Publish("kwh", "1")
	db := otherProgram(t, path)
	// An earlier batch may have the connection without its message.
	testbed.Await(t, "the batch", func() bool { return count(t, db, "devices WHERE json LIKE '%kwh%'") == 1 })
	// The files as they are now are what a crash leaves.
	crashed := filepath.Join(t.TempDir(), "copy")
	require.NoError(t, os.CopyFS(crashed, os.DirFS(filepath.Dir(path))))

	for range 2 {
		next := start(t, filepath.Join(crashed, "fleet.db"))
		d := next.device("meter")
		assert.Equal(t, []any{false, devices.ReasonCrash, uint64(1)}, []any{d.Online, d.Connections[0].Reason, d.Topics[0].Messages})
		assert.Equal(t, devices.ReasonCrash, next.Timeline(t.Context(), &devices.Device{ID: d.ID}, time.Time{}, 9)[0].Connection.Reason)
		require.NoError(t, next.stop())
	}
}

func TestADamagedDatabaseIsSetAside(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"no database": func([]byte) []byte { return bytes.Repeat([]byte("text"), 9999) },
		"cut short":   func(file []byte) []byte { return file[:len(file)/2] },
		"bad pages":   func(file []byte) []byte { return append(file[:8192], bytes.Repeat([]byte{0xAB}, len(file)-8192)...) },
		"a bad row":   func(file []byte) []byte { return bytes.ReplaceAll(file, []byte(`"name":`), []byte(`"name"!`)) },
	} {
		t.Run(name, func(t *testing.T) {
			path := newPath(t)
			first := start(t, path)
			first.Connect("old").Send(zeroID).Disconnect()
			require.NoError(t, first.stop())
			file, err := os.ReadFile(path)
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(path, damage(file), 0o600))

			second := start(t, path)
			second.awaitLog("the database is damaged")
			assert.Contains(t, second.Database().Error, "fleet.db.damaged")
			assert.FileExists(t, path+".damaged")
			second.Connect("new").Disconnect()
			require.NoError(t, second.stop())
			start(t, path).device("new")
		})
	}
}

func TestADatabaseOfAnotherVersionIsLeftAlone(t *testing.T) {
	path := newPath(t)
	require.NoError(t, start(t, path).stop())
	db := otherProgram(t, path)
	_, err := db.Exec("PRAGMA user_version = 2")
	require.NoError(t, err)

	r := start(t, path)
	r.Connect("meter").Send(zeroID)
	r.awaitLog("its version is 2")
	assert.Equal(t, DatabaseFailing, r.Database().State)
	assert.NotEmpty(t, r.Findings(t.Context(), database.FindingQuery{Device: r.device("meter").ID}))
	require.Error(t, r.stop())
	assert.Zero(t, count(t, db, "devices"))
}

func TestALockedDatabaseCatchesUp(t *testing.T) {
	path := newPath(t)
	r := start(t, path)
	db := otherProgram(t, path)
	_, err := db.Exec("BEGIN EXCLUSIVE")
	require.NoError(t, err)
	visit := func(name string) { r.Connect(name).Send(encode.Packet{Type: decode.Publish, Topic: "#"}).Disconnect() }
	visit("first")
	// From here on the saver keeps to the batch that has failed, so what is dropped does not depend on its timing.
	r.awaitLog("database is locked")
	// The full number is too many findings to wait. The smaller one is too many connections of one device.
	visits, names := race.Rounds(maxUnsavedFindings, 0)+batchRows+100, race.Rounds(200, 2)
	for i := range visits {
		visit(fmt.Sprint("dev", i%names))
	}
	status := r.Database()
	assert.Equal(t, DatabaseFailing, status.State)
	assert.NotZero(t, status.Dropped)

	_, err = db.Exec("ROLLBACK")
	require.NoError(t, err)
	require.NoError(t, r.stop())
	r.awaitLog("works again")
	r.awaitLog("it lacks some")
	assert.Equal(t, 1+names, count(t, db, "devices"))
	assert.EqualValues(t, uint64(2*(1+visits))-status.Dropped, count(t, db, "findings")+count(t, db, "connections"))
}

func TestASecondProxyTakesTheDatabaseOverWhenTheFirstStops(t *testing.T) {
	path := newPath(t)
	old := start(t, path)
	old.Connect("meter").Publish("kwh", "1").Disconnect()
	next := start(t, path)
	next.awaitLog("in use by another process")
	next.Connect("meter").Publish("kwh", "2")
	require.NoError(t, old.stop())
	next.awaitLog("works again")
	d := next.device("meter")
	assert.Equal(t, []any{true, uint64(2), uint64(2)}, []any{d.Online, d.ConnectionCount, d.Topics[0].Messages})
}

func TestTheDatabaseKeepsToItsAgeAndSize(t *testing.T) {
	scale := race.Rounds(2, 1)
	size := int64(scale * 256 << 10)
	path := newPath(t)
	r := start(t, path, func(o *Options) { o.Size = size })
	r.Connect("ancient").Send(zeroID).Disconnect()
	r.Now = r.Now.Add(50 * time.Minute)
	r.Connect("meter").Send(zeroID).Disconnect()
	for i := range scale * 300 {
		r.Ask(encode.Connect{ClientID: fmt.Sprint("guess", i)}).Send(zeroID).Refuse(5)
	}
	require.NoError(t, r.stop())
	info, err := os.Stat(path)
	require.NoError(t, err)
	assert.LessOrEqual(t, info.Size(), size)
	db := otherProgram(t, path)
	assert.Equal(t, []int{2, 2, 2}, []int{
		count(t, db, "devices WHERE accepted"), count(t, db, "connections WHERE accepted"), count(t, db, "findings WHERE accepted AND rule = 'packet-id-zero'"),
	}, "those who were refused go first")

	next := start(t, path, func(o *Options) { o.Keep = 30 * time.Minute })
	_, found := next.Table().List(devices.Query{Name: "ancient"})
	assert.Zero(t, found)
	next.device("meter")
	assert.Equal(t, []int{1, 1}, []int{count(t, db, "devices WHERE accepted"), count(t, db, "connections WHERE accepted")})
}

func TestAFindingAheadOfConnackGoesToTheDeviceThatIsAccepted(t *testing.T) {
	r := start(t, newPath(t))
	r.Version = decode.V5
	r.Ask(encode.Connect{Clean: true}).Send(encode.Packet{Type: decode.Publish, Topic: "#"}).
		Receive(encode.Packet{Type: decode.Connack, Properties: []encode.Property{encode.Text(decode.AssignedClientID, "auto-1")}})
	d := r.device("auto-1")
	assert.EqualValues(t, 1, d.Findings)
	assert.Len(t, r.Findings(t.Context(), database.FindingQuery{Device: d.ID, Limit: 9}), 1)
}

func TestTheSeriesAddsUpStepsAndLeavesOutAPause(t *testing.T) {
	f, noon := New(Options{}), time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	for i, seconds := range []time.Duration{-4000, 0, 5, 25, 90} {
		f.series.add(database.Sample{Time: noon.Add(seconds * time.Second), Messages: int64(10 * (i + 1)), Online: int64(i)})
	}
	points, step := f.Series(time.Hour, noon.Add(100*time.Second))
	assert.Equal(t, 30*time.Second, step)
	assert.Equal(t, []database.Sample{{Time: noon, Messages: 30, Online: 3}, {Time: noon.Add(90 * time.Second), Messages: 10, Online: 4}}, points)
}

// BenchmarkRestart gives the time to save 100,000 devices with a connection each, and to read them again.
func BenchmarkRestart(b *testing.B) {
	for b.Loop() {
		options := Options{Path: filepath.Join(b.TempDir(), "fleet.db"), Keep: 24 * time.Hour, Size: 1 << 30}
		first := New(options)
		e := scripted.New(rules.Options{}, first.Attach)
		began := time.Now()
		for i := range 100_000 {
			e.Connect(fmt.Sprint("meter-", i)).Publish(fmt.Sprint("meters/", i), "1").Disconnect()
		}
		require.NoError(b, first.Close(b.Context()))
		b.ReportMetric(time.Since(began).Seconds(), "s/save")
		began = time.Now()
		second := New(options)
		<-second.saver.tried
		b.ReportMetric(time.Since(began).Seconds(), "s/load")
		b.ReportMetric(float64(second.Database().Bytes), "B/file")
		require.NoError(b, second.Close(b.Context()))
	}
}
