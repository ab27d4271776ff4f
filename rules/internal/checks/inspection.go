package checks

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
	"github.com/mqttwarden/mqttwarden/rules/internal/view"
)

// Inspection is a packet with all that its checks need. One serves many packets in turn.
type Inspection struct {
	packet.Current
	conn     view.Conn
	reporter view.Reporter
	// rule is what the next report is under.
	rule *catalog.Rule
	// named says that a check has reported this packet.
	named bool
	// args is reused, so that the arguments of a report stay on their caller's stack.
	args []any
}

// Bind sets the connection that the next packets belong to.
func (x *Inspection) Bind(conn view.Conn, reporter view.Reporter) {
	x.conn, x.reporter = conn, reporter
}

// Run takes the packet through its checks. One that cannot be parsed gets one finding, from the most specific rule.
func (x *Inspection) Run(routes *Routes) {
	layout := x.Decoded.Version
	if x.Kind == decode.Connack && x.conn.Version() == decode.V31 {
		layout = decode.V31
	}
	x.named = false
	for _, c := range routes[layout][x.From][x.Kind][shapeOf(&x.Decoded)] {
		x.rule = c.rule
		c.run(x)
	}
	if x.Faulty() {
		x.reportMalformed()
	}
}

// certain reports a fault that the wire proves.
func (x *Inspection) certain(cited catalog.Clause, format string, args ...any) {
	x.report(catalog.Certain, cited, nil, format, args...)
}

// suspect reports a fault that legal traffic can resemble.
func (x *Inspection) suspect(cited catalog.Clause, format string, args ...any) {
	x.report(catalog.Suspected, cited, nil, format, args...)
}

// report reports the packet under the running check's rule.
func (x *Inspection) report(confidence catalog.Confidence, cited catalog.Clause, evidence catalog.Details, format string, args ...any) {
	if x.Faulty() && x.named {
		return
	}
	x.named, x.args = true, append(x.args[:0], args...)
	v := catalog.Violation{Rule: x.rule, Confidence: confidence, Cites: cited, Details: evidence, Message: format, Args: x.args}
	if x.Faulty() {
		x.addFault(&v)
	}
	x.reporter.Report(&x.Event, v)
	clear(x.args)
}

// under makes the next report one of this rule.
func (x *Inspection) under(r *catalog.Rule) *Inspection {
	x.rule = r
	return x
}

// reportOn is report, for a fault in another topic or filter than the packet's first.
func (x *Inspection) reportOn(topic []byte, confidence catalog.Confidence, cited catalog.Clause, evidence catalog.Details, format string, args ...any) {
	first := x.Topic
	x.Topic = topic
	x.report(confidence, cited, evidence, format, args...)
	x.Topic = first
}

// certainSince311 grades what MQTT 3.1 describes without forbidding anything else.
func (x *Inspection) certainSince311() catalog.Confidence {
	return catalog.CertainIf(x.Decoded.Version >= decode.V311)
}

// negotiated returns what binds the packet, or nil if that is not known.
func (x *Inspection) negotiated() *state.Negotiated { return x.conn.NegotiatedFor(&x.Current) }

// limitConfidence grades a breach of a limit that the peer announced.
func (x *Inspection) limitConfidence() catalog.Confidence {
	return x.reporter.GradeLimitBreach(&x.Event)
}
