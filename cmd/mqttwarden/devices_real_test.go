//go:build real

package main

import (
	"encoding/xml"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/rules"
)

// publicCaptures belong to their authors, so they lie beside the repository.
const publicCaptures = "../../../shared/captures/*.pcap*"

// field is a protocol or a field of tshark's PDML.
type field struct {
	Name   string  `xml:"name,attr"`
	Show   string  `xml:"show,attr"`
	Size   int     `xml:"size,attr"`
	Fields []field `xml:"field"`
}

func (f field) find(name string) (field, bool) {
	for _, child := range f.Fields {
		if child.Name == name {
			return child, true
		}
		if found, ok := child.find(name); ok {
			return found, true
		}
	}
	return field{}, false
}

func (f field) assignedID() string {
	properties, _ := f.find("mqtt.properties")
	for i, property := range properties.Fields {
		if property.Name == "mqtt.property_id" && property.Show == "0x12" {
			value, _ := field{Fields: properties.Fields[i:]}.find("mqtt.prop_string")
			return value.Show
		}
	}
	return ""
}

// contents is what a capture holds, in a form that both programs can give.
type contents struct {
	// Connects is by client identifier. Messages and PayloadBytes are by topic.
	Connects, Messages, PayloadBytes map[string]int
	Packets                          int
}

func newContents() contents { return contents{map[string]int{}, map[string]int{}, map[string]int{}, 0} }

func readWithTshark(t *testing.T, capture string) contents {
	text, err := exec.Command(testbed.Require(t, "tshark"), "-n", "-r", capture, "-o", "tcp.reassemble_out_of_order:FALSE",
		"-d", "tcp.port==8884,mqtt", "-Y", "mqtt", "-T", "pdml", "-J", "mqtt").Output()
	require.NoError(t, err)
	var document struct {
		Protocols []field `xml:"packet>proto"`
	}
	require.NoError(t, xml.Unmarshal(text, &document))
	c := newContents()
	for _, packet := range document.Protocols {
		if packet.Name != "mqtt" {
			continue
		}
		c.Packets++
		kind, _ := packet.find("mqtt.msgtype")
		switch kind.Show {
		case "1":
			if id, _ := packet.find("mqtt.clientid"); id.Show != "" {
				c.Connects[id.Show]++
			}
		case "2":
			if code, _ := packet.find("mqtt.connack.reason_code"); code.Show == "0" && packet.assignedID() != "" {
				c.Connects[packet.assignedID()]++
			}
		case "3":
			topic, _ := packet.find("mqtt.topic")
			payload, _ := packet.find("mqtt.msg")
			c.Messages[rules.CutText(topic.Show)]++
			c.PayloadBytes[rules.CutText(topic.Show)] += payload.Size
		}
	}
	return c
}

// differences has what tshark reads otherwise, by capture.
var differences = map[string]func(*contents){
	// With no CONNECT it assumes MQTT 3.1.1, and takes the length of the properties for payload.
	"suricata-mqtt-midstream-split.pcap": func(c *contents) { c.PayloadBytes["topicX"]-- },
	// It reads a PUBLISH at QoS 3, which has no layout.
	"suricata-mqtt-events-invalid-qos.pcap": func(c *contents) { clear(c.Messages); clear(c.PayloadBytes) },
	// It reads on behind a packet of a reserved type, which has no length.
	"suricata-mqtt-events-unassigned-msgtype.pcap": func(c *contents) { c.Packets-- },
}

func TestDevicesAgreeWithTshark(t *testing.T) {
	captures, err := filepath.Glob(publicCaptures)
	require.NoError(t, err)
	if len(captures) == 0 {
		testbed.Missing(t, "the public captures at "+publicCaptures)
	}
	for _, capture := range captures {
		t.Run(filepath.Base(capture), func(t *testing.T) {
			t.Parallel()
			want, got := readWithTshark(t, capture), newContents()
			if correct := differences[filepath.Base(capture)]; correct != nil {
				correct(&want)
			}
			for _, d := range devicesIn(t, outputOf(t, "devices", "--format", "json", capture)) {
				if d.ClientID != "" {
					got.Connects[d.ClientID] += int(d.ConnectionCount + d.RefusalCount)
				}
				got.Packets += int(d.FromClient.Packets + d.FromBroker.Packets)
				for _, topic := range slices.Concat(d.Topics, d.Received) {
					got.Messages[topic.Topic] += int(topic.Messages)
					got.PayloadBytes[topic.Topic] += int(topic.Bytes)
				}
			}
			assert.Equal(t, want, got)
		})
	}
}
