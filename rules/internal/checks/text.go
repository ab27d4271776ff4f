package checks

import (
	"slices"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/work"
)

var (
	citeUTF8       = catalog.Clause{V311: "MQTT-1.5.3-1", V5: "MQTT-1.5.4-1"}
	citeNUL        = catalog.Clause{V311: "MQTT-1.5.3-2", V5: "MQTT-1.5.4-2"}
	citeTopicNUL   = catalog.Both("MQTT-4.7.3-2")
	citeNoWildcard = catalog.Clause{V311: "MQTT-4.7.1-1", V5: "MQTT-4.7.0-1"}
	citeNotEmpty   = catalog.Both("MQTT-4.7.3-1")
)

// textField is a place where a string stands.
type textField struct {
	name string
	// valid cites its duty to be a valid string. wildcard and empty add to the general bans.
	valid, wildcard, empty catalog.Clause
	// isTopic covers names and filters, and isName only the names.
	isTopic, isName bool
}

var (
	publishTopic = textField{
		name: "topic", valid: catalog.Both("MQTT-3.3.2-1"), wildcard: catalog.Both("MQTT-3.3.2-2"), empty: catalog.Clause{V5: "3.3.2.1"}, isTopic: true, isName: true,
	}
	willTopic     = textField{name: "Will Topic", valid: catalog.Clause{V311: "MQTT-3.1.3-10", V5: "MQTT-3.1.3-11"}, isTopic: true, isName: true}
	responseTopic = textField{
		name: "Response Topic", valid: catalog.Clause{V5: "MQTT-3.3.2-13"}, wildcard: catalog.Clause{V5: "MQTT-3.3.2-14"}, isTopic: true, isName: true,
	}
	subscribeFilter   = textField{name: "topic filter", valid: catalog.Both("MQTT-3.8.3-1"), isTopic: true}
	unsubscribeFilter = textField{name: "topic filter", valid: catalog.Both("MQTT-3.10.3-1"), isTopic: true}
	clientIDText      = textField{name: "client identifier", valid: catalog.Both("MQTT-3.1.3-4")}
	usernameText      = textField{name: "user name", valid: catalog.Clause{V311: "MQTT-3.1.3-11", V5: "MQTT-3.1.3-12"}}
	contentTypeText   = textField{name: "Content Type", valid: catalog.Clause{V5: "MQTT-3.3.2-19"}}
	userPropertyText  = textField{name: "User Property", valid: catalog.Clause{V5: "MQTT-1.5.7-1"}}

	citeValidText = []catalog.Clause{
		publishTopic.valid, willTopic.valid, responseTopic.valid, subscribeFilter.valid, unsubscribeFilter.valid,
		clientIDText.valid, usernameText.valid, contentTypeText.valid, userPropertyText.valid,
	}
)

var invalidUTF8 = &catalog.Rule{
	ID: "invalid-utf8", Severity: catalog.High,
	Summary:    "A string is not valid UTF-8.",
	Why:        "The receiver must close the connection. Where a broker lets it through, it disconnects every strict subscriber.",
	Cause:      "Text is in Latin-1 or another code page, was cut inside a character, or is a binary serial number.",
	Fix:        "Convert text to UTF-8, cut it between characters, and write binary values in hex.",
	Cites:      append([]catalog.Clause{citeUTF8}, citeValidText...),
	ReasonCode: packet.ReasonMalformed,
}

var nulInString = &catalog.Rule{
	ID: "nul-in-string", Severity: catalog.High,
	Summary:    "A string contains U+0000.",
	Why:        "The receiver must close the connection. One written in C may check the name only up to the NUL.",
	Cause:      "The length is that of the buffer, or counts a C string's terminator.",
	Fix:        "Take the length from strlen, not from sizeof.",
	Cites:      append([]catalog.Clause{citeNUL, citeTopicNUL}, citeValidText...),
	ReasonCode: packet.ReasonMalformed,
}

var topicWildcard = &catalog.Rule{
	ID: "topic-wildcard", Severity: catalog.High,
	Summary:    "A topic name contains + or #.",
	Why:        "The broker closes the connection, and a stored message is then sent again at every reconnect.",
	Cause:      "A subscription's filter is reused as a topic, or a name, a phone number or Base64 text is pasted into one.",
	Fix:        "Replace + and # in every value that becomes part of a topic.",
	Cites:      []catalog.Clause{publishTopic.wildcard, responseTopic.wildcard, citeNoWildcard},
	ReasonCode: packet.ReasonTopicInvalid,
}

var topicEmpty = &catalog.Rule{
	ID: "topic-empty", Severity: catalog.High,
	Summary: "A topic name or filter is empty.",
	Why:     "It names nothing, and the receiver closes the connection.",
	Cause:   "A topic comes from a setting that is not there, or its Topic Alias was left out.",
	Fix:     "Check the topic before sending. Only an MQTT 5 PUBLISH with a Topic Alias may leave it empty.",
	Cites:   []catalog.Clause{citeNotEmpty, publishTopic.empty},
}

var textChecks = ruleChecks{rule: invalidUTF8, checks: []check{
	{on: on(decode.Publish), when: framed, run: func(x *Inspection) {
		topic := x.Decoded.Topic
		if len(topic) > 0 && packet.TraitsOf(topic) != 0 || len(topic) == 0 && x.needsTopic() {
			(&textJudge{x: x}).judge(&publishTopic, topic)
		}
	}},
	{when: withProperties, run: func(x *Inspection) {
		j := textJudge{x: x}
		j.judgeProperties(x.Decoded.Properties)
		j.judgeProperties(x.Decoded.Connect.WillProperties)
	}},
	onConnect(nil, func(x *Inspection, f *decode.ConnectFields) {
		j := textJudge{x: x}
		j.judge(&clientIDText, f.ClientID)
		j.judge(&usernameText, f.Username)
		if f.Flags.Will() {
			j.judge(&willTopic, f.WillTopic)
		}
	}),
}}

