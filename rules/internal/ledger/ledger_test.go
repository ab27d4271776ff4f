package ledger

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/zeebo/xxh3"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

func newBudget(history int) *budget.Budget {
	b := new(budget.Budget)
	b.Init(budget.Limits{Memory: 1 << 30, History: history, TotalHistory: 1 << 20})
	return b
}

func content(n uint64) packet.Digest { return packet.Digest{Lo: n, Hi: 1} }

func publish(qos uint8, id uint16, n uint64) *packet.Event {
	return &packet.Event{Kind: decode.Publish, Flags: decode.Flags(qos << 1), ID: id, Content: content(n)}
}

// clientLog returns a ledger whose client has these packets in flight.
func clientLog(b *budget.Budget, packets ...*packet.Event) (*Ledger, *SenderLog) {
	g := new(Ledger)
	for _, ev := range packets {
		g.Log(packet.Client).Add(b, ev, FirstSend{AfterResends: true}, nil)
	}
	return g, g.Log(packet.Client)
}

func complete(b *budget.Budget, l *SenderLog, id uint16, ackEnd uint64) {
	m := l.InFlight.ByID(id)
	l.Settle(b, m, 0, ackEnd)
	l.InFlight.Remove(m)
}

func TestAQoS2MessageSettlesAtPUBRELAndKeepsItsIdentifierUntilPUBCOMP(t *testing.T) {
	b := newBudget(8)
	_, l := clientLog(b, publish(2, 7, 1))
	m := l.InFlight.ByID(7)
	assert.Equal(t, []any{Unacked | SentAfterResends | QoS2, decode.Pubrec}, []any{m.flags, m.Awaits})

	m.GotPubrec(0, 1)
	assert.Same(t, m, l.InFlight.OldestUnacked(content(1)))
	l.Settle(b, m, 0, NoPubcompYet)
	m.Released(0)
	assert.Nil(t, l.InFlight.OldestUnacked(content(1)))
	assert.Same(t, m, l.InFlight.ByID(7))
	assert.Equal(t, decode.Pubcomp, m.Awaits)
	assert.Equal(t, decode.Pubcomp, l.SettledHere(m).LastAck())

	l.InFlight.Remove(m)
	assert.Nil(t, l.InFlight.ByID(7))
	assert.True(t, l.History.Holds(content(1)))
}

func TestTheOldestOfEqualMessagesIsFoundFirst(t *testing.T) {
	b := newBudget(8)
	_, l := clientLog(b)
	for id := uint16(1); id <= 500; id++ {
		l.Add(b, publish(1, id, 1), FirstSend{}, nil)
	}
	for id := uint16(1); id <= 500; id++ {
		require.Equal(t, id, l.InFlight.OldestUnacked(content(1)).ID)
		complete(b, l, id, 0)
	}
	assert.Equal(t, 8, l.History.Len())
	assert.True(t, l.History.Cut())
}

func TestResumeCarriesOverPublishesAndDropsRequests(t *testing.T) {
	b := newBudget(8)
	g, l := clientLog(b, publish(1, 1, 1), &packet.Event{Kind: decode.Subscribe, ID: 2})
	delivered := g.Log(packet.Broker).Add(b, publish(1, 1, 2), FirstSend{}, nil)
	l.InFlight.ByID(1).MarkOverdue()
	g.Resume(false)

	assert.Equal(t, Unacked|SentAfterResends|FromEarlierConn, l.InFlight.ByID(1).flags)
	assert.Nil(t, l.InFlight.ByID(2))
	assert.True(t, delivered.Has(InDoubt), "with no Session Present the broker may have dropped it")

	l.InFlight.ByID(1).SentAgain(publish(1, 1, 1))
	assert.Equal(t, Unacked|SentAfterResends|Resent|InDoubt, l.InFlight.ByID(1).flags)
}

func TestAMessageThatLosesItsIdentifierStaysUnackedAndCanGetItBack(t *testing.T) {
	b := newBudget(8)
	_, l := clientLog(b, publish(1, 7, 1))
	m, last := l.InFlight.ByID(7), l.LastSerial()
	was := m.Entry
	l.TakeID(b, m)
	l.Add(b, publish(1, 7, 2), FirstSend{}, nil)
	assert.Same(t, m, l.InFlight.FindWithoutID(7, content(1)))
	assert.True(t, m.Has(InDoubt))
	assert.Equal(t, []bool{true, false}, []bool{l.Conn.TakeExtra(7, decode.Puback), l.Conn.TakeExtra(7, decode.Puback)})

	l.Withdraw(last)
	l.InFlight.RestoreID(m, &was)
	assert.Equal(t, was, l.InFlight.ByID(7).Entry)
	assert.Equal(t, 1, l.InFlight.Len())
}

func TestALostAckIsRememberedUntilItsMessageComesBack(t *testing.T) {
	b := newBudget(8)
	g, l := clientLog(b, publish(1, 1, 1), publish(1, 2, 2))
	complete(b, l, 1, 4)
	complete(b, l, 2, 8)
	l.AddLost(1)
	g.Resume(true)
	require.Len(t, l.Unfinished(), 1)
	assert.True(t, l.Unfinished()[0].AckSeenLost())
	assert.False(t, l.MayHaveLost(content(1), l.History.End()))
	assert.True(t, l.MayHaveLost(content(2), l.History.End()))

	l.History.At(1).CameBack()
	assert.False(t, l.MayHaveLost(content(2), l.History.End()))
	assert.False(t, g.ResendDue())
}

func TestAnAckThatWasAssumedInAGapCanStillCome(t *testing.T) {
	b := newBudget(8)
	_, l := clientLog(b, publish(1, 7, 1))
	l.GapInAcks(b, 100)
	require.Nil(t, l.InFlight.ByID(7))
	s := l.History.At(0)
	assert.True(t, s.Has(AckAssumed))
	assert.Equal(t, uint64(101), s.AckEnd)

	m := l.Reopen(b, s)
	assert.Same(t, m, l.InFlight.ByID(7))
	assert.Equal(t, Unacked|SentAfterResends|InDoubt, m.flags)
	assert.False(t, l.History.Holds(content(1)))
}

func TestAllRoomGoesBackToTheBudget(t *testing.T) {
	b := newBudget(200)
	g, l := clientLog(b)
	for id := uint16(1); id <= 400; id++ {
		if l.Add(b, publish(1, id, uint64(id)), FirstSend{}, nil); id%4 != 0 {
			complete(b, l, id, 0)
		}
	}
	for _, step := range []func(*budget.Budget){g.HalveHistory, g.EndConn, g.DropHistory, g.Clear} {
		before := b.Messages()
		step(b)
		assert.LessOrEqual(t, b.Messages(), before)
		assert.Equal(t, g.Room(), b.Messages())
	}
	assert.Zero(t, b.Messages())
}

// Records outlive releases, so the one in testdata must always be read and written as it is.
func TestARecordOfVersion1KeepsItsBytes(t *testing.T) {
	data, err := os.ReadFile("../../testdata/session-record-v1.bin")
	require.NoError(t, err)
	seed := xxh3.Hash([]byte{1, 15: 0})
	record, err := ParseRecord(data, seed)
	require.NoError(t, err)
	g := record.Restore(newBudget(8))
	assert.True(t, g.Find(packet.Client).InFlight.ByID(7).Has(Unacked))
	assert.Equal(t, data, g.Export(record.Header, seed))

	_, err = ParseRecord(data, seed+1)
	require.ErrorContains(t, err, "another seed")
	for size := range data {
		_, err = ParseRecord(data[:size], seed)
		require.Error(t, err, "cut to %d bytes", size)
	}
}
