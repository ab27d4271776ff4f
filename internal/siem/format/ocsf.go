package format

import (
	"cmp"

	"github.com/mqttwarden/mqttwarden/rules"
)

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

	ocsfAllowed   = 1
	ocsfDenied    = 2
	ocsfModified  = 4
	ocsfBlocked   = 2
	ocsfCorrected = 11
	ocsfDetected  = 15
)

// Identifiers of its Network Activity class.
const (
	ocsfNetwork         = 4
	ocsfNetworkActivity = 4001
	ocsfInformational   = 1

	ocsfOpen    = 1
	ocsfClose   = 2
	ocsfReset   = 3
	ocsfFail    = 4
	ocsfRefuse  = 5
	ocsfTraffic = 6
)

var ocsfStatus = map[string]int64{"unknown": 0, "success": 1, "failure": 2}

func appendOCSF(dst []byte, e *Event, version string) []byte {
	if e.activity != nil {
		return appendObject(dst, func(o *object) { e.fillOCSFActivity(o, version) })
	}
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
		e.fillOCSFMetadata(o, version, "security_control")
		o.child("unmapped", e.fillOCSFUnmapped)
	})
}

func (e *Event) fillOCSFMetadata(o *object, version string, profiles ...string) {
	o.child("metadata", func(o *object) {
		o.text("version", ocsfVersion)
		o.text("uid", e.ID)
		o.list("profiles", profiles...)
		o.child("product", func(o *object) {
			o.text("name", product)
			o.text("vendor_name", product)
			o.text("version", version)
		})
	})
}

func (e *Event) fillOCSFUnmapped(o *object) {
	o.text("sensor", e.Sensor)
	o.text("tls_subject", e.Subject)
	e.fillOwn(o)
}

func (e *Event) fillOCSFActivity(o *object, version string) {
	a, id := e.activity, e.activity.ocsfID()
	o.number("time", epochMillis(e.Time))
	o.number("category_uid", ocsfNetwork)
	o.number("class_uid", ocsfNetworkActivity)
	o.number("activity_id", id)
	o.number("type_uid", ocsfNetworkActivity*100+id)
	o.number("severity_id", ocsfInformational)
	if status, ok := ocsfStatus[a.outcome()]; ok {
		o.number("status_id", status)
	}
	o.text("status_detail", cmp.Or(a.Reason, a.CodeName))
	o.text("message", e.Message)
	o.text("app_name", "mqtt")
	o.child("src_endpoint", endpointFields(e.ClientAddr))
	o.child("dst_endpoint", endpointFields(e.BrokerAddr))
	o.child("connection_info", e.fillOCSFConnection)
	o.positive("duration", a.Millis)
	o.child("traffic", func(o *object) {
		o.positive("bytes_out", a.ClientBytes)
		o.positive("bytes_in", a.BrokerBytes)
	})
	e.fillOCSFMetadata(o, version)
	o.child("unmapped", func(o *object) {
		// The class has no user.
		o.text("username", e.Username)
		e.fillOCSFUnmapped(o)
	})
}

func (a *activity) ocsfID() int64 {
	switch {
	case a.Reason == rules.ReasonReset.String() || a.Reason == rules.ReasonKilled.String():
		return ocsfReset
	case a.is(rules.Close):
		return ocsfClose
	case !a.is(rules.Connect):
		return ocsfTraffic
	case a.Accepted:
		return ocsfOpen
	case a.Code != nil:
		return ocsfRefuse
	default:
		return ocsfFail
	}
}

func (e *Event) fillOCSFVerdict(o *object) {
	confidence, action, disposition := ocsfHighConfidence, ocsfAllowed, ocsfDetected
	if e.Confidence == rules.Suspected {
		confidence = ocsfMediumConfidence
	}
	switch {
	case e.Killed():
		action, disposition = ocsfDenied, ocsfBlocked
	case e.Repaired():
		action, disposition = ocsfModified, ocsfCorrected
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
		if !e.bared {
			o.number("type_id", ocsfAnalyticRule)
			o.text("uid", e.Rule)
		}
	})
}

func (e *Event) fillOCSFEvidence(o *object) {
	o.child("src_endpoint", endpointFields(e.ClientAddr))
	o.child("dst_endpoint", endpointFields(e.BrokerAddr))
	o.child("user", func(o *object) { o.text("name", e.Username) })
	o.child("connection_info", e.fillOCSFConnection)
}

func (e *Event) fillOCSFConnection(o *object) {
	o.number("direction_id", ocsfDirectionUnknown)
	o.text("protocol_name", "tcp")
	o.text("uid", e.ConnID)
}
