package synth

import (
	"bytes"
	"fmt"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/rules"
)

var client, broker = netip.MustParseAddrPort("[2001:db8::1]:40000"), netip.MustParseAddrPort("192.0.2.1:1883")

func TestAnotherReaderSeesALostAckAndAReset(t *testing.T) {
	var file bytes.Buffer
	start := time.Unix(1_700_000_000, 123)
	c := New(&file, Options{Comment: "rebuilt", Start: start})
	conn := c.Dial(client, broker)
	conn.Deaf(rules.Client, true)
	c.Annotate("lost")
	assert.EqualValues(t, 5, conn.Send(rules.Broker, make([]byte, 1500)))
	conn.Send(rules.Client, []byte("abc"))
	conn.Reset(rules.Client)
	require.NoError(t, c.Close())
	assert.EqualValues(t, file.Len(), c.Size())

	reader, err := pcapgo.NewNgReader(&file, pcapgo.DefaultNgReaderOptions)
	require.NoError(t, err)
	assert.Equal(t, "rebuilt", reader.SectionInfo().Comment)
	var seen []string
	first := map[layers.TCPPort]uint32{}
	for packet := range gopacket.NewPacketSource(reader, layers.LinkTypeEthernet).Packets() {
		require.True(t, start.Equal(packet.Metadata().Timestamp))
		tcp := packet.TransportLayer().(*layers.TCP)
		if tcp.SYN {
			first[tcp.SrcPort] = tcp.Seq
		}
		line := fmt.Sprintf("%d: %d+%d", tcp.SrcPort, tcp.Seq-first[tcp.SrcPort], len(tcp.Payload))
		if tcp.ACK {
			line += fmt.Sprint(" ack ", tcp.Ack-first[tcp.DstPort])
		}
		seen = append(seen, line)
	}
	assert.Equal(t, []string{
		"40000: 0+0", "1883: 0+0 ack 1", "40000: 1+0 ack 1", "1883: 1+1400 ack 1", "1883: 1401+100 ack 1",
		"40000: 1+3 ack 1", "1883: 1501+0 ack 4", "40000: 4+0",
	}, seen)
}

func TestCloseReturnsAWriteError(t *testing.T) {
	c := New((*os.File)(nil), Options{})
	c.Dial(client, broker).Send(rules.Client, make([]byte, 10_000))
	assert.ErrorIs(t, c.Close(), os.ErrInvalid)
}
