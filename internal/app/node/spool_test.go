package node

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// useStateFolder gives the test's nodes an empty default data folder, and returns its parent.
func useStateFolder(t *testing.T) string {
	folder := t.TempDir()
	t.Setenv("XDG_STATE_HOME", folder)
	return folder
}

const impatient = plain + "shutdown_timeout: 50ms\n"

func (r *rig) commitFault(clientID string) {
	device, broker := r.joinAs(clientID)
	device.Send(connect(clientID))
	broker.Expect(decode.Connect)
}

func TestFindingsForASinkThatIsDownSurviveARestart(t *testing.T) {
	for _, byReload := range []bool{false, true} {
		const faults = 50
		state, syslog, file := useStateFolder(t), testbed.FreeAddr(t), filepath.Join(t.TempDir(), "findings")
		settings := impatient + fmt.Sprintf("sinks: ['file:%s', 'syslog+tcp://%s']", file, syslog)
		var r *rig
		if byReload {
			r = startRig(t, impatient+"sinks: 'file:"+file+"'")
			assert.NoDirExists(t, filepath.Join(state, "mqttwarden"))
			r.reload(strings.Replace(settings, file, filepath.Dir(file), 1))
			require.Error(t, r.Status().Config.Err, "a sink that fails must not cost the spool")
			r.reload(settings)
		} else {
			r = startRig(t, settings)
		}
		for i := range faults {
			r.commitFault(fmt.Sprint("dev", i))
		}
		testbed.Await(t, "the file sink", func() bool { return r.Status().Output.Sinks[0].Delivered == faults })
		r.stop()
		assert.DirExists(t, filepath.Join(state, "mqttwarden", "127.0.0.1_0", "spool"))

		receiver := testbed.Local.Listen(t, syslog)
		startRig(t, settings)
		conn, err := receiver.Accept()
		require.NoError(t, err)
		events := bufio.NewReader(conn)
		for i := 0; i < faults; {
			field, err := events.ReadString(',')
			require.NoError(t, err)
			if strings.HasPrefix(field, `"client_id"`) {
				require.Equal(t, fmt.Sprintf(`"client_id":"dev%d",`, i), field)
				i++
			}
		}
		require.NoError(t, conn.Close())
	}
}

func TestNothingIsStoredUnlessItIsNeededAndAllowed(t *testing.T) {
	state, sink := useStateFolder(t), "sinks: syslog+tcp://"+testbed.FreeAddr(t)+"\n"
	for _, settings := range []string{"", "data: '" + filepath.Join(state, "named") + "'", sink + "data: off", sink + "spool: '" + t.TempDir() + "'"} {
		startRig(t, impatient+settings).stop()
		entries, err := os.ReadDir(state)
		require.NoError(t, err)
		assert.Empty(t, entries, settings)
	}
}

func TestOnlyANamedDataFolderMustBeUsable(t *testing.T) {
	const warning = "cannot use the default data folder"
	state, sink := useStateFolder(t), impatient+"sinks: syslog+tcp://"+testbed.FreeAddr(t)+"\n"
	startRig(t, sink)
	notAFolder := testbed.WriteFile(t, "file", "")
	for folder, cause := range map[string]string{filepath.Join(state, "mqttwarden"): "in use", notAFolder: "spool "} {
		t.Setenv("STATE_DIRECTORY", folder)
		r := startRig(t, sink)
		r.reload(sink)
		assert.NoError(t, r.Status().Config.Err)
		r.awaitLog(`"message":"reloaded"`)
		r.stop()
		assert.Equal(t, 1, strings.Count(r.stderr.String(), warning))
		assert.Contains(t, r.stderr.String(), cause)

		named := "data: '" + folder + "'\n"
		r = startRig(t, impatient+named)
		r.reload(sink + named)
		assert.ErrorContains(t, r.Status().Config.Err, "cannot use the data folder")
		_, err := Start(r.options)
		assert.ErrorContains(t, err, cause)
	}
}

func TestASpoolThatLiesInTheDataFolderItselfIsTakenUp(t *testing.T) {
	data := t.TempDir()
	settings := impatient + "sinks: syslog+tcp://" + testbed.FreeAddr(t) + "\ndata: '" + data + "'\n"
	earlier := startRig(t, settings+"spool: '"+filepath.Join(data, "spool")+"'")
	earlier.commitFault("dev")
	earlier.stop()
	assert.EqualValues(t, 1, startRig(t, settings).Status().Output.Sinks[0].Queued)
	assert.NoDirExists(t, filepath.Join(data, "127.0.0.1_0"))
	startRig(t, settings)
	assert.DirExists(t, filepath.Join(data, "127.0.0.1_0"), "the first is in use")
}
