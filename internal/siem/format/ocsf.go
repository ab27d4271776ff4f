package format

import "github.com/mqttwarden/mqttwarden/rules"

// Identifiers of OCSF's Detection Finding class and its security_control profile.
const (
	ocsfVersion          = "1.8.0"
	ocsfFindings         = 2
	ocsfDetectionFinding = 2004
	ocsfCreate           = 1
	ocsfStatusNew        = 1
	ocsfAnalyticRule     = 1
	ocsfDirectionUnknown = 0

	ocsfMediumConfidence = 2
	ocsfHighConfidence   = 3

	ocsfAllowed  = 1
	ocsfDenied   = 2
	ocsfBlocked  = 2
	ocsfDetected = 15
)

func appendOCSF(dst []byte, e *Event, version string) []byte {
	return appendObject(dst, func(o *object) {
		o.number("time", epochMillis(e.Time))
		o.number("category_uid", ocsfFindings)
		o.number("class_uid", ocsfDetectionFinding)
		o.number("activity_id", ocsfCreate)
		o.number("type_uid", ocsfDetectionFinding*100+ocsfCreate)
		o.number("status_id", ocsfStatusNew)
		// OCSF counts from Informational, one below our lowest.
		o.number("severity_id", int64(e.Severity)+1)
		o.text("message", e.Message)
		o.positive("count", e.Count)
		if !e.First.IsZero() {
			o.number("start_time", epochMillis(e.First))
			o.number("end_time", epochMillis(e.Time))
		}
		if !e.notice() {
			e.fillOCSFVerdict(o)
			o.onlyChild("evidences", e.fillOCSFEvidence)
		}
		o.child("finding_info", e.fillOCSFInfo)
		o.child("metadata", func(o *object) {
			o.text("version", ocsfVersion)
			o.text("uid", e.ID)
			o.list("profiles", "security_control")
			o.child("product", func(o *object) {
				o.text("name", product)
				o.text("vendor_name", product)
				o.text("version", version)
			})
		})
		o.child("unmapped", func(o *object) {
			o.text("sensor", e.Sensor)
			o.text("tls_subject", e.Subject)
			e.fillOwn(o)
		})
	})
}

func (e *Event) fillOCSFVerdict(o *object) {
	confidence, action, disposition := ocsfHighConfidence, ocsfAllowed, ocsfDetected
	if e.Confidence == rules.Suspected {
		confidence = ocsfMediumConfidence
	}
	if e.Killed() {
		action, disposition = ocsfDenied, ocsfBlocked
	}
	o.number("confidence_id", int64(confidence))
	o.number("action_id", int64(action))
	o.number("disposition_id", int64(disposition))
	o.flag("is_alert", true)
}

func (e *Event) fillOCSFInfo(o *object) {
	o.text("uid", e.ID)
	o.text("title", e.Rule)
	if !e.Truncated {
		o.text("desc", e.title())
	}
	o.child("analytic", func(o *object) {
		o.number("type_id", ocsfAnalyticRule)
		o.text("uid", e.Rule)
	})
}

func (e *Event) fillOCSFEvidence(o *object) {
	o.child("src_endpoint", endpointFields(e.ClientAddr))
	o.child("dst_endpoint", endpointFields(e.BrokerAddr))
	o.child("user", func(o *object) { o.text("name", e.Username) })
	o.child("connection_info", func(o *object) {
		o.number("direction_id", ocsfDirectionUnknown)
		o.text("protocol_name", "tcp")
		o.text("uid", e.ConnID)
	})
}
