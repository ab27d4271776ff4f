//go:build real

package evidence

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

func TestTsharkAndAnalyzeReadTheProxysEvidence(t *testing.T) {
	const secret = "the-real-secret"
	testbed.Require(t, "tshark")
	folder := t.TempDir()
	broker := testbed.StartMosquitto(t, testbed.MosquittoOptions{})
	proxy := testbed.StartProxy(t, testbed.ProxyOptions{Upstream: broker.Addr, Mode: "enforce", Args: []string{"--evidence", folder}})
	connect := func(id string, version decode.Version) []byte {
		return encode.Packet{Type: decode.Connect, Version: version, Connect: encode.Connect{
			ClientID: id, Username: new("plant"), Password: new(secret), Will: &encode.Will{Topic: "gone", Payload: []byte(secret)},
		}}.Bytes()
	}
	publish := encode.Packet{Type: decode.Publish, QoS: 2, ID: 7, Topic: "plant/valve", Payload: []byte(secret)}

	twice := testbed.Dial(t, proxy.Addr)
	twice.Connect(connect("twice", decode.V5))
	twice.Send(connect("other", decode.V5))
	twice.ExpectClose()

	// The re-send follows a PUBREC, so it is only suspected.
	first := testbed.Dial(t, proxy.Addr)
	first.Connect(connect("renumbers", decode.V311))
	first.Send(publish.Bytes())
	first.Expect(decode.Pubrec)
	first.Close()
	second := testbed.Dial(t, proxy.Addr)
	second.Connect(connect("renumbers", decode.V311))
	publish.ID, publish.Dup = 8, true
	second.Send(publish.Bytes())
	second.Expect(decode.Pubrec)
	proxy.AwaitFinding("resend-new-id", "renumbers")

	dissected := map[string]string{
		"second-connect": "1\ttwice\t\n2\t\t\n1\tother\t\n",
		"resend-new-id":  "1\trenumbers\t\n2\t\t\n3\t\t7\n5\t\t7\n1\trenumbers\t\n2\t\t\n3\t\t8\n5\t\t8\n",
	}
	findings := proxy.Finish()
	require.Len(t, findings, 2)
	for _, live := range findings {
		path := filepath.Join(folder, live.Rule+"-"+live.ID+".pcapng")
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.NotContains(t, string(content), secret)
		assert.Equal(t, dissected[live.Rule],
			testbed.Run(t, "tshark", "-r", path, "-Y", "mqtt", "-T", "fields", "-e", "mqtt.msgtype", "-e", "mqtt.clientid", "-e", "mqtt.msgid"))
		assert.Empty(t, testbed.Run(t, "tshark", "-r", path, "-Y", "_ws.malformed || tcp.analysis.flags"))
		again := testbed.Analyze(t, path)
		require.Len(t, again, 1)
		delete(again[0].Details, "original_frame")
		assert.Equal(t, []any{live.Rule, live.Confidence, live.Message, live.ClientAddr, live.Details},
			[]any{again[0].Rule, again[0].Confidence, again[0].Message, again[0].ClientAddr, again[0].Details})
	}
}
