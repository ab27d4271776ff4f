package devices_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/internal/dev/scripted"
	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

const notAuthorized = 5

var (
	connack = encode.Packet{Type: decode.Connack}
	// zeroID earns a packet-id-zero from either side, and wildcard a fault of another rule.
	zeroID   = scripted.Message(0, "t", "x")
	wildcard = encode.Packet{Type: decode.Publish, Topic: "t/#"}
)

func start(options devices.Options) (*devices.Table, *scripted.Engine) {
	table := devices.New(options)
	return table, scripted.New(rules.Options{}, table.Attach)
}

func only(t *testing.T, table *devices.Table, name string) devices.Device {
	t.Helper()
	list, _ := table.List(devices.Query{Name: name})
	require.Len(t, list, 1)
	return list[0]
}

func names(table *devices.Table, q devices.Query) (all []string) {
	list, _ := table.List(q)
	for _, d := range list {
		all = append(all, d.Name)
	}
	return all
}

func subscribe(c *scripted.Conn, filter string, code byte) {
	c.Send(encode.Packet{Type: decode.Subscribe, ID: 40_000, Filters: []encode.Filter{{Filter: filter, Options: 2}}})
	c.Receive(encode.Packet{Type: decode.Suback, ID: 40_000, Codes: []byte{code}})
}

func TestADeviceHasAllThatItDid(t *testing.T) {
	table, e := start(devices.Options{})
	login := encode.Connect{ClientID: "meter", Username: new("plant"), Password: new("hunter2"), KeepAlive: 60}
	first := e.Ask(login).Send(scripted.Message(900, "kwh", "early")).Receive(connack, encode.Packet{Type: decode.Puback, ID: 900})
	subscribe(first, "cmd/#", 1)
	subscribe(first, "$SYS/#", 0x80)
	first.Publish("kwh", "1", "22").Receive(encode.Packet{Type: decode.Publish, Topic: "cmd/go", Payload: []byte("now")}).Disconnect()
	e.From = netip.MustParseAddr("192.0.2.11")
	e.Ask(login).Receive(encode.Packet{Type: decode.Connack, AckFlags: 1})

	d := only(t, table, "meter")
	assert.Equal(t, []any{"plant", "3.1.1", true, true}, []any{d.Username, d.Protocol, d.Online, d.PasswordInClear})
	assert.Equal(t, []string{"192.0.2.11", "192.0.2.10"}, d.Addresses)
	assert.Equal(t, []devices.Subscription{{Filter: "cmd/#", QoS: 1}}, d.Subscriptions)
	require.Len(t, d.Topics, 1)
	assert.Equal(t, devices.Topic{
		Topic: "kwh", Messages: 3, Bytes: 8, MinSize: 1, MaxSize: 5, QoS: 1, LastSeen: d.Topics[0].LastSeen, Payloads: devices.Unknown, Compared: 3,
	}, d.Topics[0])
	assert.Equal(t, "cmd/go", d.Received[0].Topic)
	require.Len(t, d.Connections, 2)
	assert.Zero(t, d.Connections[0].Closed)
	assert.Equal(t, "disconnected by the client", d.Connections[1].Ending())
	assert.Equal(t, []uint64{8, 7, 3}, []uint64{d.FromClient.Packets, d.Connections[1].FromClient.Packets, d.FromClient.Messages})
	text, err := json.Marshal(d)
	require.NoError(t, err)
	assert.NotRegexp(t, "hunter2|early|null", string(text))
}

func TestAPasswordUnderTLSIsNotInTheClear(t *testing.T) {
	table, e := start(devices.Options{})
	login := encode.Connect{ClientID: "meter", Username: new("plant"), Password: new("hunter2")}
	e.Open(rules.ConnInfo{TLS: true}).Send(encode.Packet{Type: decode.Connect, Connect: login}).Receive(connack)
	assert.False(t, only(t, table, "meter").PasswordInClear)
}