func (x *Inspection) needsTopic() bool {
	p := &x.Decoded
	return !p.Oversize && p.Version != decode.UnknownVersion && !p.Properties.Has(decode.TopicAlias)
}

// textJudge judges the strings of one packet. Each string earns one finding at most, and so does
// each rule, so that a packet cannot be made to earn thousands.
type textJudge struct {
	x        *Inspection
	reported []*catalog.Rule
	// seen makes a string cheap that has the same flaws as an earlier one.
	seen []flawSet
}

// flawSet is what is wrong with a string.
type flawSet uint16

const (
	notUTF8 flawSet = 1 << iota
	nulInTopic
	nulInText
	wildcardInName
	emptyTopic

	// The flaws of a filter's syntax follow.
	filterFlawShift     = iota
	noShareName         = flawSet(packet.NoShareName) << filterFlawShift
	wildcardInShareName = flawSet(packet.WildcardInShareName) << filterFlawShift
	nothingShared       = flawSet(packet.NothingShared) << filterFlawShift
	misplacedMultiLevel = flawSet(packet.MisplacedMultiLevel) << filterFlawShift
)

// flaw is a fault that a string may be reported for.
type flaw struct {
	rule       *catalog.Rule
	confidence catalog.Confidence
	cites      catalog.Clause
	phrase     string
}

func (j *textJudge) judgeProperties(list decode.Properties) {
	for p, ok := list.Next(); ok; p, ok = list.Next() {
		work.Count(1)
		switch {
		case p.ID == decode.ResponseTopic:
			j.judge(&responseTopic, p.Value)
		case p.ID == decode.ContentType:
			j.judge(&contentTypeText, p.Value)
		case p.ID == decode.UserProperty:
			j.judge(&userPropertyText, p.Name)
			j.judge(&userPropertyText, p.Value)
		case p.ID.IsText():
			j.judge(&textField{name: p.ID.String()}, p.Value)
		}
	}
}

func (j *textJudge) judge(field *textField, text []byte) {
	j.report(field, text, j.flaws(field, text))
}

func (j *textJudge) flaws(field *textField, text []byte) (all flawSet) {
	found := packet.TraitsOf(text)
	if found&packet.BadUTF8 != 0 {
		all |= notUTF8
	}
	switch {
	case found&packet.HasNUL == 0:
	case field.isTopic:
		all |= nulInTopic
	case j.x.Decoded.Version != decode.V31:
		all |= nulInText
	}
	if found&packet.HasWildcard != 0 && field.isName {
		all |= wildcardInName
	}
	if len(text) == 0 && field.isTopic {
		all |= emptyTopic
	}
	return all
}

func (j *textJudge) describe(field *textField, one flawSet) flaw {
	switch one {
	case notUTF8:
		return flaw{invalidUTF8, j.x.certainSince311(), citeUTF8.And(field.valid), "is not valid UTF-8"}
	case nulInTopic:
		return flaw{nulInString, catalog.Certain, citeNUL.And(citeTopicNUL).And(field.valid), "contains U+0000"}
	case nulInText:
		return flaw{nulInString, catalog.Certain, citeNUL.And(field.valid), "contains U+0000"}
	case wildcardInName:
		return flaw{topicWildcard, catalog.Certain, field.wildcard.And(citeNoWildcard), "contains a wildcard"}
	case emptyTopic:
		return flaw{topicEmpty, catalog.Certain, citeNotEmpty.And(field.empty), "is empty"}
	case noShareName:
		return flaw{sharedFilter, catalog.Certain, citeShareName, "has no share name"}
	case wildcardInShareName:
		return flaw{sharedFilter, catalog.Certain, citeShareForm, "has a wildcard in its share name"}
	case nothingShared:
		return flaw{sharedFilter, catalog.Certain, citeShareForm, "has no filter behind its share name"}
	case misplacedMultiLevel:
		return flaw{filterWildcard, catalog.Certain, citeMultiLevel, "has a # that is not a whole last level"}
	default:
		return flaw{filterWildcard, catalog.Certain, citeSingleLevel, "has a + that is not a whole level"}
	}
}

// report offers a string's flaws to the policy, which picks the first of those that it treats most harshly.
func (j *textJudge) report(field *textField, text []byte, found flawSet) {
	if found == 0 || slices.Contains(j.seen, found) {
		return
	}
	j.seen = append(j.seen, found)
	var flaws []flaw
	var candidates []catalog.Candidate
	for ; found != 0; found &= found - 1 {
		f := j.describe(field, found&-found)
		flaws, candidates = append(flaws, f), append(candidates, catalog.Candidate{Rule: f.rule, Confidence: f.confidence})
	}
	x := j.x
	worst := flaws[x.reporter.PickHarshest(candidates)]
	if slices.Contains(j.reported, worst.rule) {
		return
	}
	j.reported = append(j.reported, worst.rule)
	topic := x.Topic
	if field.isTopic && (x.Kind != decode.Publish || len(topic) == 0) {
		topic = text
	}
	x.under(worst.rule).reportOn(topic, worst.confidence, worst.cites, catalog.Details{"field": field.name},
		"the %s of %s %s", field.name, x.Kind, worst.phrase)
}
