package condition

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/rules"
)

func TestAListIsReadAsPeopleSaveIt(t *testing.T) {
	const text = "# the meters\r\n  dev1\t\r\n\r\ndév 2\u00a0\r\n\uFEFF\"#3, \"\"x\"\" \"\r#\ndev1"
	wide := []byte{0xFF, 0xFE}
	for _, unit := range utf16.Encode([]rune(text)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for _, saved := range []string{text, "\uFEFF" + text, string(wide)} {
		list, err := ReadList(testbed.WriteFile(t, "ids.txt", saved))
		require.NoError(t, err)
		var names []string
		for name := range list.names {
			names = append(names, name)
		}
		assert.Equal(t, []string{"dev1", "dév 2", `#3, "x" `, "#"}, names)
	}
}

func TestALineOfAListIsOneNameOrAMistake(t *testing.T) {
	for line, want := range map[string]string{
		"dev1   # kitchen": "dev1", "dev1\t# a, b": "dev1", `"a # b" # quoted`: "a # b", "pump #2": "pump #2", "a/#": "a/#", "CN=a,O=b": "CN=a,O=b",
	} {
		list, err := ReadList(testbed.WriteFile(t, "ids.txt", line))
		require.NoError(t, err, line)
		assert.Equal(t, []string{want}, slices.Collect(list.names))
	}
	for _, c := range []struct{ file, line, want string }{
		{"ids.txt", "d\xe9v", "ids.txt:2: the name is not UTF-8"},
		{"ids.txt", "dev1\tkitchen", `ids.txt:2: "\t" starts a second column`},
		{"ids.txt", `"dev1","kitchen"`, "ids.txt:2: the quotes do not enclose"},
		{"ids.csv", "dev1,kitchen", `ids.csv:2: "," starts a second column`},
		{"ids.CSV", "dev1;", `ids.CSV:2: ";" starts a second column`},
	} {
		_, err := ReadList(testbed.WriteFile(t, c.file, "\"a,b\"\n"+c.line))
		assert.ErrorContains(t, err, c.want)
	}
}

func TestAMillionNamesTakeWhatTheListSays(t *testing.T) {
	const name = "plant-7-meter-%07d"
	names := race.Rounds(1_000_000, 50_000)
	var text []byte
	for i := range names {
		text = fmt.Appendf(text, name+"\n", i)
	}
	path, before := testbed.WriteFile(t, "ids.txt", string(text)), heap()
	list, err := ReadList(path)
	require.NoError(t, err)
	assert.InEpsilon(t, heap()-before, list.Bytes(), 0.05)
	t.Logf("%.0f MiB", float64(list.Bytes())/(1<<20))
	assert.Less(t, list.Bytes(), 32<<20/(1_000_000/names))
	assert.NoError(t, rules.Limits{}.Holds(list.Bytes()))
	assert.Equal(t, []any{names, true, false}, []any{list.Len(), list.has(fmt.Sprintf(name, names-1)), list.has(fmt.Sprintf(name, names))})
}

func heap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // pools let go at the second
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}