func TestWhatMakesADevice(t *testing.T) {
	table, e := start(devices.Options{})
	long := strings.Repeat("x", 300)
	for _, login := range []encode.Connect{
		{ClientID: "a"}, {ClientID: "a"}, {ClientID: "a", Username: new("other")}, {ClientID: long + "1"}, {ClientID: long + "2"}, {Clean: true}, {Clean: true},
	} {
		e.Ask(login).Receive(connack).Disconnect()
	}
	e.From = netip.MustParseAddr("2001:db8::1")
	e.Open(rules.ConnInfo{MidStream: true}).Publish("t", "x")
	cut := rules.CutText(long)
	assert.Equal(t, []string{"192.0.2.10", "2001:db8::1", "a", "a", cut, cut}, names(table, devices.Query{}))
	assert.EqualValues(t, 2, only(t, table, "192.0.2.10").ConnectionCount)
	assert.EqualValues(t, 1, only(t, table, "2001:db8::1").Topics[0].Messages)
	assert.Len(t, names(table, devices.Query{ClientID: long + "1"}), 2)
}

func TestATakeoverLeavesTheDeviceOnline(t *testing.T) {
	table, e := start(devices.Options{})
	old := e.Connect("meter")
	next := e.Connect("meter")
	old.HangUp(rules.Broker)
	d := only(t, table, "meter")
	assert.True(t, d.Online)
	assert.Equal(t, "taken over by 192.0.2.10:2", d.Connections[1].Ending())
	next.HangUp(rules.Client)
	assert.False(t, only(t, table, "meter").Online)
	assert.Zero(t, table.Online())
}

func TestAnAllowedSecondConnectMovesTheConnection(t *testing.T) {
	table := devices.New(devices.Options{})
	e := scripted.New(rules.Options{Policy: rules.Policy{Rules: map[string]rules.Setting{"second-connect": {Allow: rules.AllowAny}}}}, table.Attach)
	c := e.Connect("first").Publish("t", "1")
	c.Send(encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: "second", Clean: true}}).Receive(connack).Publish("t", "2", "3")
	first, second := only(t, table, "first"), only(t, table, "second")
	assert.Equal(t, []any{false, devices.ReasonSecondConnect, uint64(1)}, []any{first.Online, first.Connections[0].Reason, first.FromClient.Messages})
	assert.Equal(t, []any{true, uint64(2)}, []any{second.Online, second.FromClient.Messages})
	c.Disconnect()
	assert.Zero(t, table.Online())
}

func TestSubscriptionsEndWithTheirSession(t *testing.T) {
	table, e := start(devices.Options{})
	c := e.Resume("meter", false)
	subscribe(c, "a", 0)
	subscribe(c, "b", 2)
	c.Send(encode.Packet{Type: decode.Unsubscribe, ID: 1, Filters: []encode.Filter{{Filter: "a"}}}).Receive(encode.Packet{Type: decode.Unsuback, ID: 1}).Disconnect()
	e.Resume("meter", true).Disconnect()
	assert.Equal(t, []devices.Subscription{{Filter: "b", QoS: 2}}, only(t, table, "meter").Subscriptions)
	e.Resume("meter", false)
	assert.Empty(t, only(t, table, "meter").Subscriptions)
}

func TestABrokersFaultIsNotTheDevices(t *testing.T) {
	table, e := start(devices.Options{})
	e.Connect("victim").Receive(zeroID)
	// Past the hundredth they are counted, and told after the close.
	c := e.Connect("culprit")
	for range 150 {
		c.Send(wildcard)
	}
	c.Disconnect()
	victim, culprit := only(t, table, "victim"), only(t, table, "culprit")
	assert.Zero(t, victim.Findings)
	assert.Contains(t, fmt.Sprint(victim.BrokerFaults), "packet-id-zero")
	assert.EqualValues(t, 150, culprit.Findings)
	assert.EqualValues(t, 150, culprit.Connections[0].Findings)
	assert.Equal(t, []string{"culprit"}, names(table, devices.Query{State: "faulty"}))
}

