package pcap

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/capture"
	"github.com/mqttwarden/mqttwarden/internal/capture/dissect"
	"github.com/mqttwarden/mqttwarden/internal/capture/synth"
	"github.com/mqttwarden/mqttwarden/internal/dev/race"
)

// faultyTalk has five packets, and ends with a second CONNECT and its acknowledgement.
func faultyTalk(c *synth.Capture) {
	conn := accepted(c, deviceAddr, connack)
	conn.Send(client, publish(1, "a"))
	conn.Send(broker, puback(1))
	conn.Send(client, connect("dev2"))
}

func writeFiles(t *testing.T, files map[string][]byte) string {
	folder := t.TempDir()
	for name, content := range files {
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), content, 0o600))
	}
	return folder
}

func analyzePaths(t *testing.T, paths ...string) outcome {
	return analyzeWith(t, Options{}, func(a *Analyzer) error { return a.ReadFiles(t.Context(), paths...) })
}

func TestRotatedFilesAreOneCaptureWhateverTheirNames(t *testing.T) {
	segments := record(t, faultyTalk)
	for name, sameTime := range map[string]bool{"by time": false, "by number": true} {
		files := map[string][]byte{"notes.txt": []byte("see the log")}
		for i, s := range segments {
			number := (i + 5) % len(segments) // A ring of files has come round.
			if sameTime {
				number, s.at.time = i, 1e9
			}
			files[fmt.Sprint("capture.pcap", number)] = form{file: "gzip"}.encode([]segment{s})
		}
		o := analyzePaths(t, writeFiles(t, files))
		require.NoError(t, o.err)
		require.Equal(t, secondConnect, o.verdicts(), name)
		assert.EqualValues(t, 1, o.findings[0].Frame, "frames count within their file")
		assert.Equal(t, o.Files[len(o.Files)-2], o.findings[0].File)
		assert.Equal(t, map[string]uint64{"skipped_files": 1}, o.omitted(), name)
	}
}

func TestAFileForEachDirectionIsMerged(t *testing.T) {
	segments := record(t, faultyTalk)
	o := analyzePaths(t, writeFiles(t, map[string][]byte{
		"up":   form{}.encode(only(segments, sentByClient)),
		"down": form{}.encode(only(segments, func(s segment) bool { return !sentByClient(s) })),
	}))
	assert.Equal(t, secondConnect, o.verdicts())
	assert.EqualValues(t, 5, o.Packets)
	assert.Empty(t, o.NotInspected)
}

func TestTooManyOverlappingFilesAreReadInTurnWithAWarning(t *testing.T) {
	files := map[string][]byte{}
	for n := range maxMerged + 2 {
		files[fmt.Sprint(n)] = form{}.encode(record(t, func(c *synth.Capture) {
			c.Wait(time.Duration(n) * time.Millisecond)
			conn := c.Join(withPort(deviceAddr, 40000+n), brokerAddr)
			conn.Push(client, connect(fmt.Sprint(n)))
			c.Wait(time.Second)
			conn.Push(broker, connack)
		}))
	}
	o := analyzePaths(t, writeFiles(t, files))
	assert.EqualValues(t, 2*len(files), o.Packets)
	require.Len(t, o.warnings, 1)
	assert.Contains(t, o.warnings[0], "more than 64 files overlap")
}

func TestCapturesThatStartAtTheSameInstantAreJudgedApart(t *testing.T) {
	file := form{}.encode(record(t, faultyTalk))
	o := analyzePaths(t, writeFiles(t, map[string][]byte{"a": file, "b": file}))
	require.Len(t, o.findings, 2)
	assert.NotEqual(t, o.findings[0].ID, o.findings[1].ID)
	assert.EqualValues(t, 10, o.Packets)
}

func TestNoTimerRunsBetweenTwoCaptures(t *testing.T) {
	first := record(t, func(c *synth.Capture) { accepted(c, deviceAddr, connack).Send(client, publish(1, "a")) })
	second := record(t, func(c *synth.Capture) {
		c.Wait(time.Hour)
		accepted(c, withPort(deviceAddr, 40002), resumed)
	})
	o := analyzePaths(t, writeFiles(t, map[string][]byte{"a": form{}.encode(first), "b": form{}.encode(second)}))
	assert.Empty(t, o.verdicts())
	assert.EqualValues(t, 2, o.Connections)
}

func TestTheSameCaptureGivesTheSameFindings(t *testing.T) {
	file := form{}.encode(record(t, func(c *synth.Capture) {
		for port := range 30 {
			conn := c.Dial(withPort(deviceAddr, 40000+port), brokerAddr)
			conn.Send(client, connect(fmt.Sprint(port)))
			conn.Send(broker, connack)
			conn.Send(client, append(publish(7, "a"), publish(8, "a")...))
		}
		c.Wait(2 * time.Second)
		c.Knock(withPort(deviceAddr, 1), brokerAddr)
	}))
	first := analyzeFile(t, Options{}, file)
	assert.Len(t, first.findings, 30)
	assert.Equal(t, first, analyzeFile(t, Options{}, file))
}

