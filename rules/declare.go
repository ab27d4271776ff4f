package rules

import "github.com/mqttwarden/mqttwarden/decode"

func on(types ...decode.Type) []decode.Type { return types }

// both cites an ID that the two standards share.
func both(ids string) clause { return clause{ids, ids} }

// and returns a clause that cites all of c and of other.
func (c clause) and(other clause) clause {
	return clause{c.v311 + " " + other.v311, c.v5 + " " + other.v5}
}

// extend adds to a rule that is declared already. So one pass over a packet can serve several
// rules, which its check then names with under.
func (r *rule) extend(cites []clause, checks ...check) *rule { //nolint:unparam // the result lets a declaration call it
	r.cites, r.checks = append(r.cites, cites...), append(r.checks, checks...)
	return r
}

// under makes the next report one of this rule.
func (x *inspection) under(r *rule) *inspection {
	x.rule = r
	return x
}

// reportOn is report, for a fault in another topic or filter than the packet's first.
func (x *inspection) reportOn(topic []byte, confidence Confidence, cited clause, evidence details, format string, args ...any) {
	first := x.topic
	x.topic = topic
	x.report(confidence, cited, evidence, format, args...)
	x.topic = first
}

// sureSince311 grades what MQTT 3.1 describes without forbidding anything else.
func (x *inspection) sureSince311() Confidence { return sureIf(x.packet.Version >= decode.V311) }
