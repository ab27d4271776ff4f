package health

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/counts"
	"github.com/mqttwarden/mqttwarden/rules/internal/delivery"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/policy"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

var connectRefused = &catalog.Rule{
	ID: "connect-refused", Kind: catalog.Health, Severity: catalog.Medium, OnlyFlags: true, Count: 10, Within: time.Minute,
	Summary: "The broker keeps refusing one client identifier, or one address.",
	Why:     "A device is offline, or somebody guesses passwords. Behind a proxy the broker's own log does not show who.",
	Cause:   "With the same credentials each time, they are stale or the account is locked. With ever new ones, it is guessing. Any other cause is in the code.",
	Fix:     "Renew the device's credentials or mend what the code names, and have it wait longer after each refusal. Block an address that guesses.",
}

var requestsRefused = &catalog.Rule{
	ID: "requests-refused", Kind: catalog.Health, Severity: catalog.Medium, OnlyFlags: true, Count: 10, Within: time.Minute,
	Summary: "The broker keeps refusing a client's PUBLISHes or SUBSCRIBEs.",
	Why:     "The device looks connected while its messages are lost, or it gets none.",
	Cause:   "An access list or a quota does not fit the device, and the device takes any ack for a success.",
	Fix:     "Correct the access list or the topic, and read the code of each ack.",
}

// A CONNACK with these sends the client elsewhere, which is how some brokers share their load.
const (
	useAnotherServer = 0x9C
	serverMoved      = 0x9D
)

// countRefusedConnect counts a refusal for its identifier and for its address. Once one of the two has had a finding,
// that covers the refusal, and the other gives none.
func (m *Monitor) countRefusedConnect(t *delivery.Tracker, p *packet.Current) {
	if p.Code == useAnotherServer || p.Code == serverMoved || t.WouldBeKilled() || !isOn(t, connectRefused) {
		return
	}
	table, now, limit, address := &m.refusedConnects, t.Now.Wall, t.Policy.Threshold(connectRefused), t.AddressKey(byAddress)
	var addressTold, clientTold bool
	var ofClient, ofAddress *refusals
	table.Visit(address, now, func(e *counts.Entry[refusals]) { addressTold = e.Value.told })
	if t.Connect.Named() {
		countClient := table.Update
		if addressTold {
			countClient = table.Visit
		}
		countClient(clientKey(t), now, func(e *counts.Entry[refusals]) {
			if e.Value.told || !addressTold {
				ofClient, clientTold = count(e, t, p.Code, limit), e.Value.told
			}
		})
	}
	switch {
	case ofClient != nil:
		// If the address has tried no other name, this finding covers all that it has counted.
		table.Visit(address, now, func(e *counts.Entry[refusals]) {
			if slices.Equal(e.Value.distinct(clientIDOf), ofClient.distinct(clientIDOf)) {
				e.Keep(now, 0, 0)
			}
		})
		m.reportRefusedConnect(t, p, ofClient, limit, "client")
	case !clientTold:
		if table.Update(address, now, func(e *counts.Entry[refusals]) { ofAddress = count(e, t, p.Code, limit) }); ofAddress != nil {
			m.reportRefusedConnect(t, p, ofAddress, limit, "address")
		}
	}
}

func (m *Monitor) codeTexts(t *delivery.Tracker, p *packet.Current, r *refusals) []string {
	var texts []string
	for _, code := range r.distinct(codeOf) {
		texts = append(texts, strings.TrimSpace(fmt.Sprintf("0x%02X %s", code, m.codeName(p.Kind, t.Version(), uint8(code)))))
	}
	return texts
}

func howMany(n int, noun string) string {
	switch n {
	case 0:
		return "no " + noun
	case 1:
		return "1 " + noun
	default:
		return fmt.Sprintf("%d %ss", n, noun)
	}
}