func TestAFileCutAnywhereGivesItsResultsAndAWarning(t *testing.T) {
	segments := record(t, faultyTalk)
	for _, f := range []form{{}, {file: "pcapng"}} {
		file := f.encode(segments)
		for _, cut := range []int{1, 10, 66, 70} {
			o := analyzeFile(t, Options{}, file[:len(file)-cut])
			require.NoError(t, o.err)
			assert.Equal(t, secondConnect, o.verdicts())
			assert.Equal(t, []string{"test is cut short after frame 12"}, o.warnings)
		}
		o := analyzeFile(t, Options{}, append(file, make([]byte, 4096)...))
		assert.Equal(t, []string{"test is cut short after frame 13"}, o.warnings, "a crash leaves zeros")
	}
	packed := gzipped(form{}.encode(segments))
	o := analyzeFile(t, Options{}, packed[:len(packed)-30])
	assert.Equal(t, secondConnect, o.verdicts())
	assert.EqualValues(t, 1, o.omitted()["cut_files"])
}

// manyDevices is legal traffic, in which a zero in any place would be a fault.
func manyDevices(c *synth.Capture) {
	for n := range 12 {
		conn := c.Dial(withPort(deviceAddr, 40000+n), brokerAddr)
		conn.Push(client, connect(fmt.Sprint("dev", n)))
		conn.Push(broker, connack)
		conn.Push(client, slices.Concat(publish(0x101, strings.Repeat("x", n*100)), publish(0x102, "b")))
		conn.Push(broker, append(puback(0x101), puback(0x102)...))
	}
}

func TestZerosAreDamageInTheMiddleOfAFileAndNoFindingAtItsEnd(t *testing.T) {
	segments, step := record(t, manyDevices), race.Rounds(13, 301)
	for _, file := range [][]byte{form{}.encode(segments), form{file: "big-endian"}.encode(segments), ngFile(le, form{}.frames(segments))} {
		for at := 200; at < 2400; at += step {
			o := analyzeFile(t, Options{}, slices.Concat(file[:at], make([]byte, 4096)))
			require.NoError(t, o.err, at)
			require.Empty(t, o.verdicts(), at)
			require.EqualValues(t, 1, o.omitted()["cut_files"], at)

			o = analyzeFile(t, Options{}, slices.Concat(file[:at], make([]byte, 2048), file[at+2048:]))
			require.ErrorContains(t, o.err, "a block of zeros", at)
			require.Empty(t, o.verdicts(), at)
		}
	}
}

func TestZerosThatNoRecordShowsAreAGuess(t *testing.T) {
	var burst []byte
	for id := range uint16(400) {
		burst = append(burst, publish(id+1, fmt.Sprint(id))...)
	}
	segments := record(t, func(c *synth.Capture) { accepted(c, deviceAddr, connack).Push(client, []byte{1}) })
	segments[len(segments)-1].Data = burst
	for name, zeros := range map[string]func(file []byte) []byte{
		"inside a large frame":    func(file []byte) []byte { return file[4096:8192] },
		"in the last disk sector": func(file []byte) []byte { return file[(len(file)-1)&^511:] },
	} {
		file := form{}.encode(segments)
		clear(zeros(file))
		o := analyzeFile(t, Options{}, file)
		require.NotEmpty(t, o.findings, name)
		assertNoneCertain(t, o, name)
	}
}

func TestCustomBlocksCountAsFrames(t *testing.T) {
	o := analyzeFile(t, Options{}, withCustomBlocks(t))
	require.Equal(t, secondConnect, o.verdicts())
	assert.EqualValues(t, 12+3, o.findings[0].Frame)
	assert.EqualValues(t, 13+4, o.Frames)
	assert.Equal(t, map[string]uint64{"frames with no packet": 4}, o.Other)
}

// withCustomBlocks has three blocks with no packet ahead of the frames, and one behind them.
func withCustomBlocks(t *testing.T) []byte {
	custom := func(kind int64) []byte { return ngBlock(le, kind, words(le, 32473), []byte("note")) }
	journal := ngBlock(le, 9, []byte("__REALTIME_TIMESTAMP=1767268800000000\nMESSAGE=hello\n"))
	frames := ngFile(le, form{}.frames(record(t, faultyTalk)))[len(ngSection(le)):]
	return slices.Concat(ngSection(le), custom(0xbad), custom(0x40000bad), journal, ngBlock(le, 0x777), frames, custom(0xbad))
}