func TestSomebodyRefusedChangesNothingOfTheRealDevice(t *testing.T) {
	scale := race.Rounds(4, 1)
	tries := scale * 500
	table, e := start(devices.Options{Memory: scale * 256 << 10})
	c := e.Resume("meter", false).Publish("kwh", "1")
	subscribe(c, "cmd", 1)
	c.Disconnect()
	before := only(t, table, "meter")

	e.From, e.Version = netip.MustParseAddr("203.0.113.9"), decode.V31
	for i := range tries {
		e.Ask(encode.Connect{ClientID: "meter", Clean: true}).Send(scripted.Message(1, "forged", "x"), wildcard).Refuse(notAuthorized)
		e.Ask(encode.Connect{ClientID: "meter"}).HangUp(rules.Client)
		e.Ask(encode.Connect{ClientID: fmt.Sprint("guess", i), Username: new("u"), Password: new("p")}).Refuse(notAuthorized)
	}
	after := only(t, table, "meter")
	assert.EqualValues(t, 2*tries, after.RefusalCount)
	require.Len(t, after.Refusals, devices.MaxRefusals)
	assert.Contains(t, after.Refusals[1].Ending(), "refused by the broker (")
	assert.Contains(t, fmt.Sprint(after.RefusalFaults), fmt.Sprint("topic-wildcard high ", tries))
	after.Refusals, after.RefusalCount, after.RefusalFaults = before.Refusals, 0, before.RefusalFaults
	assert.Equal(t, before, after)
	assert.NotZero(t, table.Forgotten())
}

func TestADeviceThatIsLetInAtLastKeepsOnlyItsRefusals(t *testing.T) {
	table, e := start(devices.Options{})
	e.Ask(encode.Connect{ClientID: "meter"}).Send(wildcard).Refuse(notAuthorized)
	d := only(t, table, "meter")
	assert.Equal(t, []bool{false, true}, []bool{d.Accepted, d.Findings > 0})
	e.Connect("meter")
	d = only(t, table, "meter")
	assert.Equal(t, []any{true, uint64(0), 1, 0}, []any{d.Accepted, d.Findings, len(d.Refusals), len(d.Topics)})
}

func TestTheFaultsOfRefusalsAreCountedApartFromTheDevices(t *testing.T) {
	table, e := start(devices.Options{})
	e.Ask(encode.Connect{ClientID: "meter"}).Send(wildcard).Refuse(notAuthorized)
	e.Connect("meter").Send(wildcard).Disconnect()
	// Past the hundredth they are counted, and told after the close.
	stranger := e.Ask(encode.Connect{ClientID: "meter"})
	for range 150 {
		stranger.Send(wildcard)
	}
	stranger.Refuse(notAuthorized)

	d := only(t, table, "meter")
	require.Len(t, d.RefusalFaults, 1)
	assert.Equal(t, []uint64{1, 151}, []uint64{d.Findings, d.RefusalFaults[0].Count})
	_, broken := table.Overview()
	require.Len(t, broken, 1)
	assert.Equal(t, []any{uint64(152), 1}, []any{broken[0].Findings, broken[0].Devices})
	restored := devices.New(devices.Options{})
	restored.Restore(&d)
	assert.Equal(t, d, only(t, restored, "meter"))
}

func TestANameThatIsNoUTF8IsFoundAsItIsShownAndAfterARestart(t *testing.T) {
	const latin1 = "z\xe4hler"
	table, e := start(devices.Options{})
	e.Connect(latin1)
	text, err := json.Marshal(only(t, table, latin1))
	require.NoError(t, err)
	var shown devices.Device
	require.NoError(t, json.Unmarshal(text, &shown))
	assert.Equal(t, shown.ID, only(t, table, shown.Name).ID)
	restored := devices.New(devices.Options{})
	restored.Restore(&shown)
	assert.Equal(t, shown.ID, only(t, restored, latin1).ID)
}

