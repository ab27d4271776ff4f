package pcap

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/transcript"
)

// Only plain TCP tells how many of MQTT's bytes a gap holds. On other carriers a re-send across one
// may be missed, and legal traffic must still pass.
func TestResendIsFoundAcrossAGap(t *testing.T) {
	scripts, err := transcript.Load("../rules/testdata/bridged")
	require.NoError(t, err)
	require.NotEmpty(t, scripts)
	nextTCP := deck(rand.New(rand.NewPCG(1, 2)), tcpForms)
	for _, script := range scripts {
		if len(script.Origins) > 0 {
			continue
		}
		for _, carried := range []string{"", "websocket"} {
			for range len(tcpForms) * rounds / 3 {
				tcp := nextTCP()
				// Single bytes are passed over behind a gap, and a wrap gives two connections the same numbers.
				if hard := carried != "" || tcp == "bytewise" || tcp == "sequence-wraps"; hard && len(script.Expects()) > 0 {
					continue
				}
				segments, _ := play(t, script, carrierForms[carried], 1883)
				o := analyzeFile(t, Options{}, form{}.encode(tcpForms[tcp](segments)))
				require.NoError(t, o.err)
				assert.NoError(t, transcript.Compare(script.Expects(), o.findings, false), "%s %s %s", script.Name, tcp, carried)
			}
		}
	}
}
