package pcap

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/capture/synth"
	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/rules"
)

// longTalk fills more batches than a file has, and has a finding in each.
func longTalk(c *synth.Capture) {
	for n := range 20 {
		conn := c.Dial(withPort(deviceAddr, 40000+n), brokerAddr)
		conn.Push(client, connect(fmt.Sprint(n)))
		conn.Push(broker, connack)
		for id := range uint16(batchItems / 8) {
			conn.Push(client, publish(id+1, fmt.Sprint(id)))
			conn.Push(broker, puback(id+1))
		}
		conn.Push(client, connect("again"))
	}
}

// requireSameAsAStream reads a file ahead, and then frame by frame.
func requireSameAsAStream(t *testing.T, file []byte, name any) outcome {
	t.Helper()
	path := filepath.Join(writeFiles(t, map[string][]byte{"a": file}), "a")
	ahead := analyzePaths(t, path)
	direct := analyzeWith(t, Options{}, func(a *Analyzer) error { return a.Read(context.Background(), path, bytes.NewReader(file)) })
	require.Equal(t, direct, ahead, name)
	return ahead
}

func TestReadingAheadChangesNoResultInAnyForm(t *testing.T) {
	segments := record(t, manyDevices)
	segments = append(segments, record(t, faultyTalk)...)
	random := rand.New(rand.NewPCG(7, 8))
	nextIP, nextTunnel, nextLink, nextFile := deck(random, ipForms), deck(random, tunnelForms), deck(random, linkForms), deck(random, fileForms)
	for range race.Rounds(40, 20) * rounds {
		f := form{nextIP(), nextTunnel(), nextLink(), nextFile()}
		require.NotZero(t, requireSameAsAStream(t, f.encode(segments), f).Packets, f)
	}
}

func TestReadingAheadChangesNoResultAcrossBatchesOrDamage(t *testing.T) {
	segments := record(t, longTalk)
	// The race detector is slow, so there the forms share the cases between them.
	for f, turn := range map[form]string{{}: "whole zeros", {ip: "fragments", file: "gzip"}: "cut", {file: "pcapng"}: "noise"} {
		file, played := f.encode(segments), strings.Fields(race.Rounds("whole cut zeros noise", turn))
		if slices.Contains(played, "whole") {
			require.Len(t, requireSameAsAStream(t, file, f).findings, 20)
		}
		at := len(file) * 2 / 3
		for name, damaged := range map[string][]byte{
			"cut":   file[:at],
			"zeros": slices.Concat(file[:at], make([]byte, 4*batchBytes), file[at:]),
			"noise": slices.Concat(file[:at], bytes.Repeat([]byte{0xf3}, 500), file[at:]),
		} {
			if !slices.Contains(played, name) {
				continue
			}
			o := requireSameAsAStream(t, damaged, name)
			assert.NotEmpty(t, o.findings, name)
			assert.NotEmpty(t, o.NotInspected, name)
		}
	}
}

func TestAFrameMayExceedItsBatch(t *testing.T) {
	segments := record(t, func(c *synth.Capture) { c.Dial(deviceAddr, brokerAddr).Push(client, []byte{0}) })
	segments[3].Data = slices.Concat(connect("a"), publish(1, strings.Repeat("x", 2*batchBytes)), connect("a"))
	assert.Equal(t, secondConnect, requireSameAsAStream(t, form{ip: "offloaded"}.encode(segments), "large").verdicts())
}

func TestWhatAPcapngHoldsBesideFramesKeepsItsPlace(t *testing.T) {
	segments, keyLog := recordTLS(t, tlsKinds[0][0], tlsKinds[0][1], bothFaults)
	frames := form{}.frames(segments)
	secrets := ngBlock(le, secretsBlock, words(le, 0x544c534b, int64(len(keyLog))), []byte(keyLog))
	notes := bytes.Repeat(ngBlock(le, 0xbad, words(le, 32473)), (batchesAhead+1)*batchItems)
	drops := ngBlock(le, statisticsBlock, words(le, 0, 0, 0, 8<<16|5, 3, 0))
	file, afterFirstFrame := ngFile(le, frames), len(ngFile(le, frames[:1]))

	o := requireSameAsAStream(t, slices.Concat(file[:afterFirstFrame], secrets, notes, file[afterFirstFrame:], drops), "in time")
	assert.Equal(t, headlineFaults, o.verdicts())
	assert.EqualValues(t, 3, o.omitted()["dropped_frames"])
	assert.Empty(t, requireSameAsAStream(t, slices.Concat(file, secrets), "too late").verdicts())
}

func TestFramesNameTheirFileWhetherItIsReadAheadOrNot(t *testing.T) {
	const count = maxFilesAhead + 2
	segments := record(t, func(c *synth.Capture) {
		var conns []*synth.Conn
		for n := range count {
			conns = append(conns, c.Join(withPort(deviceAddr, 40000+n), brokerAddr))
			conns[n].Push(client, slices.Concat(connect(fmt.Sprint(n)), connect("again")))
		}
		for _, conn := range conns {
			conn.Push(broker, connack)
		}
	})
	files := map[string][]byte{}
	for n := range count {
		files[fmt.Sprint(n)] = form{}.encode([]segment{segments[n], segments[count+n]})
	}
	// The last file comes through a pipe.
	pipe, writer, err := os.Pipe()
	require.NoError(t, err)
	stdin := os.Stdin
	os.Stdin = pipe
	t.Cleanup(func() { os.Stdin, _ = stdin, pipe.Close() })
	_, err = writer.Write(files[fmt.Sprint(count-1)])
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	delete(files, fmt.Sprint(count-1))

	o := analyzePaths(t, writeFiles(t, files), "-")
	require.Len(t, o.findings, count)
	for n, finding := range o.findings {
		assert.Equal(t, o.Files[n], finding.File)
		assert.EqualValues(t, 1, finding.Frame)
	}
}

// stacks returns those of all goroutines.
func stacks() string {
	buffer := make([]byte, 1<<20)
	return string(buffer[:runtime.Stack(buffer, true)])
}

func TestReadingAheadEndsWithTheCall(t *testing.T) {
	folder := writeFiles(t, map[string][]byte{"a": form{}.encode(record(t, longTalk))})
	firstFinding := analyzePaths(t, folder).findings[0].Frame
	for _, panics := range []bool{false, true} {
		ctx, interrupt := context.WithCancel(t.Context())
		onThisGoroutine := func() { assert.Contains(t, string(debug.Stack()), "testing.tRunner") }
		a, err := New(Options{
			Progress: func(_, _ int64) { onThisGoroutine() },
			Rules: rules.Options{Report: func(rules.Finding) {
				onThisGoroutine()
				assert.Contains(t, stacks(), "(*batcher).read")
				if panics {
					panic("from a callback")
				}
				interrupt()
			}},
		})
		require.NoError(t, err)
		if panics {
			assert.PanicsWithValue(t, "from a callback", func() { _ = a.ReadFiles(ctx, folder) })
		} else {
			assert.ErrorIs(t, a.ReadFiles(ctx, folder), context.Canceled)
			assert.Equal(t, firstFinding, a.Close().Frames, "no frame that was read ahead is judged")
		}
		assert.NotContains(t, stacks(), "(*batcher).read")
		interrupt()
	}
}
