package output

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/results/evidence"
	"github.com/mqttwarden/mqttwarden/rules"
)

func finding(clientID string) rules.Finding {
	return rules.Finding{
		Time: time.Now(), ID: clientID, Rule: "second-connect", Severity: rules.High, Action: rules.Kill,
		ClientID: clientID, ClientAddr: netip.MustParseAddrPort("192.0.2.1:1000"),
	}
}

func open(t *testing.T, settings string, options Options) *Output {
	var err error
	options.Config, err = config.Parse("w.yaml", []byte(settings))
	require.NoError(t, err)
	o, err := Open(options)
	require.NoError(t, err)
	return o
}

// gate is a writer that blocks until it is opened.
type gate struct {
	opened chan struct{}
	writes []string
}

func (g *gate) Write(data []byte) (int, error) {
	<-g.opened
	g.writes = append(g.writes, string(data))
	return len(data), nil
}

func TestQueueDropsWholeRecordsAndSaysHowMany(t *testing.T) {
	stdout, announced := &gate{opened: make(chan struct{})}, uint64(0)
	q := NewQueue(stdout, 10_000, func(dropped uint64) { announced += dropped })
	var want strings.Builder
	for i := range 150 {
		record := fmt.Sprintf("%099d\n", i)
		_, err := q.Write([]byte(record))
		if require.NoError(t, err); i < 100 {
			want.WriteString(record)
		}
	}
	close(stdout.opened)
	q.Close(t.Context())
	assert.Equal(t, QueueStats{Written: 100, Dropped: 50}, q.Stats())
	assert.EqualValues(t, 50, announced)
	assert.Equal(t, want.String(), strings.Join(stdout.writes, ""))
	for _, write := range stdout.writes {
		assert.True(t, len(write) <= atomicWrite && len(write)%100 == 0, "a write of %d bytes", len(write))
	}
}

func TestABlockedStdoutStallsNeitherReportNorSinksNorClose(t *testing.T) {
	stdout, file := &gate{opened: make(chan struct{})}, filepath.Join(t.TempDir(), "sink.json")
	defer close(stdout.opened)
	var log bytes.Buffer
	o := open(t, "format: json\nlimits: {output_bytes: 1000}\nsinks: 'file:"+file+"'", Options{Stdout: stdout, Log: zerolog.New(zerolog.SyncWriter(&log))})
	for i := range 100 {
		o.Report(finding(fmt.Sprint("dev", i)))
	}
	require.Eventually(t, func() bool { return o.Stats().Sinks[0].Delivered == 100 }, time.Minute, time.Millisecond)
	assert.Greater(t, o.Stats().Stdout.Dropped, uint64(90))
	over, cancel := context.WithCancel(t.Context())
	cancel()
	assert.EqualError(t, o.Close(over), "standard output did not take 100 of 100 findings")
	assert.Equal(t, 1, strings.Count(log.String(), "standard output is not being read"))
	delivered, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Equal(t, 100, bytes.Count(delivered, []byte("\n")))
}

func TestLosslessOutputIgnoresTheBound(t *testing.T) {
	var stdout bytes.Buffer
	o := open(t, "format: cef\nlimits: {output_bytes: 1}", Options{Stdout: &stdout, Lossless: true, Version: "1.2.3"})
	for range 100 {
		o.Report(finding("dev"))
	}
	require.NoError(t, o.Close(t.Context()))
	assert.Equal(t, 100, strings.Count(stdout.String(), "|1.2.3|second-connect|"), "and is not folded")
}

func TestAFailedWriteIsAnError(t *testing.T) {
	for lossless, want := range map[bool]string{true: "cannot write findings: disk full", false: "standard output did not take 1 of 1 findings"} {
		reader, stdout := io.Pipe()
		reader.CloseWithError(errors.New("disk full"))
		o := open(t, "", Options{Stdout: stdout, Lossless: lossless})
		o.Report(finding("dev"))
		assert.EqualError(t, o.Close(t.Context()), want)
	}
}

func TestTheTrailIsOffUnlessSomethingNeedsIt(t *testing.T) {
	for settings, want := range map[string]int{"": 0, "verbose: yes\nformat: json": 0, "verbose: yes\nlimits: {trail: 4}": 4, "evidence: '" + t.TempDir() + "'\nlimits: {trail: 4}": evidence.Trail} {
		o := open(t, settings, Options{})
		assert.Equal(t, want, o.EngineOptions().Trail, settings)
		require.NoError(t, o.Close(t.Context()))
	}
}

func TestEachLimitIsLoggedOnceAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		o := &Output{options: Options{Log: zerolog.New(&log)}}
		for range 90 {
			o.limitReached("sessions")
			time.Sleep(time.Second)
		}
		o.limitReached("history")
		assert.Equal(t, 2, strings.Count(log.String(), `"limits.sessions"`))
		assert.Equal(t, 1, strings.Count(log.String(), `"limits.history"`))
	})
}
