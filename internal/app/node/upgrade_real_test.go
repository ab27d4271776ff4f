//go:build real && linux

package node

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

func TestALargeFleetRidesThroughUpgrades(t *testing.T) {
	const size = 5000
	raiseDescriptorLimit(t, 2*size+500)
	rideThroughUpgrades(t, testbed.StartMosquitto(t, testbed.MosquittoOptions{}).Addr, size)
}

func TestAHalfOpenDeviceResumesAtMosquittoAndLosesNothing(t *testing.T) {
	for _, version := range []decode.Version{decode.V311, decode.V5} {
		for _, mode := range []string{"strict", "repair"} {
			t.Run(version.String()+" "+mode, func(t *testing.T) {
				t.Parallel()
				broker, addr := testbed.StartMosquitto(t, testbed.MosquittoOptions{}), testbed.FreeAddr(t)
				family := testbed.StartFamily(t, testbed.FamilyOptions{
					Config: fmt.Sprintf("listen: %s\nupstream: %s\nmode: %s\nrules: {resend-new-id: {unique_topics: meters/#}}", addr, broker.Addr, mode),
				})
				reader := testbed.Dial(t, broker.Addr)
				reader.Connect(connect("reader"))
				reader.Send(encode.Packet{Type: decode.Subscribe, ID: 1, Filters: []encode.Filter{{Filter: "meters/#"}}}.Bytes())
				reader.Expect(decode.Suback)
				join := func() *testbed.Client {
					c := testbed.Dial(t, addr)
					c.Connect(encode.Packet{
						Type: decode.Connect, Version: version, Connect: encode.Connect{ClientID: "meter"},
						Properties: []encode.Property{encode.Number(decode.SessionExpiry, 3600)},
					}.Bytes())
					return c
				}
				publish := func(id uint16, dup bool, payload string) []byte {
					return encode.Packet{Type: decode.Publish, Version: version, QoS: 1, ID: id, Dup: dup, Topic: "meters/1", Payload: []byte(payload)}.Bytes()
				}
				halfOpen := join()
				family.Upgrade()
				require.NoError(t, testbed.Deafen(halfOpen.Conn))
				halfOpen.Send(publish(1, false, "a"))
				assert.Equal(t, "a", string(reader.Expect(decode.Publish).Raw[12:]))

				c := join()
				c.Send(publish(1, true, "a"), publish(2, false, "b"))
				c.Expect(decode.Puback)
				c.Expect(decode.Puback)
				if mode == "strict" { // the re-send is legal, and only repair keeps it back
					reader.Expect(decode.Publish)
				}
				assert.Equal(t, "b", string(reader.Expect(decode.Publish).Raw[12:]))
				c.Send(encode.Packet{Type: decode.Disconnect, Version: version}.Bytes())
				c.ExpectClose()
				assert.Empty(t, family.Finish())
			})
		}
	}
}

func TestBothProcessesAreNodesOfAStore(t *testing.T) {
	addr := testbed.FreeAddr(t)
	redis := testbed.Start(t, "redis-server", "--bind", "127.0.0.1", "--port", testbed.Port(addr), "--save", "")
	redis.AwaitPort(testbed.Local, addr)
	s := startSite(t, testbed.FamilyOptions{Config: "mode: enforce\nstore: redis://" + addr})
	awaitNodes := func(n int) {
		s.awaitStatus(fmt.Sprint(n, " nodes"), func(siteStatus) bool {
			_, metrics := fetch(t, s.admin, "/metrics")
			return strings.Contains(metrics, fmt.Sprintf("\nmqttwarden_store_nodes %d\n", n))
		})
	}
	// A connection from the first moments of a store grounds no certain verdict.
	testbed.Await(t, "a record", func() bool {
		s.open(lasting("warm"), 0).leave()
		_, metrics := fetch(t, s.admin, "/metrics")
		return !strings.Contains(metrics, `mqttwarden_store_claims_total{result="current"} 0`)
	})
	owing := map[string]talk{}
	for _, name := range []string{"half-open", "leaves"} {
		owing[name] = s.open(lasting(name), 0)
		owing[name].pass(reading(7, false, "open"))
	}
	renumber := func(name string) {
		c := s.open(lasting(name), 1)
		c.device.Send(reading(8, true, "open"))
		assert.Empty(t, c.broker.ExpectClose(), name)
	}
	s.Upgrade()
	awaitNodes(2)
	owing["half-open"].broker.Close()
	renumber("half-open")
	owing["half-open"].device.Close()
	owing["leaves"].drop()
	assert.Zero(t, s.First.Wait())
	awaitNodes(1)
	renumber("leaves")
	assert.Equal(t, []string{"half-open resend-new-id certain kill", "leaves resend-new-id certain kill"}, verdicts(s.Finish()))
	assert.NotContains(t, s.Log(), "gave up on nodes")
}

func TestProcess1RefusesAnUpgrade(t *testing.T) {
	testbed.RequireRoot(t)
	s := startSite(t, testbed.FamilyOptions{Wrapper: []string{"unshare", "--pid", "--fork", "--kill-child"}})
	children, err := os.ReadFile(fmt.Sprintf("/proc/%[1]d/task/%[1]d/children", s.Newest()))
	require.NoError(t, err)
	s.PIDs[0], err = strconv.Atoi(strings.TrimSpace(string(children)))
	require.NoError(t, err)
	assert.Contains(t, s.TryUpgrade(), "replace the container")
	s.join("dev")
	assert.Empty(t, s.Finish())
}