func TestBadInputIsRefusedByItsCause(t *testing.T) {
	header, section := classicFile(le, magicMicros, nil), ngSection(le)
	described := slices.Concat(section, ngBlock(le, interfaceBlock, words(le, 1, 0)))
	for want, file := range map[string][]byte{
		"it is empty":                       nil,
		"starts with the bytes 68 65 6c 6c": []byte("hello, world"),
		"compressed with xz":                []byte("\xfd7zXZ\x00"),
		"starts with the bytes 00 00 00 00": gzipped(make([]byte, 1<<20)),
		"starts with the bytes 1f 8b":       gzipped(gzipped(gzipped(header))),
		"only zeros":                        gzipped(append(slices.Clone(header), make([]byte, 1<<20)...)),
		"a frame claims 4026531840 bytes,":  slices.Concat(header, words(le, 1, 1, 0xf0000000, 0xf0000000)),
		"block claims 4026531840 bytes":     slices.Concat(section, words(le, 6, 0xf0000000, 0)),
		"impossible length 13":              slices.Concat(section, words(le, 6, 13, 0, 0)),
		"two lengths":                       slices.Concat(section, words(le, 6, 12, 16)),
		"in a pcapng block of 32":           slices.Concat(described, ngBlock(le, 6, words(le, 0, 0, 0, 0xf0000000, 0))),
		"names interface 1":                 slices.Concat(described, ngBlock(le, 6, words(le, 1, 0, 0, 0, 0))),
		"time resolution 0x40":              slices.Concat(section, ngBlock(le, 1, words(le, 1, 0, 1<<16|9, 64))),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		assert.ErrorContains(t, analyzeFile(t, Options{}, file).err, want)
		runtime.ReadMemStats(&after)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(4<<20), want)
	}
}

func TestDamageEndsOneFileAndAMissingFileAll(t *testing.T) {
	segments := record(t, faultyTalk)
	folder := writeFiles(t, map[string][]byte{
		"a": append(form{}.encode(segments[:7]), words(le, 1, 1, 0xf0000000, 0)...), "b": form{}.encode(segments[7:]),
	})
	o := analyzePaths(t, folder)
	assert.ErrorContains(t, o.err, "a cannot be read past frame 7")
	assert.Equal(t, secondConnect, o.verdicts())

	o = analyzePaths(t, folder, filepath.Join(folder, "missing"))
	assert.ErrorIs(t, o.err, os.ErrNotExist)
	assert.Zero(t, o.Frames)
}

func TestPcapngTimesDropsAndOlderBlocks(t *testing.T) {
	frames := form{}.frames(record(t, faultyTalk))
	// An interface that counts 1/1024 s from 100 s on.
	file := slices.Concat(ngSection(le), ngBlock(le, interfaceBlock, words(le, 1, 0, 1<<16|9, 0x8a, 8<<16|14, 100, 0)),
		ngBlock(le, obsoletePacketBlock, words(le, 0, 0, 1536, int64(len(frames[0].Data)), 0), frames[0].Data))
	for _, f := range frames[1:] {
		file = append(file, ngBlock(le, simplePacketBlock, words(le, int64(len(f.Data))), f.Data)...)
	}
	for _, total := range []int64{3, 5} {
		file = append(file, ngBlock(le, statisticsBlock, words(le, 0, 0, 0, 8<<16|5, total, 0))...)
	}
	o := analyzeFile(t, Options{}, file)
	require.Equal(t, secondConnect, o.verdicts())
	assert.Equal(t, time.Unix(101, 5e8).UTC(), o.findings[0].Time)
	assert.Equal(t, map[string]uint64{"dropped_frames": 5}, o.omitted())
}

func TestAnOffloadedSegmentMayExceed64KiB(t *testing.T) {
	segments := record(t, func(c *synth.Capture) { c.Dial(deviceAddr, brokerAddr).Push(client, []byte{0}) })
	segments[3].Data = slices.Concat(connect("a"), publish(1, string(make([]byte, 400<<10))), connect("a"))
	assert.Equal(t, secondConnect, analyzeFile(t, Options{}, form{ip: "offloaded"}.encode(segments)).verdicts())
}

func TestATrailerIsNoPartOfAnOffloadedSegment(t *testing.T) {
	for _, ip := range []string{"offloaded", "v6-offloaded"} {
		o := analyzeFile(t, Options{}, form{ip: ip, link: "trailer"}.encode(record(t, faultyTalk)))
		assert.Equal(t, secondConnect, o.verdicts(), ip)
		assert.Empty(t, o.NotInspected, ip)
	}
}