func (m *Monitor) reportRefusedConnect(t *delivery.Tracker, p *packet.Current, r *refusals, limit policy.Threshold, per string) {
	codes, clientIDs, usernames := m.codeTexts(t, p, r), len(r.distinct(clientIDOf)), len(r.distinct(usernameOf))
	tried, severity := howMany(usernames, "user name"), catalog.Severity(0)
	if per == "address" {
		tried = howMany(clientIDs, "client identifier") + " and " + tried
	}
	if tried = "it tried " + tried; len(r.recent()) < int(r.total) {
		tried = fmt.Sprintf("in the last %d %s", len(r.recent()), tried)
	}
	guesses := r.looksLikeGuessing()
	if guesses {
		tried, severity = tried+", with changing credentials", catalog.High
	} else if r.sameCredentials() {
		tried += ", with the same credentials each time"
	}
	t.Report(&packet.Event{At: p.At, Number: p.Number, From: packet.Client, Kind: decode.Connect, HasKind: true}, catalog.Violation{
		Rule: connectRefused, Confidence: catalog.Suspected, Severity: severity,
		Message: fmt.Sprintf("the broker refused this %s %s within %s (%s); %s", per, howMany(int(r.total), "time"), limit.Window(), strings.Join(codes, ", "), tried),
		Details: catalog.Details{
			"per": per, "refusals": int64(r.total), "codes": codes, "credentials_changed": guesses,
			"client_ids": int64(clientIDs), "usernames": int64(usernames),
		},
	})
}

// refusalIn returns the error code of an answer to a PUBLISH or a SUBSCRIBE, or 0.
func refusalIn(p *packet.Current) uint8 {
	code := p.Code
	if p.Kind == decode.Suback && len(p.Decoded.Codes) > 0 {
		code = slices.Max(p.Decoded.Codes)
	}
	if code < packet.FirstErrorCode || p.Kind != decode.Puback && p.Kind != decode.Pubrec && p.Kind != decode.Suback {
		return 0
	}
	return code
}

func (m *Monitor) countRefusedRequest(t *delivery.Tracker, p *packet.Current) {
	code := refusalIn(p)
	if code == 0 || t.Phase() != state.Accepted && t.Phase() != state.MidStream || !isOn(t, requestsRefused) {
		return
	}
	limit := t.Policy.Threshold(requestsRefused)
	var fired *refusals
	var told bool
	m.refusedRequests.Update(clientKey(t), t.Now.Wall, func(e *counts.Entry[refusals]) {
		fired = count(e, t, code, limit)
		told = e.Value.told
	})
	w := t.Watch()
	if w.Requests = !told; fired == nil {
		t.EndWatchIfIdle()
		return
	}
	ev := packet.Event{At: p.At, Number: p.Number, From: packet.Client, Kind: decode.Publish, ID: p.ID, HasKind: true, HasID: true}
	if p.Kind == decode.Suback {
		ev.Kind = decode.Subscribe
	}
	if w.Request.Kind == ev.Kind && w.Request.ID == ev.ID {
		ev.Topic = w.Request.Topic
	}
	codes := m.codeTexts(t, p, fired)
	t.Report(&ev, catalog.Violation{
		Rule: requestsRefused, Confidence: catalog.Suspected,
		Message: fmt.Sprintf("the broker refused %s within %s (%s), last %s", howMany(int(fired.total), "request"), limit.Window(), strings.Join(codes, ", "), ev.Label()),
		Details: catalog.Details{"refusals": int64(fired.total), "codes": codes},
	})
	t.EndWatchIfIdle()
}

// requestsAreRefused reports whether a client's refused requests have had their finding, and go on.
func (m *Monitor) requestsAreRefused(t *delivery.Tracker, now int64) (told bool) {
	m.refusedRequests.Visit(clientKey(t), now, func(e *counts.Entry[refusals]) { told = e.Value.told })
	return told
}

// watchForRefusals starts a connection of a client that has been refused on its last, so that a finding can name a topic.
func (m *Monitor) watchForRefusals(t *delivery.Tracker, key uint64) {
	m.refusedRequests.Visit(key, t.Now.Wall, func(e *counts.Entry[refusals]) {
		if !e.Value.told {
			t.Watch().Requests = true
		}
	})
}
