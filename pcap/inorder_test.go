package pcap

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/capture"
	"github.com/mqttwarden/mqttwarden/internal/capture/dissect"
	"github.com/mqttwarden/mqttwarden/internal/dev/race"
)

// recorder stands in for the layers above a flow. It notes each call, and what TCP shows them meanwhile.
type recorder struct {
	flow  *flow
	calls []recordedCall
}

type recordedCall struct {
	event
	tick bool
	tcp  tcpState
}

func (r *recorder) note(e event, tick bool) {
	call := recordedCall{event: e, tick: tick, tcp: r.flow.tcpState}
	call.data = bytes.Clone(e.data)
	for i := range call.tcp.half {
		call.tcp.half[i].outOfOrder = slices.Clone(call.tcp.half[i].outOfOrder)
	}
	r.calls = append(r.calls, call)
}

func (r *recorder) handle(e event) stream {
	if r.note(e, false); len(e.data) == 31 {
		return nil
	}
	return r
}

func (r *recorder) tick(at moment)           { r.note(event{at: at}, true) }
func (*recorder) due(int64) bool             { return true }
func (*recorder) missedBytes(direction) bool { return false }
func (*recorder) assumeGaps(moment)          {}

// compareWays gives two flows the same segments, of four bytes of steps each, and offers one the short way.
// It returns how many took it.
func compareWays(t *testing.T, path dissect.Path, first uint32, steps []byte) (taken int) {
	var ways [2]recorder
	for i := range ways {
		table := &flowTable{byPath: map[dissect.Path]*flow{}, tcpEnv: tcpEnv{tally: new(newTally()), brokers: brokerSet{}}}
		table.held = &heldBytes{limit: 1 << 20, tally: table.tally}
		table.firstLayer = func(*tcpState, transport, *searchBudget, direction, bool) stream { return &ways[i] }
		f := table.open(nil, 0, &segment{Segment: dissect.Segment{Path: path, ACK: first&1 == 0}}, first, first)
		ways[i].flow, f.stream, f.timers = f, &ways[i], &ways[i]
	}
	short, long := ways[0].flow, ways[1].flow
	var dissector dissect.Dissector
	for now := int64(0); len(steps) >= 4; steps = steps[4:] {
		from, oddity, by := direction(steps[0]&1), steps[1]%64, uint32(int8(steps[2])/8)
		now += 1 + int64(steps[0]>>7)*minProbeIdle
		sent := segment{Segment: dissect.Segment{
			Path: long.path(from), Seq: long.half[from].nextSeq(), Ack: long.half[from^1].nextSeq(),
			ACK: oddity != 1, SYN: oddity == 2, FIN: oddity == 3, RST: oddity == 4,
			Data: bytes.Repeat(steps[2:3], int(steps[3]%32>>(steps[0]>>1&3))),
		}}
		wrapping, cut := form{}, 0
		switch oddity {
		case 5, 6:
			sent.Seq += by
		case 7, 8:
			sent.Ack += by
		case 9:
			wrapping = form{ip: "offloaded", link: "trailer"}
		case 10:
			wrapping = form{link: "trailer"}
		case 11:
			cut = len(sent.Data) / 2
		case 13:
			short.close()
			long.close()
		}
		data := wrapping.frames([]segment{sent})[0].Data
		s := segment{at: moment{time: now, frame: uint64(len(steps))}, guessed: oddity == 12}
		require.Equal(t, dissect.TCP, dissector.Dissect(&capture.Frame{Data: data[:len(data)-cut], Missing: cut, Link: capture.LinkEthernet}, &s.Segment))

		belonged := long.relation(from, &s) == belongs
		if short.takeInOrder(from, new(s)) {
			taken++
			require.True(t, belonged)
			require.False(t, long.sizeUnknown(from, &s) || long.followsOneWayHole(from, &s) || long.acksUnseenBytes(from, &s), "it had to wait")
		} else if belonged {
			short.receive(from, new(s))
		}
		if belonged {
			long.receive(from, &s)
		}
		require.Equal(t, ways[1].calls, ways[0].calls)
		require.Equal(t, long.tcpState, short.tcpState)
		require.Equal(t, [2]bool{long.closed, long.ignored}, [2]bool{short.closed, short.ignored})
		ways[0].calls, ways[1].calls = nil, nil
	}
	return taken
}

func TestTheShortWayThroughTCPDoesWhatTheLongOneDoes(t *testing.T) {
	path, random := record(t, faultyTalk)[0].Path, rand.NewChaCha8([32]byte{})
	steps, flows, taken := make([]byte, 4*30), race.Rounds(500, 60)*rounds, 0
	for range flows {
		_, _ = random.Read(steps)
		taken += compareWays(t, path, uint32(random.Uint64()%400)-300, steps)
	}
	assert.Greater(t, taken, 4*flows)
}

func FuzzShortWay(f *testing.F) {
	f.Add(uint32(1<<32-10), []byte{0, 0, 1, 20, 1, 0, 1, 4, 0, 5, 40, 9, 0x81, 0, 0, 1, 0, 3, 0, 0})
	path := record(f, faultyTalk)[0].Path
	f.Fuzz(func(t *testing.T, first uint32, steps []byte) { compareWays(t, path, first, steps) })
}