func TestZerosThatMayBePaddingAreAGap(t *testing.T) {
	var frames []capture.Frame
	for _, s := range record(t, faultyTalk) {
		tcp := slices.Concat(tcpBytes(s)[:20], s.Data)
		tcp[12] = 5 << 4 // With no options, a short packet leaves room for padding.
		data := slices.Concat(unhex(macs+"0800"), ipForms["offloaded"](s.Path, 0, tcp)[0])
		data = slices.Concat(data, make([]byte, max(0, 60-len(data))), unhex("deadbeef"))
		frames = append(frames, capture.Frame{Data: data, Link: capture.LinkEthernet, Time: s.at.time})
	}
	o := analyzeFile(t, Options{}, classicFile(le, magicMicros, frames))
	assert.Equal(t, secondConnect, o.verdicts())
	assert.Contains(t, o.NotInspected, Omission{Kind: "gaps", Count: 1, Bytes: 2, Text: "1 gap in MQTT connections (2 bytes)"}, "the end of the CONNACK")
}

func TestWhatCannotBeDissectedIsCounted(t *testing.T) {
	segments := record(t, faultyTalk)
	whole := form{}.frames(segments)[0]
	o := analyzeFile(t, Options{}, ngFile(le, []capture.Frame{
		{Data: whole.Data, Link: 147},
		{Data: whole.Data[:40], Missing: 26, Link: capture.LinkEthernet},
		{Data: whole.Data[:10], Link: capture.LinkEthernet},
		form{ip: "fragments"}.frames(segments)[0],
		{Data: ipv4Bytes(dissect.Path{}, 50, 0, 0, nil), Link: capture.LinkRaw},
		{Data: ipv4Bytes(dissect.Path{}, 17, 0, 0, make([]byte, 8)), Link: capture.LinkRaw},
	}))
	assert.Equal(t, map[string]uint64{
		"unknown_link_frames": 1, "truncated_frames": 1, "unreadable_frames": 1, "incomplete_datagrams": 1, "encrypted_frames": 1,
	}, o.omitted())
	assert.Equal(t, "1 frame of an unknown link type (147)", o.NotInspected[1].Text)
	assert.Equal(t, map[string]uint64{"UDP frames": 1}, o.Other)
}

// stalling is a pipe whose writer has gone quiet.
type stalling struct {
	reached func()
	resume  <-chan struct{}
}

func (s stalling) Read([]byte) (int, error) {
	s.reached()
	<-s.resume
	return 0, io.EOF
}

func TestAnInterruptKeepsWhatWasRead(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	pipe := io.MultiReader(bytes.NewReader(form{}.encode(record(t, faultyTalk))), stalling{interrupt, t.Context().Done()})
	o := analyzeWith(t, Options{}, func(a *Analyzer) error { return a.Read(ctx, "-", pipe) })
	assert.ErrorIs(t, o.err, context.Canceled)
	assert.Equal(t, secondConnect, o.verdicts())
}

func TestProgressReachesTheSizeOfTheFiles(t *testing.T) {
	file := form{}.encode(record(t, faultyTalk))
	folder := writeFiles(t, map[string][]byte{"a": file, "b": file})
	var last [2]int64
	analyzeWith(t, Options{Progress: func(done, total int64) { last = [2]int64{done, total} }},
		func(a *Analyzer) error { return a.ReadFiles(t.Context(), folder) })
	assert.Equal(t, [2]int64{2 * int64(len(file)), 2 * int64(len(file))}, last)
}

func TestDamagedHeadersOfAnyFormAreSurvived(t *testing.T) {
	segments := record(t, faultyTalk)[3:4]
	random := rand.New(rand.NewPCG(5, 6))
	nextIP, nextTunnel, nextLink := deck(random, ipForms), deck(random, tunnelForms), deck(random, linkForms)
	damage := func(data []byte) []byte {
		data = bytes.Clone(data)
		for range random.IntN(4) {
			data[random.IntN(len(data))] = []byte{0, 1, 0xff, byte(random.Uint32())}[random.IntN(4)]
		}
		return slices.Clip(data[:min(len(data), random.IntN(2*len(data)))])
	}
	var frames uint64
	o := analyzeWith(t, Options{}, func(a *Analyzer) error {
		for range race.Rounds(60, 20) * rounds {
			f := form{ip: nextIP(), tunnel: nextTunnel(), link: nextLink()}
			for _, whole := range f.frames(segments) {
				for range 100 {
					frames++
					a.frame(&capture.Frame{Data: damage(whole.Data), Missing: random.IntN(2) * 10, Link: whole.Link}, frames)
				}
			}
			f.file = []string{"", "pcapng"}[random.IntN(2)]
			if o := analyzeFile(t, Options{}, damage(f.encode(segments))); o.err == nil {
				assert.NotEmpty(t, o.Files)
			}
		}
		return nil
	})
	assert.Equal(t, frames, o.Frames)
	assert.NotZero(t, o.omitted()["unreadable_frames"])
}
