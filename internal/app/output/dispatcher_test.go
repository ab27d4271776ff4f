package output

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/rules"
)

func flagged(clientID string) rules.Finding {
	f := finding(clientID)
	f.Action = rules.Flag
	return f
}

func TestReportRendersNothing(t *testing.T) {
	o, rendering := open(t, "format: json", Options{Stdout: io.Discard}), make(chan struct{})
	var rendered []string
	o.printer.render = func(f *rules.Finding) []byte {
		<-rendering
		rendered = append(rendered, f.ClientID)
		return []byte("\n")
	}
	for _, f := range []rules.Finding{flagged("a"), finding("b"), flagged("c"), finding("d")} {
		o.Report(f)
	}
	close(rendering)
	require.NoError(t, o.Close(t.Context()))
	assert.Equal(t, []string{"a", "b", "c", "d"}, rendered)
}

func TestABugInRenderingLosesOneFindingAndSaysSo(t *testing.T) {
	var stdout, log strings.Builder
	o := open(t, "format: json", Options{Stdout: &stdout, Log: zerolog.New(&log)})
	o.printer.render = func(f *rules.Finding) []byte { return []byte(f.ClientID[1:]) }
	o.Report(finding(""))
	o.Report(finding("dev"))
	require.NoError(t, o.Close(t.Context()))
	assert.Equal(t, "ev", stdout.String())
	assert.Contains(t, log.String(), "a bug lost a finding")
}

func TestAFullDispatcherKeepsKillsAndCountsTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const room = 10
		var delivered []rules.Finding
		var announced uint64
		resume, start := make(chan struct{}), time.Now()
		d := startDispatcher(room*sizeOf(new(finding("flag-00"))), receivers{deliver: func(it item) {
			<-resume
			delivered = append(delivered, *it.finding)
		}, overflowed: func(faults uint64) { announced += faults }})
		d.offer(new(flagged("first")))
		synctest.Wait()
		for i := range 30 {
			f := flagged(fmt.Sprintf("flag-%02d", i))
			f.Count, f.FirstTime = 2, start
			d.offer(&f)
			time.Sleep(time.Second)
		}
		for i := range room + 3 {
			d.offer(new(finding(fmt.Sprintf("kill-%02d", i))))
		}
		close(resume)
		d.close()

		require.Len(t, delivered, 1+room+2)
		for i, f := range delivered[1 : 1+room] {
			assert.Equal(t, fmt.Sprintf("kill-%02d", i), f.ClientID)
		}
		flags, kills := delivered[1+room], delivered[2+room]
		assert.Equal(t, []any{60, start, start.Add(29 * time.Second), ""}, []any{flags.Count, flags.FirstTime, flags.Time, flags.ClientID})
		assert.Equal(t, []any{3, true}, []any{kills.Count, kills.Killed()})
		assert.Equal(t, []uint64{63, 63}, []uint64{announced, d.overflow()})
	})
}

func TestAFloodThatGoesOnDoesNotHoldBackItsCount(t *testing.T) {
	const room, flood = 200, 2000
	var d *dispatcher
	var delivered []rules.Finding
	offered, ended := 1, make(chan struct{})
	d = startDispatcher(room*sizeOf(new(flagged("dev"))), receivers{deliver: func(it item) {
		if delivered = append(delivered, *it.finding); len(delivered) == flood {
			close(ended)
		}
		for i := 0; i < 3 && len(delivered) < flood; i++ {
			d.offer(new(flagged("dev")))
			offered++
		}
	}, overflowed: func(uint64) {}})
	d.offer(new(flagged("dev")))
	<-ended
	d.close()
	total := 0
	for _, f := range delivered {
		total += f.Faults()
	}
	assert.Equal(t, offered, total)
	assert.True(t, slices.ContainsFunc(delivered[:flood/2], func(f rules.Finding) bool { return f.Count > 0 }))
}

func TestABlockedStdoutLosesOtherFindingsBeforeKills(t *testing.T) {
	stdout := &gate{opened: make(chan struct{})}
	o := open(t, "format: json\nlimits: {output_bytes: 20000}", Options{Stdout: stdout})
	for i := range 500 {
		f := flagged(fmt.Sprint("dev", i))
		f.Count = 10
		o.Report(f)
	}
	for i := range 20 {
		o.Report(finding(fmt.Sprint("killed", i)))
	}
	o.dispatcher.close()
	close(stdout.opened)
	assert.ErrorContains(t, o.Close(t.Context()), " of 5020 findings")
	assert.Equal(t, 20, strings.Count(strings.Join(stdout.writes, ""), `"action":"kill"`))
}
