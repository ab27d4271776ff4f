package devices_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/scripted"
	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/rules"
)

// The devices are copied while the traffic goes on, so any part of the events may be in them already.
func TestInheritedDevicesAreTheSameWheneverTheyAreCopied(t *testing.T) {
	type summary struct {
		Name                            string
		Online                          bool
		Findings, Connections, Refusals uint64
		Reasons                         []string
	}
	summarise := func(table *devices.Table) (list []summary) {
		for _, d := range table.All() {
			s := summary{d.Name, d.Online, d.Findings, d.ConnectionCount, d.RefusalCount, nil}
			for _, c := range d.Connections {
				s.Reasons = append(s.Reasons, c.Reason)
			}
			list = append(list, s)
		}
		return list
	}
	fault := scripted.Message(0, "t", "x")
	for copyAt := range 8 {
		old, next := devices.New(devices.Options{}), devices.New(devices.Options{})
		in := next.Inherit()
		e := scripted.New(rules.Options{Report: func(f rules.Finding) { in.Finding(&f) }, Observer: rules.ActivityFunc(in.Activity)}, old.Attach)
		e.Now = time.Now()
		var stays, leaves *scripted.Conn
		for i, step := range []func(){
			func() { stays = e.Connect("stays") },
			func() { leaves = e.Connect("leaves") },
			func() { stays.Send(fault) },
			func() { leaves.Send(fault) },
			func() { leaves.Disconnect() },
			func() { e.Resume("late", false).Send(fault).Disconnect() },
			func() { stays.Send(fault) },
			func() {},
		} {
			if i == copyAt {
				for d := range old.Snapshots {
					in.Device(&d)
				}
			}
			step()
		}
		in.Complete()
		require.Equal(t, summarise(old), summarise(next), "copied before step %d", copyAt)
		assert.Equal(t, 1, next.Online())
		in.Close(e.Now, false)
		assert.Zero(t, next.Online())
	}
}
