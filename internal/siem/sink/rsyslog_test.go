//go:build real

package sink

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// liblognorm drops the first character of the first key, so a space is put there for it to drop.
const rsyslogConfig = `
global(workDirectory="{dir}" defaultNetstreamDriverCAFile="{ca}"
       defaultNetstreamDriverCertFile="{cert}" defaultNetstreamDriverKeyFile="{key}")
module(load="imudp")
module(load="imtcp")
module(load="mmnormalize")
input(type="imudp" address="127.0.0.1" port="{udp}")
input(type="imtcp" address="127.0.0.1" port="{tcp}")
input(type="imtcp" address="127.0.0.1" port="{tls}"
      streamDriver.name="gtls" streamDriver.mode="1" streamDriver.authMode="x509/certvalid")
template(name="parsed" type="string" string="%$!%\n")
set $.line = replace($msg, "|rt=", "| rt=");
action(type="mmnormalize" variable="$.line" rule=["rule=:%cef:cef%"])
set $!header = $hostname & " " & $app-name & " " & $msgid & " " & $syslogfacility-text & "." & $syslogseverity-text;
set $!message = $msg;
if $inputname != "rsyslogd" then action(type="omfile" file="{dir}/out" template="parsed")
`

type rsyslogRecord struct {
	Header, Message string
	CEF             struct {
		SignatureID, Severity string
		Extensions            map[string]string
	}
}

type rsyslog struct {
	dir, udp, tcp, tls string
	ca                 *testbed.CA
}

func startRsyslog(t *testing.T) *rsyslog {
	r := &rsyslog{dir: t.TempDir(), udp: testbed.FreeAddr(t), tcp: testbed.FreeAddr(t), tls: testbed.FreeAddr(t), ca: testbed.NewCA(t)}
	server := r.ca.Server(t)
	config := strings.NewReplacer("{dir}", r.dir, "{ca}", r.ca.CertFile, "{cert}", server.CertFile, "{key}", server.KeyFile,
		"{udp}", testbed.Port(r.udp), "{tcp}", testbed.Port(r.tcp), "{tls}", testbed.Port(r.tls)).Replace(rsyslogConfig)
	process := testbed.Start(t, "rsyslogd", "-n", "-f", testbed.WriteFile(t, "rsyslog.conf", config), "-i", filepath.Join(r.dir, "pid"))
	process.AwaitPort(testbed.Local, r.tcp)
	process.AwaitPort(testbed.Local, r.tls)
	return r
}

// await returns all the records, once there is one with this id.
func (r *rsyslog) await(t *testing.T, lastID string) (records []rsyslogRecord) {
	var content []byte
	testbed.Await(t, "rsyslog's output", func() bool {
		content, _ = os.ReadFile(filepath.Join(r.dir, "out"))
		return strings.Contains(string(content), lastID) && strings.HasSuffix(string(content), "\n")
	})
	for line := range strings.Lines(string(content)) {
		var record rsyslogRecord
		require.NoError(t, json.Unmarshal([]byte(line), &record), line)
		records = append(records, record)
	}
	return records
}

func (r *rsyslog) config(t *testing.T, transport string) Config {
	client := r.ca.Client(t, "sensor")
	return map[string]Config{
		"udp":     {URL: "syslog+udp://" + r.udp},
		"tcp":     {URL: "syslog+tcp://" + r.tcp},
		"counted": {URL: "syslog+tcp://" + r.tcp, Framing: "octet-counting"},
		"tls":     {URL: "syslog+tls://" + r.tls, CA: r.ca.CertFile, Cert: client.CertFile, Key: client.KeyFile},
	}[transport]
}

var hostileNames = []string{
	"plain", "a|b", "a=b", `back\slash`, `ends in \`, `\n is no break`, `\=`, "line\nbreak\r\n", "датчик/温度/مستشعر/🌡",
	"x src=203.0.113.9 act=allowed", "two  spaces", `"quoted" [x]`,
	"\n<134>1 2026-01-01T00:00:00Z host app - - - CEF:0|x|x|1|forged|forged|10|rt=1",
	"\n20 <134>1 - - - - - - x",
}

func TestRsyslogReadsOurCEFBack(t *testing.T) {
	for _, transport := range []string{"udp", "tcp", "counted", "tls"} {
		t.Run(transport, func(t *testing.T) {
			r := startRsyslog(t)
			config := r.config(t, transport)
			config.Format = "cef"
			set := open(t, Options{Sensor: "edge-1", Sinks: []Config{config}})
			names := append([]string{strings.Repeat("=\n<134>1 ", 7000)}, hostileNames...)
			for n, name := range names {
				f := finding(n)
				f.ClientID, f.Topic, f.Username, f.Message = name, name, name, name
				f.Details = map[string]any{"second_client_id": name}
				set.Offer(f)
			}
			require.NoError(t, drain(t, set))

			records := r.await(t, id(len(names)-1))
			require.Len(t, records, len(names), "one record for each finding")
			assert.Equal(t, "true", records[0].CEF.Extensions["mqttTruncated"])
			assert.Equal(t, id(0), records[0].CEF.Extensions["externalId"])
			for n := 1; n < len(names); n++ {
				fields, name := records[n].CEF.Extensions, names[n]
				assert.Equal(t, "edge-1 mqttwarden finding local0.err", records[n].Header)
				assert.Equal(t, "second-connect 8", records[n].CEF.SignatureID+" "+records[n].CEF.Severity)
				assert.Len(t, fields, len(records[1].CEF.Extensions), name)
				assert.Equal(t, []string{name, name, name, name, "192.0.2.10", "flagged", id(n)},
					[]string{fields["cs1"], fields["cs2"], fields["suser"], fields["msg"], fields["src"], fields["act"], fields["externalId"]})
				var details map[string]string
				require.NoError(t, json.Unmarshal([]byte(fields["cs5"]), &details))
				assert.Equal(t, name, details["second_client_id"])
			}
		})
	}
}

func TestRsyslogKeepsEveryOtherFormatWhole(t *testing.T) {
	for _, name := range []string{"json", "leef", "ecs", "ocsf"} {
		r := startRsyslog(t)
		set := open(t, Options{Sinks: sinks(fmt.Sprintf("syslog+tcp://%s?format=%s", r.tcp, name))})
		for n, text := range append(hostileNames, strings.Repeat("\x00^", 30000)) {
			f := finding(n)
			f.ClientID, f.Topic = text, text
			set.Offer(f)
		}
		require.NoError(t, drain(t, set))
		records := r.await(t, id(len(hostileNames)))
		require.Len(t, records, len(hostileNames)+1, name)
		for n, record := range records {
			if name == "leef" {
				assert.True(t, strings.HasSuffix(record.Message, "^findingId="+id(n)), record.Message)
			} else {
				assert.True(t, json.Valid([]byte(record.Message)), record.Message)
			}
		}
	}
}

func TestARefusedClientCertificateIsNoDelivery(t *testing.T) {
	r := startRsyslog(t)
	assert.Error(t, probe(t, Config{URL: "syslog+tls://" + r.tls, CA: r.ca.CertFile}).Err)
	assert.ErrorContains(t, probe(t, Config{URL: "syslog+tls://" + r.tls}).Err, "set ca to")
}