func TestEachListOfADeviceIsBounded(t *testing.T) {
	table, e := start(devices.Options{})
	for i := range 3 * devices.MaxConnections {
		e.From = e.From.Next()
		c := e.Resume("gateway", i > 0)
		for k := range 20 {
			c.Publish(fmt.Sprint(i, "/", k), "x")
			subscribe(c, fmt.Sprint(i, "/", k), 0)
		}
		c.Disconnect()
	}
	d := only(t, table, "gateway")
	assert.Equal(t, []int{devices.MaxConnections, devices.MaxAddresses, devices.MaxTopics, devices.MaxSubscriptions},
		[]int{len(d.Connections), len(d.Addresses), len(d.Topics), len(d.Subscriptions)})
	assert.Equal(t, []any{uint64(30), uint64(600), uint64(600 - devices.MaxTopics), true},
		[]any{d.ConnectionCount, d.FromClient.Messages, d.FromClient.Unlisted, d.MoreSubscriptions})
}

func heapBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // pools let go at the second
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestTheTableKeepsToItsMemoryAndForgetsTheLongestOffline(t *testing.T) {
	scale := race.Rounds(4, 1)
	memory, count := scale*256<<10, scale*175
	for name, play := range map[string]func(*scripted.Conn, int){
		"idle":   func(*scripted.Conn, int) {},
		"topics": func(c *scripted.Conn, i int) { c.Publish(fmt.Sprint(i, strings.Repeat("t", 999)), numbers(0, 70)...) },
		"faults": func(c *scripted.Conn, _ int) { subscribe(c.Send(wildcard, zeroID), "a/b", 0) },
	} {
		before := heapBytes()
		table, e := start(devices.Options{Memory: memory, Saved: true})
		e.Connect("online")
		for i := range count {
			c := e.Connect(fmt.Sprint("dev", i))
			play(c, i)
			c.Disconnect()
		}
		assert.Less(t, heapBytes()-before, memory, name)
		all := names(table, devices.Query{})
		assert.Subset(t, all, []string{"online", fmt.Sprint("dev", count-1)}, name)
		assert.NotContains(t, all, "dev0", name)
		assert.EqualValues(t, count+1-len(all), table.Forgotten(), name)
	}
}

func TestExpireSparesWhoIsOnline(t *testing.T) {
	table, e := start(devices.Options{})
	e.Connect("quiet")
	e.Connect("gone").Disconnect()
	e.Now = e.Now.Add(time.Minute)
	cutoff := e.Now
	e.Connect("recent").Disconnect()
	table.Expire(cutoff)
	assert.Equal(t, []string{"quiet", "recent"}, names(table, devices.Query{}))
}

