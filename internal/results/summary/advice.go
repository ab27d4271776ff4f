package summary

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
	"github.com/mqttwarden/mqttwarden/pcap"
)

// flagAdvice replaces the library's advice where a flag helps.
var flagAdvice = map[string]string{
	"encrypted_flows":   "give the TLS secrets with --keylog FILE, and capture each connection from its start",
	"limit_connections": "raise --max-open",
	"limit_other_flows": "raise --max-other-flows",
	"limit_held_bytes":  "raise --max-held-mib",
}

func adviceOn(o pcap.Omission) string {
	if limit, ok := strings.CutPrefix(o.Kind, "limit_"); ok {
		return cmp.Or(flagAdvice[o.Kind], "raise limits."+limit+" in the config")
	}
	return cmp.Or(flagAdvice[o.Kind], o.Advice)
}

// NoMQTT says what was there instead, and what to try.
func (r *Run) NoMQTT() error {
	const recapture = "capture on the path between the device and its broker, while the device connects"
	if r.Frames == 0 {
		return hint.With(errors.New("found no MQTT: the capture holds no frames"), recapture)
	}
	held := r.otherTraffic()
	var advice []string
	for _, refusal := range r.refusals() {
		held, advice = append(held, refusal+" refused"), []string{"check that a broker listens at the address that refused"}
	}
	for _, o := range r.NotInspected {
		held = append(held, o.Text)
		advice = append(advice, adviceOn(o))
	}
	if advice = slices.DeleteFunc(advice, func(s string) bool { return s == "" }); len(advice) == 0 {
		advice = []string{recapture}
	}
	if len(held) == 0 {
		held = []string{"TCP with no data"}
	}
	return hint.With(fmt.Errorf("found no MQTT in %s; what was there: %s", terminal.Count(r.Frames, "frame"), strings.Join(held, ", ")), advice...)
}
