//go:build real

package interop

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

// activity is an event as the JSON format writes it.
type activity struct {
	Kind, Event, Reason string
	ClientID            string `json:"client_id"`
	ClientAddr          string `json:"client_addr"`
	BrokerAddr          string `json:"broker_addr"`
	LocalAddr           string `json:"local_addr"`
	ClosedBy            string `json:"closed_by"`
	Granted             []int
}

// stories returns what the connections to a broker address did, by client identifier, with the closes apart.
func stories(t *testing.T, lines, brokerAddr string) (closes map[string]string, others []activity) {
	closes = map[string]string{}
	for line := range strings.Lines(lines) {
		var a activity
		if !strings.HasSuffix(line, "\n") {
			break
		}
		require.NoError(t, json.Unmarshal([]byte(line), &a))
		switch {
		case a.Kind != "activity" || a.BrokerAddr != brokerAddr:
		case a.Event == "close":
			closes[a.ClientID] = strings.TrimPrefix(closes[a.ClientID]+", "+a.Reason+" by "+a.ClosedBy, ", ")
		default:
			others = append(others, a)
		}
	}
	return closes, others
}

// endInEveryWay names each client for its end. Those that wait for the broker's timer or the shutdown stay open.
func endInEveryWay(t *testing.T, addr string, version decode.Version) {
	hello := func(name string) encode.Connect {
		return encode.Connect{ClientID: name + version.String(), Clean: true}
	}
	connect := func(name string) rawClient { return connectRaw(t, addr, version, hello(name)) }

	polite := connect("disconnect")
	polite.ask(encode.Packet{Type: decode.Subscribe, ID: 1, Filters: []encode.Filter{{Filter: "a/#", Options: 1}}}, decode.Suback)
	polite.send(encode.Packet{Type: decode.Disconnect})
	polite.ExpectClose()
	connect("closed").Close()
	connect("reset").Reset()

	stranger, guess := testbed.Dial(t, addr), hello("refused")
	guess.Username, guess.Password = new("nobody"), new("S3CRET")
	stranger.Send(encode.Packet{Type: decode.Connect, Version: version, Connect: guess}.Bytes())
	stranger.ExpectClose()

	loser, winner := connect("taken-over"), connect("taken-over")
	loser.ExpectClose()
	winner.send(encode.Packet{Type: decode.Disconnect})
	winner.ExpectClose()

	silent := hello("keep-alive")
	silent.KeepAlive = 2
	connectRaw(t, addr, version, silent)

	twice := connect("killed")
	twice.send(encode.Packet{Type: decode.Connect, Connect: hello("killed")})
	twice.ExpectClose()
	connect("shutdown")
}

func TestEachCloseReasonIsToldLiveAndFromACapture(t *testing.T) {
	broker := testbed.StartMosquitto(t, testbed.MosquittoOptions{Config: "password_file " + testbed.WriteFile(t, "passwords", "")})
	addr := testbed.FreeAddr(t)
	capture := testbed.StartCapture(t, testbed.Local, "lo", fmt.Sprintf("tcp port %s or tcp port %s", testbed.Port(addr), testbed.Port(broker.Addr)))
	proxy := testbed.StartProxy(t, testbed.ProxyOptions{Listen: addr, Upstream: broker.Addr, Mode: "enforce", Args: []string{"--events", "all"}})
	for _, version := range everyVersion {
		endInEveryWay(t, addr, version)
	}
	testbed.Await(t, "the broker's timer", func() bool { return strings.Count(proxy.Stdout(), `"reason":"keep-alive"`) == len(everyVersion) })
	proxy.Finish()
	broker.AwaitLog("shutdown5.0 closed its connection")
	file := capture.Stop()
	analyze := testbed.Start(t, testbed.Binary(t), "analyze", "--format", "json", "--mode", "enforce", "--events", "all", file)
	analyze.Wait()

	live := map[string]string{
		"disconnect": "disconnect by client", "closed": "closed by client", "reset": "reset by client", "refused": "refused by broker",
		"taken-over": "taken-over by broker, disconnect by client", "keep-alive": "keep-alive by broker",
		"killed": "killed by proxy", "shutdown": "shutdown by proxy",
	}
	for _, view := range []struct {
		name, lines, brokerAddr string
		// A capture shows the proxy as the broker on one side, and as the client on the other.
		differences map[string]string
	}{
		{"live", proxy.Stdout(), broker.Addr, nil},
		{"the devices' side", analyze.Stdout(), addr, map[string]string{"killed": "killed by broker", "shutdown": "closed by broker"}},
		{"the broker's side", analyze.Stdout(), broker.Addr, map[string]string{
			"killed": "closed by client", "shutdown": "closed by client", "reset": "closed by client",
		}},
	} {
		byName, want := maps.Clone(live), map[string]string{}
		maps.Copy(byName, view.differences)
		for name, end := range byName {
			for _, version := range everyVersion {
				want[name+version.String()] = end
			}
		}
		closes, others := stories(t, view.lines, view.brokerAddr)
		assert.Equal(t, want, closes, view.name)
		assert.Len(t, others, 10*len(everyVersion), "%s: nine connects and a subscribe", view.name)
		assert.NotContains(t, view.lines, "S3CRET")
	}

	_, others := stories(t, proxy.Stdout(), broker.Addr)
	for _, a := range others {
		if a.Event == "subscribe" {
			assert.Equal(t, []int{1}, a.Granted)
		} else if !strings.HasPrefix(a.ClientID, "refused") {
			assert.Contains(t, broker.Output(), fmt.Sprintf("from %s as %s ", a.LocalAddr, a.ClientID), "the broker's log has this address")
		}
	}
}