func TestQueries(t *testing.T) {
	table, e := start(devices.Options{})
	e.Connect("Pump-1").Publish("plant/Flow", "1", "2").Send(wildcard)
	e.Connect("pump-2").Send(wildcard).Disconnect()
	e.Connect("valve").Send(wildcard, zeroID)
	e.Ask(encode.Connect{ClientID: "guest", Username: new("ann"), Password: new("p")}).Refuse(notAuthorized)
	both := only(t, table, "valve").Faults
	require.Len(t, both, 2)
	groups, total := table.Groups(devices.Query{})
	require.Equal(t, 2, total)
	assert.Equal(t, []any{2, 1, []string{"Pump-1", "pump-2"}}, []any{groups[0].Devices, groups[0].Online, groups[0].Names})

	for q, want := range map[devices.Query][]string{
		{Search: "PUMP"}:              {"Pump-1", "pump-2"},
		{Search: "pump flow 192.0.2"}: {"Pump-1"},
		{Search: "ann"}:               {"guest"},
		{Search: "id-zero"}:           {"valve"},
		{State: "offline"}:            {"pump-2"},
		{State: "refused"}:            {"guest"},
		{State: "clear-password"}:     {"guest"},
		{Rule: "packet-id-zero"}:      {"valve"},
		{Group: groups[1].Key}:        {"valve"},
		{Sort: "messages", Limit: 2}:  {"Pump-1", "valve"},
		{Sort: "last_seen", Limit: 1}: {"guest"},
		{Reverse: true, Offset: 2}:    {"guest", "Pump-1"},
		{Offset: 9}:                   nil,
	} {
		assert.Equal(t, want, names(table, q), "%+v", q)
	}
	for _, key := range devices.Sorts() {
		want, _ := table.List(devices.Query{Sort: key})
		got := table.All()
		devices.Sort(got, key)
		assert.Equal(t, want, got, key)
	}
	counts, broken := table.Overview()
	assert.Equal(t, devices.Counts{Total: 4, Online: 2, Offline: 1, Refused: 1, Faulty: 3, ClearPassword: 1}, counts)
	assert.Len(t, broken, 2)
}

func TestEveryPageIsAPartOfTheWholeList(t *testing.T) {
	table, e := start(devices.Options{})
	for i := range 60 {
		e.Connect(fmt.Sprint(i*37%60)).Publish("t", numbers(0, i%7)...)
	}
	for _, q := range []devices.Query{{}, {Reverse: true}, {Sort: "messages"}, {Sort: "last_seen"}} {
		whole := names(table, q)
		for q.Limit = 1; q.Limit < 70; q.Limit += 6 {
			for q.Offset = 0; q.Offset < len(whole); q.Offset += 7 {
				require.Equal(t, devices.Page(whole, q.Offset, q.Limit), names(table, q), "%+v", q)
			}
		}
	}
}

func TestAWordIsFoundInAnyCaseAndPlace(t *testing.T) {
	for search, want := range map[string]bool{"wÄrme": true, "/ZÄHLER": true, "HALLE": true, "R_7": true, "7": true, "r_7x": false, "r\x7f7": false, "warme": false} {
		assert.Equal(t, want, devices.HasWord(devices.Words(search)[0], "", "Halle/Wärme/Zähler_7"), search)
	}
}

func TestRestoreAddsThePastToADeviceThatIsBack(t *testing.T) {
	earlier, e := start(devices.Options{Saved: true})
	c := e.Resume("meter", false).Publish("state", "on", "on").Send(wildcard)
	subscribe(c, "cmd", 1)
	c.Disconnect()
	changes := earlier.Changes(10)
	require.Len(t, changes, 1)
	assert.Empty(t, earlier.CountChanges(10))
	saved := changes[0].Device

	fresh := devices.New(devices.Options{})
	fresh.Restore(&saved)
	assert.Equal(t, saved, only(t, fresh, "meter"))

	table, later := start(devices.Options{})
	later.Now = e.Now
	later.Resume("meter", true).Publish("state", "off")
	table.Restore(&saved)
	d := only(t, table, "meter")
	assert.Equal(t, []any{true, saved.FirstSeen, saved.Findings, saved.Subscriptions}, []any{d.Online, d.FirstSeen, d.Findings, d.Subscriptions})
	assert.Equal(t, []any{uint64(3), devices.Repeat}, []any{d.Topics[0].Messages, d.Topics[0].Payloads})
	assert.Equal(t, []string{"", "disconnect"}, []string{d.Connections[0].Reason, d.Connections[1].Reason})

	table, later = start(devices.Options{})
	later.Ask(encode.Connect{ClientID: "meter"}).Refuse(notAuthorized)
	table.Restore(&saved)
	d = only(t, table, "meter")
	assert.Equal(t, []any{true, saved.Addresses, uint64(1)}, []any{d.Accepted, d.Addresses, d.RefusalCount})
}
