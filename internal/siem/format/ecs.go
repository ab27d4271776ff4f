package format

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/mqttwarden/mqttwarden/rules"
)

const ecsVersion = "9.4.0"

func appendECS(dst []byte, e *Event, version string) []byte {
	return appendObject(dst, func(o *object) {
		o.text("@timestamp", Timestamp(e.Time))
		o.text("message", e.Message)
		o.child("ecs", func(o *object) { o.text("version", ecsVersion) })
		o.child("event", e.fillECSEvent)
		o.child("rule", func(o *object) {
			o.text("id", e.Rule)
			o.text("name", e.Rule)
			if !e.Truncated && e.activity == nil {
				o.text("description", e.title())
			}
		})
		e.fillECSEndpoints(o)
		if !e.notice() {
			o.child("network", func(o *object) {
				o.text("transport", "tcp")
				o.text("protocol", "mqtt")
			})
		}
		o.child("user", func(o *object) { o.text("name", e.Username) })
		o.child("device", func(o *object) { o.text("id", e.ClientID) })
		o.child("tls", func(o *object) {
			o.child("client", func(o *object) { o.text("subject", e.Subject) })
		})
		o.child("related", func(o *object) {
			o.list("ip", e.relatedIPs()...)
			o.list("user", e.Username)
		})
		o.child("observer", func(o *object) {
			o.text("type", "ids")
			o.text("vendor", product)
			o.text("product", product)
			o.text("version", version)
			o.text("name", e.Sensor)
		})
		o.child(product, e.fillOwn)
	})
}

func (e *Event) fillECSEvent(o *object) {
	o.text("id", e.ID)
	if !e.bared {
		o.text("code", e.Rule)
	}
	if o.text("dataset", product+"."+e.kindName()); e.activity != nil {
		e.activity.fillECSEvent(o)
		return
	}
	// The scores that Elastic's detection rules give to low, medium, high and critical.
	o.number("severity", [...]int64{0, 21, 47, 73, 99}[min(e.Severity, rules.Critical)])
	if e.notice() {
		o.text("kind", "event")
		return
	}
	o.text("kind", "alert")
	o.text("action", e.outcome())
	o.list("category", "intrusion_detection", "network")
	switch {
	case e.Killed():
		o.list("type", "denied", "protocol")
	case e.Repaired():
		// The connection went on, and the packet did not pass as it was sent.
		o.list("type", "info", "protocol")
	default:
		o.list("type", "allowed", "protocol")
	}
	if !e.First.IsZero() {
		o.text("start", Timestamp(e.First))
		o.text("end", Timestamp(e.Time))
	}
}

func (a *activity) fillECSEvent(o *object) {
	o.text("kind", "event")
	o.text("action", a.Event)
	o.text("outcome", a.outcome())
	switch {
	case a.is(rules.Connect):
		o.list("category", "network", "authentication")
		o.list("type", "connection", "start")
	case a.is(rules.Close):
		o.list("category", "network")
		o.list("type", "connection", "end")
		if o.text("reason", a.Reason); !a.bared {
			o.number("duration", a.duration().Nanoseconds())
		}
	default:
		o.list("category", "network")
		o.list("type", "access", "protocol")
	}
}

func (e *Event) fillECSEndpoints(o *object) {
	a := cmp.Or(e.activity, &activity{})
	o.child("source", func(o *object) {
		endpointFields(e.ClientAddr)(o)
		o.positive("bytes", a.ClientBytes)
		o.child("nat", endpointFields(a.LocalAddr))
	})
	o.child("destination", func(o *object) {
		endpointFields(e.BrokerAddr)(o)
		o.positive("bytes", a.BrokerBytes)
	})
}

func (e *Event) relatedIPs() []string {
	ips := append(e.addressTexts(), ipText(e.ClientAddr.Addr()), ipText(e.BrokerAddr.Addr()))
	ips = slices.DeleteFunc(ips, func(ip string) bool { return ip == "" })
	slices.Sort(ips)
	return slices.Compact(ips)
}

// endpointFields serves ECS and OCSF, which agree on these two names.
func endpointFields(endpoint netip.AddrPort) func(*object) {
	return func(o *object) {
		o.text("ip", ipText(endpoint.Addr()))
		o.positive("port", int64(endpoint.Port()))
	}
}
