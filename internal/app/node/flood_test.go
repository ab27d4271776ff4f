package node

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

func TestAFloodOfFindingsIsCountedAndCut(t *testing.T) {
	const faults = 15_000
	addr, name := testbed.FreeAddr(t), strings.Repeat("é", 15_000)
	r := startRig(t, plain+"admin: "+addr)
	device, broker := r.joinAs(name)
	device.Send(bytes.Repeat(encode.Packet{Type: decode.Pingresp}.Bytes(), faults))
	for range faults {
		broker.Expect(decode.Pingresp)
	}
	for _, path := range []string{"/connections", "/findings"} {
		for _, wanted := range []string{name, rules.CutText(name)} {
			_, list := fetch(t, addr, path+"?limit=1&client_id="+url.QueryEscape(wanted))
			assert.Contains(t, list, fmt.Sprintf(`"client_id":%q`, rules.CutText(name)))
		}
	}
	device.Close()
	broker.Close()
	total := regexp.MustCompile(fmt.Sprintf(`\nmqttwarden_findings_total\{.*\} %d\n`, faults))
	testbed.Await(t, "the count", func() bool {
		_, metrics := fetch(t, addr, "/metrics")
		return total.MatchString(metrics)
	})
	r.stop()

	printed := 0
	for line := range strings.Lines(r.stdout.String()) {
		var event struct{ Count int }
		require.NoError(t, json.Unmarshal([]byte(line), &event))
		printed += max(event.Count, 1)
	}
	assert.Equal(t, faults, printed)
	assert.Less(t, len(r.stdout.String())+len(r.stderr.String()), 200<<10)
}
