//go:build real && linux

package sink

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/rules"
)

// offerVisit offers the three events of one connection, with a name wherever the wire can put one. It returns
// the last ID.
func offerVisit(set *Set, n int, name string) string {
	connect, subscribe, end := connected(3*n), connected(3*n+1), connected(3*n+2)
	subscribe.Event, subscribe.Connect = rules.Subscribe, nil
	subscribe.Request = &rules.Request{Filters: []rules.Filter{{Filter: name, Answered: true, Code: 1}, {Filter: "#", Answered: true, Code: 0x80}}}
	end.Event, end.Connect = rules.Close, nil
	// In nanoseconds, as ECS has it, this needs 64 bits.
	end.Close = &rules.Ending{Reason: rules.ReasonKeepAlive, By: rules.ByBroker, Duration: 90 * 24 * time.Hour, Bytes: [2]uint64{1 << 40, 4}}
	for _, a := range []*rules.Activity{connect, subscribe, end} {
		a.ClientID, a.Username, a.LocalAddr = name, name, netip.MustParseAddrPort("192.0.2.2:50000")
		set.OfferActivity(a)
	}
	return end.ID
}

func TestRsyslogTakesActivity(t *testing.T) {
	for _, format := range []string{"cef", "json", "leef", "ecs", "ocsf"} {
		r, last := startRsyslog(t), ""
		set := open(t, Options{Sensor: "edge-1", Sinks: sinks(fmt.Sprintf("syslog+tcp://%s?events=all&format=%s", r.tcp, format))})
		for n, name := range hostileNames {
			last = offerVisit(set, n, name)
		}
		require.NoError(t, drain(t, set))
		records := r.await(t, last)
		require.Len(t, records, 3*len(hostileNames), format)
		for n, record := range records {
			assert.Equal(t, "edge-1 mqttwarden activity local0.info", record.Header)
			switch name, fields := hostileNames[n/3], record.CEF.Extensions; format {
			case "cef":
				assert.Equal(t, []string{"connect", "subscribe", "close"}[n%3], record.CEF.SignatureID)
				assert.Equal(t, []string{name, "192.0.2.2:50000"}, []string{fields["cs1"], fields["mqttLocalAddr"]})
				if n%3 == 1 {
					var filters []string
					require.NoError(t, json.Unmarshal([]byte(fields["mqttFilters"]), &filters))
					assert.Equal(t, []string{name, "#"}, filters)
				}
			case "leef":
				assert.True(t, strings.HasSuffix(record.Message, "^findingId="+connected(n).ID), record.Message)
			default:
				assert.True(t, json.Valid([]byte(record.Message)), record.Message)
			}
		}
	}
}

// testActivityQueries puts activity in the indices that testQueries has filled with findings.
func testActivityQueries(t *testing.T, o openSearch) {
	url := "opensearch+http://" + o.addr + "?timeout=2m&events=all&index="
	set := open(t, Options{DownTimeout: javaTimeout, Sinks: sinks(url+"ecs", url+"ocsf&format=ocsf", url+"json&format=json")})
	for n, name := range hostileNames {
		offerVisit(set, n, name)
	}
	repaired := finding(100)
	repaired.Action = rules.Repair
	set.Offer(repaired)
	require.NoError(t, set.Close(t.Context()))
	visits := len(hostileNames)
	assert.Equal(t, 3*visits, o.count("ecs", map[string]any{"event.dataset": "mqttwarden.activity", "source.nat.ip": "192.0.2.0/24"}))
	assert.Equal(t, 1, o.count("ecs", map[string]any{"event.reason": "keep-alive", "device.id": "plain"}))
	assert.Equal(t, 5, o.count("ecs", map[string]any{"event.kind": "alert"}))
	assert.Equal(t, visits, o.count("ocsf", map[string]any{"type_uid": 400102, "src_endpoint.ip": "192.0.2.10", "traffic.bytes_out": 1 << 40}))
	assert.Equal(t, 1, o.count("ocsf", map[string]any{"disposition_id": 11}))
	assert.Equal(t, visits, o.count("json", map[string]any{"event": "subscribe", "refused": "#"}))
}

func TestOnAFullDiskActivityMakesRoomForFindings(t *testing.T) {
	r, disk := downWebhook(t), smallDisk(t, "3m")
	options := Options{SpoolDir: disk, Sinks: sinks(r.URL + "?name=siem&events=all")}
	set := open(t, options)
	offerActivity(set, 20_000)
	await(t, "a full disk", func() bool {
		var space syscall.Statfs_t
		return syscall.Statfs(disk, &space) == nil && space.Bavail*uint64(space.Bsize) < 256<<10
	})
	offer(set, 0, 3000)
	require.ErrorContains(t, closeNow(set), "3000 events (3000 kept in the spool, 0 lost)")

	// The first receiver may yet get the request that the close cut short.
	r = newWebhook(t)
	options.Sinks = sinks(r.URL + "?name=siem&events=all")
	require.NoError(t, drain(t, open(t, options)))
	assert.Equal(t, ids(0, 3000), r.ids())
}
